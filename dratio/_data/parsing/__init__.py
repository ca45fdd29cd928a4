"""From a table's cells to encoded rows: profiling the columns, and converting them."""
