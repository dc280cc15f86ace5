"""Linear and GLM model trees from sums over bins, for data that come in parts."""
