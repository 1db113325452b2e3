"""What system tests, guest tests, the demo and the benchmarks share."""
