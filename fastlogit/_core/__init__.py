"""The one solver: compiled, free of the GIL, and with no knowledge of how rows are stored."""
