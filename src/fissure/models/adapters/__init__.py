"""Models that the user supplies."""
