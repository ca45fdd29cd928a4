"""Boosted trees on binned columns, kept as plain arrays."""
