"""The audit of a model that was fitted elsewhere, from its predictions."""
