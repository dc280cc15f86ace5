"""The search for least-squares regression."""
