"""Statistics beyond the optimum: covariances, and Firth's bias reduction."""
