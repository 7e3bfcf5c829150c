"""Benchmarks: against the NumPy reference here, and against other libraries in `peers`."""
