"""Arrays and tables in, numeric datasets out."""
