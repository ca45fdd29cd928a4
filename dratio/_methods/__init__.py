"""The steps of each method, as plain functions of arrays."""
