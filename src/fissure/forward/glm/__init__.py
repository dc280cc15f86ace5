"""The search for generalized linear models."""
