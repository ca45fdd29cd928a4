"""Writing: tables of results, HTML pages and the model file."""
