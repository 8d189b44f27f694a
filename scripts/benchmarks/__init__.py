"""The sections of `scripts/benchmark.py`. Each has `table(repeats)`, which yields its lines."""
