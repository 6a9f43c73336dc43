"""Comparisons cut into chunks, whether they come from embeddings, a list of pairs or a table of scores."""
