"""Proportional odds: ordered levels that share one score, and thresholds between them."""
