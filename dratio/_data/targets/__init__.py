"""The populations that a source is weighted to: rows, counts and margins."""
