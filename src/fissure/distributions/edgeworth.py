"""How much heavier than χ² the tail of a permuted score statistic is, by Edgeworth's expansion.

For a statistic x on D degrees of freedom, let Δ be the difference in D, in steps of 2, of the χ²
tail. To order 1/n the tail gains κ₄Δ²/8 + (κ₃₃/12 + κ₃ₐ/8)Δ³ (Kano, 1995). The κ are the total
kurtosis and the two squared skewnesses of the groups' contrasts, under sampling without replacement
(Robinson, 1978). The relative gain δ is applied as exp(δ), as in Cramér's series. That is accurate
while δ is small, and errs on the heavy side beyond. Skewness is never let lighten the tail, as the
expansion would have it do near the centre.
"""

import numpy as np

from fissure.distributions.tails import log_chi2_tail
from fissure.runtime.arrays import Floats


def log_tail_ratio(
    statistic: float, scores: Floats, frequencies: Floats | None, sizes: Floats, *, ordered: bool
) -> float:
    """Return the log of the permutation p-value over the large-sample one.

    The cases' `scores` have mean 0 and covariance I, and fall in cells of some `sizes`. The
    statistic compares all the cells or, if they are `ordered`, is the largest over their cuts. If
    one case could make up a third of its root, no expansion holds, and the result is infinite.
    """
    n, k = sizes.sum(), scores.shape[1]
    weighted = scores.T / n if frequencies is None else scores.T * (frequencies / n)
    squares = np.einsum("ij,ij->i", scores, scores)
    smallest = min(sizes[0], sizes[-1]) if ordered else sizes.min()
    if 9 * squares.max() > statistic * smallest:
        return np.inf
    kurtosis = np.vdot(weighted, scores.T * squares) - k * (k + 2)  # Mardia's (1970), as is `third`
    third = sum(np.square((weighted * column) @ scores).sum() for column in scores.T)
    along = np.square(weighted @ squares).sum()

    n_groups, inverses, chances = len(sizes), (1 / sizes).sum(keepdims=True), np.ones(1)
    if ordered:  # a cut counts by the chance that it passes the statistic before its neighbour does
        left = sizes[:-1].cumsum()
        n_groups, inverses, logits = 2, 1 / left + 1 / (n - left), np.log(left / (n - left))
        apart = np.ones(len(sizes))
        apart[1:-1] = -np.expm1(statistic * (logits[:-1] - logits[1:]) / 2)
        chances = apart[:-1] + apart[1:]
    df = float((n_groups - 1) * k)
    logs = [log_chi2_tail(statistic, df + 2 * step) for step in range(4)]
    t0, t1, t2, t3 = np.exp(np.minimum(np.subtract(logs, logs[0]), 200)).tolist()
    fourth = (inverses - (n_groups**2 + 2 * n_groups - 2) / n) * kurtosis
    fourth -= 2 * df * (n_groups + k) / n
    skew = (inverses - (3 * n_groups - 2) / n) * third / 12
    skew += (inverses - n_groups**2 / n) * along / 8
    gains = fourth / 8 * (t2 - 2 * t1 + t0) + abs(skew * (t3 - 3 * t2 + 3 * t1 - t0))
    return float(np.logaddexp.reduce(gains + np.log(chances / chances.sum() + 1e-300)))
