"""Conditional logit: which rows of a group succeed, given how many do."""
