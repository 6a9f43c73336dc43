"""Audit face verification for demographic fairness, and repair it by score normalization."""
