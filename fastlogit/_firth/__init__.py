"""Firth's (1993) bias reduction: the loss less half the log-determinant of the information."""
