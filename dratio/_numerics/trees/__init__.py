"""Boosted trees: grown by a library, and kept as plain arrays."""
