"""The pictures of forward searches."""
