"""Optimisers. Each reports a status; none raises or warns about convergence."""
