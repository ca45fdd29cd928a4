"""Errors, records, array helpers and row hashing."""
