"""The textbook forward search for linear regression, and the outlier rule as it is published."""

import numpy as np
from scipy import stats


def next_subset(discrepancies, size, tolerance):
    """Return a mask of the `size` smallest, where those tied with the cut-off go by row."""
    cut_off = np.sort(discrepancies)[size - 1]
    inside = discrepancies < cut_off - tolerance
    tied = np.flatnonzero(~inside & (discrepancies <= cut_off + tolerance))
    inside[tied[: size - inside.sum()]] = True
    return inside


def search(X, y, start, tolerance):
    """Yield each subset, its coefficients, and the least and greatest monitored residuals.

    All but the subset are NaN where it lacks rank.
    """
    n, p = X.shape
    inside = np.isin(np.arange(n), start)
    for m in range(len(start), n + 1):
        lengths = np.linalg.norm(X[inside], axis=0)
        scaled = X / np.where(lengths > 0, lengths, 1)
        if np.linalg.matrix_rank(scaled[inside], tol=1e-10) < p:
            yield inside, np.full(p, np.nan), np.nan, np.nan
        else:
            Q, R = np.linalg.qr(scaled[inside])
            b = np.linalg.solve(R, Q.T @ y[inside])
            e, h = np.abs(y - scaled @ b), (np.linalg.solve(R.T, scaled.T) ** 2).sum(axis=0)
            free = inside & (h < 1 - 1e-9)
            with np.errstate(all="ignore"):
                s = np.sqrt((e[inside] ** 2).sum() / (m - p))
                least = (e / np.sqrt(1 + h))[~inside].min(initial=np.inf) / s
                greatest = (e[free] / np.sqrt(1 - h[free])).max(initial=0) / s
            yield inside, b / lengths, least, greatest
        if m < n:
            inside = next_subset(e, m + 1, tolerance)


def envelope(percent, m, n, p):
    a = stats.norm.ppf((1 + m / n) / 2)
    truncation = 1 - 2 * n / m * a * stats.norm.pdf(a)
    tail = stats.beta.ppf(1 - percent / 100, n - m, m + 1)
    return stats.t.isf(tail / 2, m - p) / np.sqrt(truncation)


def rule(r, init, n, p):
    """Return the first signal, the confirmed one and the stopping size. `r` is indexed by m."""
    steps, final = np.arange(init, n), n - int(13 * np.sqrt(n / 200))
    above = {
        level: set(steps[r[steps] > envelope(level, steps, n, p)])
        for level in (99, 99.9, 99.99, 99.999)
    }
    below = set(steps[r[steps] < envelope(1, steps, n, p)])
    beyond = set(steps[r[steps] > envelope(99, n - 1, n, p)])

    def signals(m):
        if m >= n - 2:
            return m in above[99] if m == n - 1 else m in above[99.9] | beyond
        if m in above[99.999] | beyond:
            return True
        if m < final:
            return {m - 1, m, m + 1} <= above[99.99]
        pairs = ((m - 1, m + 1), (m + 1, m - 1))
        return m in above[99.9] and any(a in above[99.9] and b in above[99] for a, b in pairs)

    def confirms(m):
        return (
            len(above[99.99]) >= 10
            or (m in beyond if m < final else signals(m))
            or m >= n - 2
            or {m - 1, m, m + 1} <= above[99.999]
            or len(below & set(range(m + 1, m + 32))) >= 2
            or r[m] >= envelope(1, m, m + 1, p)
        )

    signal = next(filter(signals, range(init + 2, n)), None)
    if signal is None:
        return None, None, None
    confirmed = next(filter(confirms, range(signal, n)))
    for size in range(confirmed, n + 1):
        k = np.arange(confirmed - 1, size)
        if (r[k] > envelope(np.where(k >= size - 3, 99, 99.9), k, size, p)).any():
            return signal, confirmed, size
    return signal, confirmed, None
