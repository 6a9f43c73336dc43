"""One module for each command that needs Spark."""
