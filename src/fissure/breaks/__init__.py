"""Breaks in a model over time, and the monitoring of new rows."""
