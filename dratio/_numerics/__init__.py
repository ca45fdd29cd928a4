"""Kernels and solvers, as plain functions of arrays."""
