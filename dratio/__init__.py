"""Density-ratio weights and sparse kernel density estimates on Dask."""
__version__ = "0.1.0"
