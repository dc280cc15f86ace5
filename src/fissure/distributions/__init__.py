"""Probability laws in log space, envelopes and permutation tests."""
