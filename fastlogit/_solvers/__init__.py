"""Plans for the core: where it starts, which metrics and proofs it gets, and on which columns."""
