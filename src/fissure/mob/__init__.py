"""The engine of model-based recursive partitioning: arrays in, a tree record out."""
