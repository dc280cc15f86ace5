"""Models with no regressors: item responses, paired comparisons and the multivariate normal."""
