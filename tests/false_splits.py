"""Decide from simulated trees whether the rate of false splits is 5% or too high."""

LEVEL, TOO_HIGH = 0.05, 0.09
WRONG_FAILURE, WRONG_PASS = 0.01, 0.05  # the largest chances, at those two rates


def holds_level(splits):
    """Return whether an endless run of true or false outcomes has a rate of 5%, and not 9%.

    This is Wald's sequential test on the binomial likelihood ratio L of 9% to 5%. L is a martingale
    at 5%, and 1 / L at 9%, so the chance that either ever reaches 1 / e is at most e. A true rate
    of 3% takes about 125 runs, where a fixed number with the same error rates would be 623.
    """
    ratio = 1.0
    for is_split in splits:
        ratio *= TOO_HIGH / LEVEL if is_split else (1 - TOO_HIGH) / (1 - LEVEL)
        if not WRONG_PASS < ratio < 1 / WRONG_FAILURE:
            return ratio < 1
    raise ValueError("The outcomes ran out before the test could decide.")
