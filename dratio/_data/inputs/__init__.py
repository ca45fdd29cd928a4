"""What a user passed as a sample, as raw chunks."""
