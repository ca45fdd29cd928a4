"""Reading: files, data frames and arrays become chunks of typed columns."""
