"""Passes that explain a gap. They run inside the pass that counts errors, on the errors that it finds."""
