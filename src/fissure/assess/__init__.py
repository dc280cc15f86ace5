"""Validation, honest intervals, stability and diagnosis."""
