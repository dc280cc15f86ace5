"""The search loop, and what it needs for every kind of data."""
