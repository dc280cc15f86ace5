"""Every constant of the diagnosis, with its reason."""

# Bonferroni's shares of alpha. A model meets only one of "zeros" and "hazards", so they add to 1.
# At the default alpha, the outliers' share is the 1% that `forward_search` uses.
SHARES = {"outliers": 0.2, "spread": 0.1, "dependence": 0.06, "zeros": 0.06, "hazards": 0.06}
# If one of the mean's checks has nothing to test, the others divide its share.
MEAN_SHARES = {"scale": 0.16, "curve": 0.14, "interaction": 0.1, "shift": 0.06, "tree": 0.12}

# Shares of the misfit. Cohen's (1988) small effect is 1% between groups and 2% in a regression, and
# his large one is 26%. Short of that, a remedy is tiny too if R² keeps its second decimal place.
TINY, SMALL, LARGE, TINY_R_SQUARED = 0.01, 0.02, 0.26, 0.005
MODEST = 0.1  # of a variance, or of the rows: what an analyst would let pass

PLAIN_POWERS = (0.0, 0.5, -1.0, 2.0)  # those that people use, in order of preference
WIDE_RANGE = 2.0  # if the largest value is under twice the smallest, a logarithm is nearly straight
SPLINE_DF = (4, 6, 9)  # each is about half as flexible again as the last
FEWEST_VALUES = 8  # fewer are a rating or a design, which has no scale to choose or spline to fit
HEAP = 0.4  # no power spreads out a value that so large a share of the rows have
MOST_LEVELS = 12  # beyond this, a label's levels are clusters, unless each can be estimated well:
ROWS_TO_ESTIMATE, MOST_COLUMNS = 50, 40  # with so many rows a level, and so many columns in all
ROWS_PER_COEFFICIENT = 5  # the least that a subgroup, or a spline's column, can be fitted to
CLIP = 3.0  # standard deviations; the checks of the errors clip there, so no one row decides them
SOARING = 2.0  # times the 95% point of the fitted spreads; set on the Ames house prices
REMOTE = 50  # times the other values' range: a gap that even a lognormal column hardly ever has

# Bounds on the work, and on what a person can read.
SAMPLE = 3_000  # rows in which a larger table's remedies are first found; enough to see 1%
MOST_CROSSED = 8  # of the strongest terms, whose pairs are tested for an interaction
MOST_REFITS = 3  # of the most promising remedies in a step
MOST_STEPS = 16
MOST_LEAVES = 8
CACHED_ROWS = 1_000_000  # in all the designs that are kept for later steps
