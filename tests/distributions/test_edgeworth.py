"""Edgeworth's correction against true permutations."""

import numpy as np
import pytest
from scipy import stats

from fissure.distributions.edgeworth import log_tail_ratio
from fissure.distributions.max_lm import log_max_lm_tail

ERRORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "t(4)": lambda rng, n: rng.standard_t(4, n),
    "three events": lambda rng, n: 1.0 * (np.arange(n) < 3),
    "rare events": lambda rng, n: 1.0 * (np.arange(n) < n / 15),
}
SIZES = {"cuts": [30] + [10] * 24 + [30], "levels": [75] * 4, "uneven levels": [20, 40, 240]}


def permuted_statistics(rng, scores, sizes, ordered):
    n, ends = len(scores), np.cumsum(sizes)
    shuffles = rng.permuted(np.tile(np.arange(n), (8000, 1)), axis=1)
    sums = np.add.reduceat(scores[shuffles], ends - sizes, axis=1)
    if ordered:
        squares = np.square(sums.cumsum(axis=1)[:, :-1]).sum(axis=2)
        return (squares / (ends * (1 - ends / n))[:-1]).max(axis=1)
    return (np.square(sums).sum(axis=2) / sizes).sum(axis=1)


@pytest.mark.parametrize("layout", SIZES)
@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("k", [1, 3])
def test_the_corrected_tail_is_close_or_heavier(layout, errors, k):
    rng, sizes, ordered = np.random.default_rng(5), np.array(SIZES[layout]), layout == "cuts"
    residuals = ERRORS[errors](rng, 300)
    scores = (
        np.c_[np.ones(300), rng.normal(size=(300, k - 1))] * (residuals - residuals.mean())[:, None]
    )
    scores -= scores.mean(axis=0)
    scores = scores @ np.linalg.inv(np.linalg.cholesky(scores.T @ scores / 300)).T
    drawn = permuted_statistics(rng, scores, sizes, ordered)
    for tail in (0.05, 0.01):
        statistic = float(np.quantile(drawn, 1 - tail))
        plain = stats.chi2.logsf(statistic, k * (len(sizes) - 1))
        if ordered:
            plain = log_max_lm_tail(statistic, k, sizes.cumsum()[:-1] / 300)
        ratio = log_tail_ratio(statistic, scores, None, sizes * 1.0, ordered=ordered)
        assert plain + max(ratio, 0) > np.log(0.7 * tail)
        if ratio < np.log(2) and "events" not in errors:
            assert plain + ratio < np.log(2 * tail)


def test_frequencies_act_as_repeated_rows():
    rng, sizes = np.random.default_rng(0), np.array([100.0, 120, 180])
    scores, counts = rng.normal(size=(200, 2)), np.tile([1, 3], 100)
    for ordered in (True, False):
        weighted = log_tail_ratio(15.0, scores, counts * 1.0, sizes, ordered=ordered)
        repeated = log_tail_ratio(15.0, scores.repeat(counts, axis=0), None, sizes, ordered=ordered)
        assert np.isfinite(weighted)
        assert weighted == pytest.approx(repeated)
