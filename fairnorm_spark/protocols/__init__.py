"""Builders of the samples and pair lists that a protocol compares."""
