"""The default outlier rule, which needs no path. `outliers.find_outliers` is its entry point."""
