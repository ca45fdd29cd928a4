"""Blocks, the task graph and running it. Nothing here knows a method."""
