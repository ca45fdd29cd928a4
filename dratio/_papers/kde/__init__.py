"""Sparse kernel density estimates."""
