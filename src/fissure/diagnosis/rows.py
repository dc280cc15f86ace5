"""The findings about single rows: outliers, influence, long tails and zeros that stand apart."""

import math
from dataclasses import replace

import numpy as np

from fissure.diagnosis import constants
from fissure.diagnosis.candidate import Candidate
from fissure.diagnosis.problem import Problem, covariates, n_values
from fissure.diagnosis.records import Axis, Panel, Remedy, Test
from fissure.errors import FitError
from fissure.forward.core.records import Setup
from fissure.forward.kinds import searched_model
from fissure.forward.rule.outliers import find_outliers
from fissure.forward.rule.records import Judgement
from fissure.forward.rule.residuals import Scaled
from fissure.forward.verdict.influence import FAR, Influence, influential_rows
from fissure.models.base import ModelData
from fissure.runtime.arrays import Floats, Ints


def is_searched(candidate: Candidate) -> bool:
    """Whether the outlier rule takes such a model."""
    return candidate.model.is_least_squares or searched_model(candidate.model).glm is not None


def trimmed(candidate: Candidate) -> Candidate:
    """Return the model with its outliers decided afresh, by the rule of the forward search."""
    if not is_searched(candidate):
        return candidate
    model, problem, data = candidate.model, candidate.problem, candidate.whole
    if not data.weights_are_precisions:
        data = replace(data, weights=np.ones(len(data)), weights_are_sampling=False)
    slots = [remedy.slot for remedy in candidate.remedies if remedy.topic == "shift"]
    is_shift = np.array([term in candidate.shifts for term in candidate.column_terms.values()])
    if 0 < constants.ROWS_TO_ESTIMATE * is_shift.sum() < len(data):  # many levels slow the search
        offset = data.offset + candidate.effects(candidate.shifts)
        data = replace(data, X=data.X.compress(~is_shift, axis=1), offset=offset)
        model = candidate.without(*slots).model
    listed = [problem.axis(name) for name in problem.variables if ("shift", name) not in slots]
    if model.is_least_squares and listed:
        data = replace(data, X_precision=np.hstack([covariates(axis) for axis in listed]))
    rows, data, level = candidate.usable, data.take(candidate.usable), problem.level("outliers")
    setup = Setup(seed=problem.request.seed, n_threads=problem.request.n_threads)
    residuals, log_p = np.full((2, len(rows)), np.nan)
    try:
        found = find_outliers(model, data, setup, level=level)
        residuals[rows], log_p[rows] = found.residuals, found.log_p
        if len(corner := _soaring(found, data)):
            pooled = find_outliers(model, data, setup, level=level, spread="constant")
            at = np.flatnonzero(rows)[corner]
            residuals[at], log_p[at] = pooled.residuals[corner], pooled.log_p[corner]
    except FitError:  # too few rows to tell
        return replace(candidate, judgement=None)
    is_outlier = ~rows | (log_p <= math.log(level))
    found = replace(found, residuals=residuals, log_p=log_p, is_outlier=is_outlier)
    return replace(candidate, judgement=found)


def _soaring(found: Judgement, data: ModelData) -> Ints:
    """Return the rows whose spread is an extrapolation, in which a far row could hide.

    A variance function of three or more variables can soar in a corner that holds few rows.
    """
    reference = found.boundary.reference
    if not isinstance(reference, Scaled) or len(reference.spread.variables) <= 2:
        return np.empty(0, int)
    widths = np.sqrt(data.weights / reference.adapted(data).weights)
    return np.flatnonzero(widths > constants.SOARING * np.quantile(widths, 0.95))


def all_residuals(candidate: Candidate) -> Floats:
    """Return every row's residual from the fit without the outliers."""
    return candidate.judgement.residuals if candidate.judgement else candidate.residuals.values


def has_long_tail(candidate: Candidate) -> bool:
    """Whether the rows that are no outliers have a kurtosis or skewness beyond normal errors'."""
    if not candidate.model.is_least_squares or not candidate.fit.objective:
        return False
    errors = all_residuals(candidate)[candidate.kept]
    z = (errors - errors.mean()) / (errors.std() or 1.0)
    bounds = np.maximum(constants.CLIP * np.sqrt([6 / len(z), 24 / len(z)]), 0.5)
    return bool(abs(np.mean(z**3)) > bounds[0] or np.mean(z**4) - 3 > bounds[1])


def check_outliers(candidate: Candidate, raw: Candidate) -> list[Remedy]:
    """Report the rows that were set aside. `raw` is the same model with them in, codes and all."""
    residuals, judgement = all_residuals(candidate), candidate.judgement
    if not len(rows := np.flatnonzero(~candidate.kept)):
        return []
    rows = rows[np.argsort(-np.nan_to_num(np.abs(residuals[rows]), nan=np.inf), kind="stable")]
    codes = {name: np.flatnonzero(at) for name, at in candidate.problem.codes.items()}
    index, log_p = Axis("position of the row", np.arange(len(residuals), dtype=float)), math.nan
    panels = [Panel(index, raw.problem.axis(name), marked=at) for name, at in codes.items()]
    if judgement and len(judged := rows[candidate.usable[rows]]):
        log_p = float(judgement.log_p[judged].min())
        shown = Axis("standardised residual", residuals)
        panels.insert(0, Panel(candidate.fitted, shown, marked=judged))
    if len(off_scale := np.flatnonzero(~raw.usable)):
        response = Axis("response", candidate.problem.given.data.y[:, 0])
        panels.append(Panel(index, response, marked=off_scale))
    evidence = {
        "positions": rows,
        "residuals": residuals[rows],
        "codes": {x: (raw.problem.rows[x].iloc[at[0]], len(at)) for x, at in codes.items()},
        "others_are_exact": not candidate.fit.objective,
        "long_tail": has_long_tail(candidate),
        "n_off_scale": len(off_scale),
    }
    return [Remedy("outliers", "outliers", Test(log_p), evidence, panels)]


def check_influence(candidate: Candidate) -> list[Remedy]:
    """Name the rows that each move one of the user's slopes by a standard error.

    A remedy may hide such a row, so those that move the model as given twice as far are named too.
    """
    if not is_searched(candidate):
        return []
    given, found, panels = replace(candidate, remedies=()), dict[int, Influence](), []
    as_given = False
    for own, least in [(given, FAR)] * bool(candidate.remedies) + [(candidate, 0.0)]:
        terms = own.terms(subgroups=False)
        new = influential_rows(own.model, own.whole, candidate.kept, own.fit)
        if new := tuple(e for e in new if e.shift > least and own.column_terms[e.term] in terms):
            leverages = own.on_all_rows("leverage", own.added.leverages)
            panels.append(Panel(leverages, own.residuals, marked=np.array([e.row for e in new])))
            found |= {each.row: each for each in new if each.row not in found}
            as_given |= own is given
    evidence = {"positions": np.array([*found]), "changes": [*found.values()], "as_given": as_given}
    return [Remedy("influence", "influence", Test(math.nan), evidence, panels)] if found else []


def lone_zeros(problem: Problem) -> dict[str, Ints]:
    """Return the few zeros of each measurement whose other values keep well clear of zero."""
    spec, found = problem.given.specification, dict[str, Ints]()
    for name in (*spec.response.columns, *spec.design.columns):
        if problem.rows[name].dtype.kind in "iuf":
            x = problem.rows[name].to_numpy(float)
            others = x[x != 0]
            is_rare = 0 < len(x) - len(others) < constants.MODEST * len(x)
            if is_rare and others.min() > others.std() and n_values(x) > constants.MOST_COLUMNS:
                found[name] = np.flatnonzero(x == 0)
    return found
