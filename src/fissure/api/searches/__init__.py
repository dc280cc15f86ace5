"""The entry points and results of forward searches."""
