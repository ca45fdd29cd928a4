"""Run each from the repository's root, as `python -m benchmarks.NAME`. docs/benchmarks.md has the results."""
