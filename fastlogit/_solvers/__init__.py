"""Plans for the core: its start, its preconditioners, its proofs and its columns."""
