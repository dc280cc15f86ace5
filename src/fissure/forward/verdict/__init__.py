"""From a finished search to its outliers."""
