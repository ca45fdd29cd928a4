"""The public classes. They validate, call the methods, and store."""
