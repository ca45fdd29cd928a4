"""The input gate: arrays and tables in, numeric blocks out."""
