"""Solvers, the choice among them, and the diagnosis of fits that have no answer."""
