"""Catches slowdowns: between two revisions, against a committed baseline, and over time."""
