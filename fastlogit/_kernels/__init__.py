"""Compiled kernels: typed, GIL-free loops over blocks of rows."""
