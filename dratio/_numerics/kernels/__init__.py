"""Tiled kernel sums, bandwidths and low-rank factors."""
