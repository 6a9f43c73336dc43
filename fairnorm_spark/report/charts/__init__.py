"""The figures. Each module draws from a case, and gives None where the case has nothing to show."""
