"""When a long-tailed response is also tested with its tails clipped."""

LONG_TAILS = 10.0  # a kurtosis; an exponential distribution's is 9
# Clipping must divide the variance by this much. With skewed errors a clipped mean is not the mean,
# so it is tested only where the plain test has lost nearly all its efficiency.
WORTH_CLIPPING = 10.0
