"""Decisions drawn from result tables: policies, recommendations and comparisons of runs."""
