"""The findings about single rows: outliers, influence, long tails and zeros that stand apart."""

import math
from dataclasses import replace

import numpy as np

from fissure.diagnosis import constants
from fissure.diagnosis.candidate import Candidate
from fissure.diagnosis.problem import n_values
from fissure.diagnosis.records import Axis, Panel, Remedy
from fissure.forward.kinds import searched_model
from fissure.forward.verdict.influence import FAR, influential_rows
from fissure.runtime.arrays import Bools, Floats, Ints


def is_kept(candidate: Candidate) -> Bools:
    """Mark the rows of a candidate's fit."""
    return ~np.isnan(candidate.residuals.values)


def all_residuals(candidate: Candidate) -> Floats:
    """Return every row's residual from the fit without the outliers."""
    return (candidate.judgement.residuals if candidate.judgement else candidate.residuals.values)


def has_long_tail(candidate: Candidate) -> bool:
    """Whether the rows that are no outliers have a kurtosis or skewness beyond normal errors'."""
    if not candidate.model.is_least_squares or not candidate.fit.objective:
        return False
    errors = all_residuals(candidate)[candidate.kept]
    z = (errors - errors.mean()) / (errors.std() or 1.0)
    excesses = np.array([abs(np.mean(z**3)), np.mean(z**4) - 3])
    return bool((excesses > np.maximum(constants.CLIP * np.sqrt([6 / len(z), 24 / len(z)]), 0.5)).any())


def check_outliers(candidate: Candidate, raw: Candidate) -> list[Remedy]:
    """Report the rows that were set aside. `raw` has the regressors' codes in their places."""
    residuals, judgement = all_residuals(candidate), candidate.judgement
    if not len(rows := np.flatnonzero(~is_kept(candidate))):
        return []
    rows = rows[np.argsort(-np.nan_to_num(np.abs(residuals[rows]), nan=np.inf), kind="stable")]
    problem, judged = candidate.problem, rows[candidate.usable[rows]]
    codes = {name: np.flatnonzero(at) for name, at in problem.codes.items()}
    index = Axis("position of the row", np.arange(len(residuals)) * 1.0)
    panels = [Panel(candidate.fitted, Axis("standardised residual", residuals), marked=judged)]
    panels *= bool(len(judged))
    panels += [Panel(index, raw.problem.axis(name), marked=at) for name, at in codes.items()]
    if (off_scale := ~candidate.usable & ~problem.barred).any():
        panels += [Panel(index, Axis("response", problem.data.y[:, 0]), marked=np.flatnonzero(off_scale))]
    everything, size = replace(candidate, judgement=None), candidate.data.size
    gain = everything.criterion - candidate.criterion + size * (len(judged) < len(rows))
    evidence = {
        "positions": rows,
        "residuals": residuals[rows],
        "codes": {name: (raw.problem.rows[name].iloc[at[0]], len(at)) for name, at in codes.items()},
        "others_are_exact": not candidate.fit.objective,
        "long_tail": has_long_tail(candidate),
        "n_off_scale": int(off_scale.sum()),
    }
    remedy = Remedy(
        kind="outliers",
        topic="outliers",
        log_p=float(judgement.log_p[judged].min()) if judgement and len(judged) else math.nan,
        fall=everything.deviance * size / everything.data.size - candidate.deviance,
        gain=gain,
        evidence=evidence,
        panels=tuple(panels),
    )
    return [remedy]


def check_influence(candidate: Candidate) -> list[Remedy]:
    """Name the rows that each move a slope by a standard error.

    If there are none, name those that move a slope of the model as given by twice as much.
    """
    if not candidate.model.is_least_squares and searched_model(candidate.model).glm is None:
        return []
    given = replace(candidate, remedies=())
    for own, least in [(candidate, 0.0)] + [(given, FAR)] * bool(candidate.remedies):
        found = influential_rows(own.model, own.whole, is_kept(own), own.fit)
        if found := tuple(each for each in found if each.shift > least):
            rows, leverages = np.array([each.row for each in found]), own.residuals.values * 0
            leverages[own.kept] = own.added.leverages
            remedy = Remedy(
                kind="influence",
                topic="influence",
                log_p=math.nan,
                fall=0.0,
                gain=0.0,
                evidence={"positions": rows, "changes": found, "as_given": own is given},
                panels=(Panel(Axis("leverage", leverages), own.residuals, marked=rows),),
            )
            return [remedy]
    return []


def lone_zeros(candidate: Candidate) -> dict[str, Ints]:
    """Return the few zeros of each measurement whose other values keep well clear of zero."""
    problem, found = candidate.problem, {}
    spec = problem.given.specification
    for name in (*spec.response.columns, *spec.design.columns):
        if problem.rows[name].dtype.kind in "iuf":
            x = problem.rows[name].to_numpy(float)
            others = x[x != 0]
            is_rare = 0 < len(x) - len(others) < constants.MODEST * len(x)
            if is_rare and others.min() > others.std() and n_values(x) > constants.MOST_COLUMNS:
                found[name] = np.flatnonzero(x == 0)
    return found
