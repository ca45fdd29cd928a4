"""Checks of whether a set of weights can be trusted."""
