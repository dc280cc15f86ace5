"""The search for multivariate data."""
