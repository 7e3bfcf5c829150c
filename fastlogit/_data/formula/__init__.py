"""Formulas. formulaic parses them and has the splines and contrasts; categories stay codes."""
