"""Read groups off searches from random starts (Atkinson and Riani, 2007).

A search that stays inside a group signals when the group runs out, and the outlier rule then says
where it ends. A search that straddles groups may signal too, so the sets found are reconciled.
"""

from dataclasses import dataclass, replace

import numpy as np

from fissure.distributions.envelopes import NullDistribution
from fissure.forward.core.records import SearchSource, Verdict
from fissure.forward.multivariate.search import distances_from
from fissure.forward.options import SearchOptions
from fissure.forward.searches.random_starts import RandomStarts
from fissure.forward.verdict.calibration import envelope_at
from fissure.forward.verdict.signals import (
    FEWEST_STEPS,
    StatisticCurve,
    apply_rule,
    penalised_scores,
)
from fissure.models.numerics.least_squares import least_squares, linear_predictor
from fissure.runtime.arrays import Bools, Floats, Ints

_LEAST_SIGNAL, _SIGNAL_SLOPE = 4.0, 1.15
_KNOTS = 200
_APART = 0.3  # sets that share no more than this share of the smaller are different groups
_WITHIN = 0.85  # a set with this share of its rows in another lies in it, or is the same


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Group:
    """Rows that one model fits, and that the other rows stand apart from."""

    rows: Ints
    peak: int  # the step at which the group ends in `search`
    search: int
    n_searches: int  # that found it


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ClusterRecord:
    """Searches from random starts, and the groups that they found, the largest first."""

    source: SearchSource
    X: Floats  # the variables, or a regression's design
    y: Floats | None
    searches: RandomStarts
    min_size: int
    groups: tuple[Group, ...]

    @property
    def labels(self) -> Ints:
        """Each row's group, counted from 1, or 0 if it is in none."""
        labels = np.zeros(len(self.X), dtype=np.intp)
        for number, group in enumerate(self.groups, 1):
            labels[group.rows] = number
        return labels

    def estimates(self, group: Group) -> Floats:
        """Return a group's means, or its regression coefficients."""
        X = self.X[group.rows]
        return X.mean(axis=0) if self.y is None else least_squares(X, self.y[group.rows])[0]


def default_min_size(n_rows: int, n_columns: int) -> int:
    """Return the size below which chance makes tight subsets too often to call one a group."""
    return max(min(5 * n_columns + 15, n_rows // 3), n_rows // 50, 3 * n_columns + 3)


def find_groups(
    searches: RandomStarts, X: Floats, y: Floats | None, min_size: int
) -> tuple[Group, ...]:
    """Return disjoint groups, the largest first."""
    (n_rows, p), accepted = X.shape, list[tuple[Group, Bools]]()
    n_parameters = p * (p + 3) // 2 if y is None else p + 1
    for group in sorted(
        _candidates(searches, min_size, n_parameters), key=lambda found: -found.n_searches
    ):
        inside = np.isin(np.arange(n_rows), group.rows)
        for at, (other, theirs) in enumerate(accepted):
            shared, sizes = np.count_nonzero(inside & theirs), sorted([group.peak, other.peak])
            if shared >= _WITHIN * sizes[1]:
                n_searches = other.n_searches + group.n_searches
                accepted[at] = replace(other, n_searches=n_searches), theirs
                break
            if _APART * sizes[0] < shared < _WITHIN * sizes[0]:
                break  # it cuts across a set that more searches found
        else:
            accepted.append((group, inside))
    innermost = [
        (group, inside)
        for group, inside in accepted
        if not any(
            other.peak < group.peak and np.mean(inside[other.rows]) >= _WITHIN
            for other, _ in accepted
        )
    ]
    if not innermost:
        return ()
    costs = [np.where(inside, _deviances(X, y, inside), np.inf) for _, inside in innermost]
    nearest_group = np.where(np.min(costs, axis=0) < np.inf, np.argmin(costs, axis=0), -1)
    groups = (
        replace(g, rows=np.flatnonzero(nearest_group == at)) for at, (g, _) in enumerate(innermost)
    )
    return tuple(sorted(groups, key=lambda group: (-len(group.rows), group.search)))


def _candidates(searches: RandomStarts, min_size: int, n_parameters: int) -> list[Group]:
    """Return the distinct sets at which the searches' first signals end."""
    steps, null = searches.steps, searches.null
    n_rows, first = int(steps[-1]), max(min_size, int(steps[0]) + 1)
    if n_rows - first < FEWEST_STEPS:
        return []
    curves, steps = searches.curves[:, first - steps[0] : -1], np.arange(first, n_rows)
    passed = curves > _limits(null, steps, n_parameters)
    sizes: dict[bytes, int] = {}
    found: dict[bytes, Group] = {}
    for search in np.flatnonzero(passed.any(axis=1)).tolist():
        signal = first + int(passed[search].argmax())
        state = searches.subset(search, signal).tobytes()
        if state not in sizes:
            sizes[state] = _end_of_group(
                StatisticCurve(curves[search, signal - first :], signal, null)
            )
        if sizes[state] < n_rows:
            rows = searches.subset(search, sizes[state])
            new = Group(rows=rows, peak=len(rows), search=search, n_searches=0)
            group = found.get(rows.tobytes(), new)
            found[rows.tobytes()] = replace(group, n_searches=group.n_searches + 1)
    return list(found.values())


def _limits(null: NullDistribution, steps: Ints, n_parameters: int) -> Floats:
    """Return the r(m) that the highest of hundreds of searches of one population rarely reaches.

    The envelopes are for one search. Many searches pick out the tightest subsets of m rows, and
    the normal score that chance gives those grows as √(parameters · log(n / m)). The two constants
    come from simulation.
    """
    n_rows = int(steps[-1]) + 1
    distances = np.geomspace(1, len(steps), _KNOTS).round().astype(np.intp)
    knots = np.union1d(steps[distances - 1], steps[-distances])
    scores = _LEAST_SIGNAL + _SIGNAL_SLOPE * np.sqrt(n_parameters * np.log(n_rows / knots))
    return np.interp(steps, knots, envelope_at(null, scores, knots, n_rows))


def _end_of_group(curve: StatisticCurve) -> int:
    """Apply the outlier rule to a curve whose first step is a signal."""
    threshold = float(penalised_scores(0.0, curve.steps[:1], curve.n_rows)[0])
    verdict = Verdict(clean_size=curve.n_rows, monitor_from=curve.first, threshold=threshold)
    verdict = apply_rule(verdict, curve, SearchOptions(peak_refinement=True))
    return max(verdict.clean_size, curve.first)


def _deviances(X: Floats, y: Floats | None, inside: Bools) -> Floats:
    """Return minus twice each row's log density under the fit to a group, up to a constant."""
    with np.errstate(all="ignore"):
        if y is None:
            sign, log_volume = np.linalg.slogdet(np.atleast_2d(np.cov(X[inside].T)))
            return distances_from(X, inside) ** 2 + log_volume if sign > 0 else np.zeros(len(X))
        fit = least_squares(X[inside], y[inside])
        variance = max(fit.rss / np.count_nonzero(inside), np.finfo(float).tiny ** 0.25)
        return (y - linear_predictor(X, fit.coefficients)) ** 2 / variance + np.log(variance)
