"""The benchmarks that tools/bench runs."""
