"""Score normalization methods on NumPy arrays, and the models that they fit. Nothing here knows of Spark."""
