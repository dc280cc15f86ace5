"""The kernels that merge a predictor's categories and test the grouping."""
