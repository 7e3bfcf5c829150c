"""Users' data, checked and described to the kernels."""
