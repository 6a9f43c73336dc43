"""Score normalizers, on NumPy arrays. Nothing here knows of Spark or of files."""
