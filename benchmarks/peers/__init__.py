"""Time to a fixed accuracy, against the fastest other library."""
