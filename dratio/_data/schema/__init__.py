"""The columns that a model knows: their names, kinds and levels."""
