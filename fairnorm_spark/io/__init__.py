"""Input tables and their formats, the output folder, and model files."""
