"""The matrix products that find the few pairs of two blocks that may reach a cut-off."""
