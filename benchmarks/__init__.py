"""Timings beside the peers, and seeded studies of error rates."""
