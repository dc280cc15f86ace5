"""The algorithms that the models share: factorisations, Newton's method and the split search."""
