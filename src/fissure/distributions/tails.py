"""Upper tail areas as natural logs, accurate far below the smallest float.

Each is a kernel on scalars, so Python and other kernels can both call it. Pass floats, so that it
is compiled only once. A statistic of zero or less gives 0, infinity gives -inf, and NaN gives NaN.
"""

import math

from fissure.runtime.kernel import kernel

_PRECISION = 1e-15
_TINY = 1e-300
_MOST_TERMS = 1_000_000  # about the square root of the degrees of freedom are needed
_STIRLING_FROM = 30.0  # from here on, four terms of Stirling's series reach full precision


@kernel
def log_chi2_tail(statistic: float, df: float) -> float:
    """Return log P(X > statistic) for a chi-squared X. Needs df > 0."""
    if not 0 < statistic < math.inf:
        return 0.0 if statistic <= 0 else -statistic
    a, x = df / 2, statistic / 2
    log_front = a * math.log(x) - x - math.lgamma(a)
    if x < a + 1:  # the lower tail's series: Abramowitz and Stegun 6.5.29
        term = total = 1 / a
        for m in range(1, _MOST_TERMS):
            term *= x / (a + m)
            total += term
            if term < total * _PRECISION:
                break
        return math.log1p(-math.exp(log_front) * total)
    # Legendre's continued fraction, by Lentz's method.
    fraction = upper = x + 1 - a
    lower = 0.0
    for m in range(1, _MOST_TERMS):
        numerator, denominator = m * (a - m), x + 1 - a + 2 * m
        lower = 1 / (denominator + numerator * lower)
        upper = denominator + numerator / upper
        fraction *= upper * lower
        if abs(upper * lower - 1) < _PRECISION:
            break
    return log_front - math.log(fraction)


@kernel
def log_f_tail(statistic: float, df1: float, df2: float) -> float:
    """Return log P(F > statistic). Needs finite df1 > 0 and df2 > 0."""
    odds = statistic * (df1 / df2)
    if not _TINY < odds < math.inf:
        return 0.0 if odds <= _TINY else -odds
    a, b = df2 / 2, df1 / 2
    x, y = 1 / (1 + odds), odds / (1 + odds)  # the tail is the incomplete beta ratio I_x(a, b)
    log_front = -a * math.log1p(odds) - b * math.log1p(1 / odds) - _log_beta(a, b)
    if y > (b + 1) / (a + b + 2):
        return log_front - math.log(_beta_fraction(a, b, x, y))
    return math.log1p(-math.exp(log_front) / _beta_fraction(b, a, y, x))


@kernel
def log_t_two_sided(statistic: float, df: float) -> float:
    """Return log P(|T| > |statistic|). Needs a finite df > 0."""
    return log_f_tail(statistic * statistic, 1.0, df)


@kernel
def _beta_fraction(a: float, b: float, x: float, y: float) -> float:
    """Return x^a y^b / (B(a, b) I_x(a, b)), where y = 1 - x.

    This is the continued fraction of DiDonato and Morris (1992). Unlike the usual one, it loses no
    digits when a is in the millions.
    """
    gap = a * y - b * x + 1
    fraction = upper = max(a * gap / (a + 1), _TINY)
    lower = 0.0
    for m in range(1, _MOST_TERMS):
        below = a + 2 * m - 1
        shared = m * (b - m) * x / below
        numerator = shared * x * (a + m - 1) * ((a + b + m - 1) / below)
        denominator = m + shared + (a + m) * (gap + m * (1 + y)) / (below + 2)
        lower = 1 / (denominator + numerator * lower)
        upper = denominator + numerator / upper
        fraction *= upper * lower
        if abs(upper * lower - 1) < _PRECISION:
            break
    return fraction


@kernel
def _log_beta(a: float, b: float) -> float:
    small, large = min(a, b), max(a, b)
    if large < _STIRLING_FROM:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    # The two large log-gammas nearly cancel, so take their difference from Stirling's series.
    total = a + b
    difference = small - (large - 0.5) * math.log1p(small / large) - small * math.log(total)
    return math.lgamma(small) + difference + _stirling_error(large) - _stirling_error(total)


@kernel
def _stirling_error(x: float) -> float:
    inverse = 1 / (x * x)
    return (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / x
