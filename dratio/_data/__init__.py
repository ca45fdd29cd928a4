"""Typed columns become numeric datasets, and a stated `Problem`."""
