"""Models of censored times to an event."""
