"""Covariances: one bread and one sandwich, for every model."""
