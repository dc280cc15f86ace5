"""Results as data frames and plain values."""
