"""The function that is minimised. Solvers see the data only through it."""
