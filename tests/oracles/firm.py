"""FIRM as its description reads: every pair is tested afresh from the rows at every step."""

import itertools
import math

import numpy as np
from scipy import stats

MISSING = -1


def cutpoints(values, weights, n_bins):
    present = ~np.isnan(values)
    distinct = np.unique(values[present])
    if len(distinct) <= n_bins:
        return distinct[:-1].tolist()
    below = np.array([weights[values <= value].sum() for value in distinct])
    best = {abs(n_bins * below[:-1] - j * below[-1]).argmin() for j in range(1, n_bins)}
    return distinct[sorted(best)].tolist()


def first_best(candidates, values):
    """The first candidate whose value is tied with the largest."""
    best = max(values)
    margin = 1e-9 * max(1, abs(best)) if math.isfinite(best) else 0
    return next(c for c, value in zip(candidates, values, strict=True) if value >= best - margin)


def row_effects_deviance(counts, scores):
    """Fit log m = a_i + b_j + g_i z_j as a Poisson regression, by a general optimiser."""
    from scipy import optimize

    kept = counts.sum(axis=0) > 0
    counts, scores = counts[:, kept], np.asarray(scores, float)[kept]
    rows, classes = np.eye(len(counts)), np.eye(counts.shape[1])
    ones, z = np.ones((len(classes), 1)), (scores - scores.mean())[:, None]
    X = np.hstack(
        [np.kron(rows, ones), np.kron(np.ones((len(rows), 1)), classes), np.kron(rows, z)]
    )
    y = counts.ravel()
    fit = optimize.minimize(
        lambda b: (np.exp(X @ b) - y * (X @ b)).sum(),
        np.zeros(X.shape[1]),
        jac=lambda b: X.T @ (np.exp(X @ b) - y),
        hess=lambda b: X.T * np.exp(X @ b) @ X,
        method="trust-ncg",
        options={"gtol": 1e-10},
    )
    fitted, expected = np.exp(X @ fit.x), np.outer(counts.sum(1), counts.sum(0)).ravel() / y.sum()
    return 2 * fitted @ np.log(fitted / expected)


class Predictor:
    """One predictor in one node. `x` holds codes, with `MISSING` for the floating category."""

    def __init__(self, x, y, *, ordered, numeric, **options):
        self.x, self.y, self.ordered, self.numeric = x, y, ordered, numeric
        self.options = {
            "alpha_merge": 0.05,
            "resplit": True,
            "pair_variance": "node",
            "statistic": "pearson",
            "search": "stepwise",
            "min_child_size": 0,
            "max_children": math.inf,
        } | options
        self.categories = np.unique(x).tolist()

    def values(self, group):
        return self.y[np.isin(self.x, group)]

    def test(self, compared, pooled):
        """Return the log p-value of `compared`, with the variance within the groups `pooled`."""
        samples = [self.values(group) for group in compared]
        if not self.numeric:
            classes = np.unique(np.concatenate(samples))
            counts = np.array([[(sample == c).sum() for c in classes] for sample in samples])
            if len(classes) < 2:
                return 0.0
            power = 1 if self.options["statistic"] == "pearson" else 0
            found = stats.chi2_contingency(counts, correction=False, lambda_=power)
            return stats.chi2.logsf(found.statistic, found.dof) if found.statistic > 1e-10 else 0.0
        mean, nothing = np.concatenate(samples).mean(), 1e-12 * self.y.var() * len(self.y)
        between = sum(len(sample) * (sample.mean() - mean) ** 2 for sample in samples)
        within = sum(self.values(group).var() * len(self.values(group)) for group in pooled)
        df = len(compared) - 1, sum(len(self.values(group)) - 1 for group in pooled)
        if df[1] <= 0 or between <= nothing:
            return 0.0
        if within <= nothing:
            return -math.inf
        return stats.f.logsf(between / df[0] / (within / df[1]), *df)

    def pair(self, a, b, groups):
        return self.test([a, b], groups if self.options["pair_variance"] == "node" else [a, b])

    def arranged(self, groups):
        def place(group):
            return group[1] if self.ordered and group[0] == MISSING and group[1:] else group[0]

        return sorted(map(sorted, groups), key=place)

    def legal_pairs(self, groups):
        return [
            (groups[i], groups[j])
            for i, j in itertools.combinations(range(len(groups)), 2)
            if not self.ordered or j == i + 1 or groups[i] == [MISSING]
        ]

    def merged(self, groups, pairs):
        a, b = first_best(pairs, [self.pair(*pair, groups) for pair in pairs])
        rest = [group for group in groups if group not in (a, b)]
        return self.arranged([*rest, a + b]), self.pair(a, b, groups)

    def merge_phase(self, groups):
        while len(groups) > 1:
            fewer, log_p = self.merged(groups, self.legal_pairs(groups))
            if log_p <= math.log(self.options["alpha_merge"]):
                break
            groups = fewer
        return groups

    def halves(self, group):
        """Every legal half that holds the group's first category, in lexicographic order."""
        first, rest = group[0], group[1:]
        if not self.ordered:
            others = (c for size in range(len(rest)) for c in itertools.combinations(rest, size))
        else:
            others = [rest[:cut] for cut in range(len(rest))]
            others += [rest[cut:] for cut in range(1, len(rest)) if first == MISSING]
        return sorted([first, *chosen] for chosen in others)

    def resplit(self, groups):
        candidates, values = [], []
        for group in (group for group in groups if len(group) > 2):
            for half in self.halves(group):
                other = [category for category in group if category not in half]
                candidates.append([g for g in groups if g != group] + [half, other])
                values.append(-self.pair(half, other, candidates[-1]))
        level = self.options.get("alpha_resplit") or self.options["alpha_merge"]
        if not candidates or -max(values) > math.log(level):
            return None
        return self.arranged(first_best(candidates, values))

    def grouping(self):
        groups, seen = [[category] for category in self.categories], []
        if self.options["search"] == "exhaustive":
            met = [groups]
            while len(met[-1]) > 2:
                met.append(self.merged(met[-1], self.legal_pairs(met[-1]))[0])
            met = [each for each in met if len(each) <= self.options["max_children"]]
            groups = first_best(met, [-self.test(each, each) for each in met])
        else:
            while (groups := self.merge_phase(groups)) not in seen and self.options["resplit"]:
                seen.append(groups)
                if (divided := self.resplit(groups)) is None:
                    break
                groups = divided
        while len(groups) > self.options["max_children"]:
            groups = self.merged(groups, self.legal_pairs(groups))[0]
        while len(groups) > 1:
            small = min(groups, key=lambda group: len(self.values(group)))
            if len(self.values(small)) >= self.options["min_child_size"]:
                break
            groups = self.merged(groups, [p for p in self.legal_pairs(groups) if small in p])[0]
        return groups
