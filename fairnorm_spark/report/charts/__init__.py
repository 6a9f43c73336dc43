"""The report's matplotlib figures. A drawing function returns None if its case has nothing to show."""
