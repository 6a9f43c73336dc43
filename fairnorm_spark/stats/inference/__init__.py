"""What the counts say about the population: intervals, tests and sample sizes."""
