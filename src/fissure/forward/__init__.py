"""The forward search engine: arrays in, search records out."""
