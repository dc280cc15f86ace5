"""Model trees whose leaves share global terms or random effects."""
