"""The default outlier rule: search for a clean core, reweight, and apply a simultaneous bound.

1. A forward search, of a sample if the table is large, gives rows that hold no outlier.
2. Rows inside the 99% prediction band of their fit join them, until no more do.
3. If those rows show an uneven spread or skewed columns, that is fitted, and 1 and 2 are repeated.
4. The outliers are the rows beyond Bonferroni's bound from that fit, as in Cerioli (2010), and any
   group that a gap sets apart. A row that took part in the fit is tested by its deletion.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fissure.errors import FitError
from fissure.forward.core.records import Setup
from fissure.forward.rule.gaps import FEWEST_IN_A_GROUP, find_group, lasting_group
from fissure.forward.rule.records import (
    BAND,
    Boundary,
    Fitter,
    Group,
    Judgement,
    Measured,
    Reference,
)
from fissure.models.base import ModelData, NodeModel
from fissure.runtime.arrays import Bools

LEVEL = 0.01

_FORM_LEVEL, _DOUBT_LEVEL, _FEW_ROWS = 0.05, 0.5, 300  # of the test for a spread or skewness
_LONG_TAIL = 0.05  # of the rows
_MOST_FITS = 50
_FREE_FITS = 10  # after so many, no row leaves, so that the fits cannot cycle
_SETTLED = 1_000  # the fit has converged once less than one row in so many changes sides


def find_outliers(
    model: NodeModel | None,
    data: ModelData,
    setup: Setup | None = None,
    *,
    level: float = LEVEL,
    n_tests: int | None = None,
    spread: str = "auto",
    names: Sequence[str] = (),
    transform: bool = True,
) -> Judgement:
    """Judge each row. Data that follow the model have any outlier with a chance of about `level`.

    Args:
        model: A bound regression, or None for the variables in `data.X`.
        data: Complete rows. The weights are precisions. The design may lack full rank.
        setup: The seed and options of the search.
        level: The simultaneous level.
        n_tests: The rows that the level is shared among, if these are one group of a table.
        spread: For a linear model, "constant"; "auto", to test whether the variance changes along
            the regressors or any columns of `data.X_precision`; or "given", to fit it along those.
        names: Of the regressors, and then of any such columns.
        transform: Whether skewed variables of multivariate data are transformed.

    Raises:
        FitError: If the model cannot be fitted to the rows.
    """
    fitter = _fitter(model, data, setup or Setup(), spread, names, transform=transform)
    n_tests = n_tests or len(data)
    own_level = level * len(data) / n_tests
    state = _reweighted(fitter, own_level)
    is_small, is_regression = len(data) <= _FEW_ROWS, model is not None

    def finished(state: _State, *, with_tail: bool) -> Judgement:
        # With many rows a group would show its gap, and so many beyond the bound are a long tail.
        is_long = np.mean(state.measured.log_p < math.log(level / n_tests)) > _LONG_TAIL
        if with_tail or (is_long and is_regression and not (is_small or state.groups)):
            state = _grown(fitter, state.kept, own_level, band=level / n_tests, groups=state.groups)
        return _tested_by_deletion(fitter, state, level, n_tests)

    # Few rows cannot tell a narrow spread from a trimmed one, so its fit takes in the whole tail.
    adapted = partial(finished, with_tail=is_small and is_regression)
    # Only the rows of the fit are tested, so that outliers cannot pass for spread or skewness.
    members = state.members(data)
    if not (is_adapted := fitter.adapt(state.reference, state.kept, state.kept, _FORM_LEVEL)):
        judgement = finished(state, with_tail=not fitter.allows_for_trimming)
    elif is_regression:
        judgement = adapted(_reweighted(fitter, own_level, members))
    else:  # a gap in a skewed column's tail proves nothing, so a group must show on the new scale
        state = _reweighted(fitter, own_level)
        judgement, members = adapted(state), state.members(data)

    # Few rows may fail to prove a spread or a skewness that is there, and that explains the alarm.
    n_alone = np.count_nonzero(judgement.is_outlier & ~members)
    in_doubt = is_regression or is_adapted or n_alone > members.sum() / 4
    if is_small and in_doubt and judgement.is_outlier.any():
        reference, tested = judgement.boundary.reference, _balanced(judgement)
        if fitter.adapt(reference, judgement.kept, tested, _DOUBT_LEVEL):
            other = adapted(_reweighted(fitter, own_level))
            has_fewer = len(other.outliers) < len(judgement.outliers)
            if _explains(other, fitter, members) if is_regression else has_fewer:
                return other
    return judgement


def _explains(judgement: Judgement, fitter: Fitter[Any], members: Bools) -> bool:
    """Whether a spread accounts for every row, the `members` of a group among them.

    It does not if it is only too vague to declare a row, or if the group alone is so wide.
    """
    boundary, data = judgement.boundary, fitter.data
    bound = -special.ndtri(boundary.level / boundary.n_tests / 2)
    if judgement.is_outlier.any() or np.abs(judgement.residuals).max() > bound:
        return False
    weights = boundary.reference.adapted(data).weights / data.weights
    return not members.any() or np.median(weights[members]) >= 0.99 * weights[~members].min()


def _balanced(judgement: Judgement) -> Bools:
    """Return the rows of the fit and the nearest others, if those lie on both sides of it."""
    rows, out = judgement.kept.copy(), np.flatnonzero(~judgement.kept)
    out = out[np.argsort(np.abs(judgement.residuals[out]), kind="stable")]
    above, below = out[judgement.residuals[out] > 0], out[judgement.residuals[out] < 0]
    size = 2 * min(len(above), len(below))
    rows[above[:size]] = rows[below[:size]] = True
    return rows


def judgement_given(model: NodeModel | None, data: ModelData, is_outlier: Bools) -> Judgement:
    """Measure each row against the fit without some outliers that another rule has declared."""
    reference = _fitter(model, data, Setup()).fit(~is_outlier, 0.0)
    boundary = Boundary(reference=reference, n_rows=len(data), n_tests=len(data), level=LEVEL)
    residuals, log_p = boundary.score(model, data)
    return Judgement(
        boundary=boundary, residuals=residuals, log_p=log_p, is_outlier=is_outlier, kept=~is_outlier
    )


def _fitter(
    model: NodeModel | None,
    data: ModelData,
    setup: Setup,
    spread: str = "constant",
    names: Sequence[str] = (),
    *,
    transform: bool = False,
) -> Fitter[Any]:
    """Return what fits the clean rows of this kind of data. Only that kind is imported."""
    if model is None:
        from fissure.forward.rule.distances import DistanceFitter

        return DistanceFitter(data, setup, transform=transform)
    from fissure.forward.rule.counts import CountFitter, holds_counts
    from fissure.forward.rule.residuals import ResidualFitter

    if holds_counts(model, data):
        return CountFitter(model, data, setup)
    return ResidualFitter(model, data, setup, spread, names)


class _State(NamedTuple):
    reference: Reference
    measured: Measured
    kept: Bools
    trimmed: float
    groups: tuple[Group, ...]

    def members(self, data: ModelData) -> Bools:
        """Return the rows of the groups that a gap sets apart."""
        return self.reference.members(self.groups, data, self.measured.residuals)


def _reweighted(fitter: Fitter[Any], level: float, barred: Bools | None = None) -> _State:
    """Search, and grow the core. A group is `barred` from a fit whose spread could absorb it."""
    core, is_sample = fitter.core()
    state = _grown(fitter, core, level, band=BAND, may_leave=is_sample, barred=barred)
    if state.groups or barred is None or not barred.any():
        return state
    # A spread that was fitted without the group may close its gap, and yet not explain it.
    lines = fitter.lines(state.reference, state.measured.residuals, state.kept)
    groups = (lasting_group(direction, places, barred, level) for direction, places in lines)
    return state._replace(groups=tuple(filter(None, groups)))


def _grown(
    fitter: Fitter[Any],
    kept: Bools,
    level: float,
    *,
    band: float,
    may_leave: bool = False,
    barred: Bools | None = None,
    groups: tuple[Group, ...] | None = None,
) -> _State:
    """Refit to the rows inside the band, but for those of any group, until they stay the same.

    Only the rows of a sample `may_leave`, so that the fit does not depend on which it drew. In a
    small table that would let a chance cluster of good rows shut the others out.
    """
    data, n_rows, trimmed = fitter.data, len(kept), 0.0
    allowed = np.ones_like(kept) if barred is None else ~barred
    kept = kept & allowed
    for n_fits in range(_MOST_FITS):
        reference = fitter.fit(kept, trimmed)
        measured = reference.measure(fitter.model, data)
        found, covered = groups or (), measured.log_p > math.log(band)
        if groups is None and np.count_nonzero(~kept) >= FEWEST_IN_A_GROUP:
            for direction, places in fitter.lines(reference, measured.residuals, kept):
                if isinstance(beyond := find_group(direction, places, level), Group):
                    found += (beyond,)
                elif beyond:
                    covered |= (places > 0) & (places < beyond)
        state = _State(reference, measured, kept, trimmed, found)
        covered &= allowed & ~state.members(data)
        after = covered if may_leave and n_fits < _FREE_FITS else covered | kept
        # Good rows are trimmed only as far in as the nearest row that is left out.
        nearest = math.exp(measured.log_p.max(where=~after, initial=-np.inf))
        share = min(nearest, band) if nearest > level / n_rows else 0.0
        if np.count_nonzero(after != kept) <= n_rows // _SETTLED and share <= 1.2 * trimmed:
            break
        kept, trimmed = after, share
    return state


def _tested_by_deletion(
    fitter: Fitter[Any], state: _State, level: float, n_tests: int
) -> Judgement:
    """Take the farthest row out of the fit and test it, until one passes."""
    reference, measured, kept, trimmed, groups = state
    data = fitter.data
    boundary = Boundary(
        reference=reference, groups=groups, n_rows=len(data), n_tests=n_tests, level=level
    )
    log_p = boundary.adjusted(data, measured)
    for _ in range(_MOST_FITS):
        sizes = fitter.sizes_inside(boundary.reference, measured)
        farthest = int(np.where(kept, sizes, -np.inf).argmax())
        fewer = kept & (log_p > math.log(level))
        if fewer[farthest] and len(data) > _SETTLED * 10:  # one row hardly moves such a fit
            break
        fewer[farthest] = False
        try:
            other = replace(boundary, reference=fitter.fit(fewer, trimmed))
        except FitError:
            break
        again = other.reference.measure(fitter.model, data)
        deleted = other.adjusted(data, again)
        if deleted[farthest] > math.log(level):
            log_p[farthest] = deleted[farthest]
            break
        boundary, measured, log_p, kept = other, again, deleted, fewer
    return Judgement(
        boundary=boundary,
        residuals=measured.residuals,
        log_p=log_p,
        is_outlier=log_p <= math.log(level),
        kept=kept,
    )
