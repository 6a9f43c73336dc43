"""Statistical inference from error counts: confidence intervals, tests and sample sizes."""
