"""The findings about single rows: outliers, influence, long tails and zeros that stand apart."""

import math
from dataclasses import replace

import numpy as np

from fissure.diagnosis import constants
from fissure.diagnosis.candidate import Candidate
from fissure.diagnosis.problem import n_values
from fissure.diagnosis.records import Axis, Panel, Remedy
from fissure.forward.kinds import searched_model
from fissure.forward.verdict.influence import FAR, Influence, influential_rows
from fissure.runtime.arrays import Bools, Floats, Ints


def is_kept(candidate: Candidate) -> Bools:
    """Mark the rows of a candidate's fit."""
    return ~np.isnan(candidate.residuals.values)


def all_residuals(candidate: Candidate) -> Floats:
    """Return every row's residual from the fit without the outliers."""
    return candidate.judgement.residuals if candidate.judgement else candidate.residuals.values


def has_long_tail(candidate: Candidate) -> bool:
    """Whether the rows that are no outliers have a kurtosis or skewness beyond normal errors'."""
    if not candidate.model.is_least_squares or not candidate.fit.objective:
        return False
    errors = all_residuals(candidate)[candidate.kept]
    z = (errors - errors.mean()) / (errors.std() or 1.0)
    excesses = np.array([abs(np.mean(z**3)), np.mean(z**4) - 3])
    return bool(
        (excesses > np.maximum(constants.CLIP * np.sqrt([6 / len(z), 24 / len(z)]), 0.5)).any()
    )


def check_outliers(candidate: Candidate, raw: Candidate) -> list[Remedy]:
    """Report the rows that were set aside. `raw` has the regressors' codes in their places."""
    residuals, judgement = all_residuals(candidate), candidate.judgement
    if not len(rows := np.flatnonzero(~is_kept(candidate))):
        return []
    rows = rows[np.argsort(-np.nan_to_num(np.abs(residuals[rows]), nan=np.inf), kind="stable")]
    problem, judged = candidate.problem, rows[candidate.usable[rows]]
    codes = {name: np.flatnonzero(at) for name, at in problem.codes.items()}
    index = Axis("position of the row", np.arange(len(residuals), dtype=float))
    panels = [Panel(candidate.fitted, Axis("standardised residual", residuals), marked=judged)]
    panels *= bool(len(judged))
    panels += [Panel(index, raw.problem.axis(name), marked=at) for name, at in codes.items()]
    if (off_scale := ~candidate.usable & ~problem.barred).any():
        panels += [
            Panel(index, Axis("response", problem.data.y[:, 0]), marked=np.flatnonzero(off_scale))
        ]
    everything, size = replace(candidate, judgement=None), candidate.data.size
    gain = everything.criterion - candidate.criterion + size * (len(judged) < len(rows))
    evidence = {
        "positions": rows,
        "residuals": residuals[rows],
        "codes": {
            name: (raw.problem.rows[name].iloc[at[0]], len(at)) for name, at in codes.items()
        },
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
    """Name the rows that each move one of the user's slopes by a standard error.

    A remedy may hide such a row, so those that move the model as given twice as far are named too.
    """
    if not candidate.model.is_least_squares and searched_model(candidate.model).glm is None:
        return []
    given, found, panels = replace(candidate, remedies=()), dict[int, Influence](), []
    sources: list[Candidate] = []
    for own, least in [(given, FAR)] * bool(candidate.remedies) + [(candidate, 0.0)]:
        design, terms = own.prepared.specification.design, own.terms(subgroups=False)
        names = [
            n
            for n, t in zip(design.names, design.term_of_column, strict=True)
            if design.terms[t] in terms
        ]
        new = influential_rows(own.model, own.whole, is_kept(own) & is_kept(candidate), own.fit)
        if rows := {each.row: each for each in new if each.shift > least and each.term in names}:
            leverages = own.residuals.values * 0
            leverages[own.kept] = own.added.leverages
            panels.append(
                Panel(Axis("leverage", leverages), own.residuals, marked=np.array([*rows]))
            )
            found, sources = found | rows | found, [*sources, own]
    if not found:
        return []
    evidence = {
        "positions": np.array([*found]),
        "changes": [*found.values()],
        "as_given": sources[0] is given,
    }
    return [Remedy(kind="influence", topic="influence", evidence=evidence, panels=tuple(panels))]


def lone_zeros(candidate: Candidate) -> dict[str, Ints]:
    """Return the few zeros of each measurement whose other values keep well clear of zero."""
    problem, found = candidate.problem, dict[str, Ints]()
    spec = problem.given.specification
    for name in (*spec.response.columns, *spec.design.columns):
        if problem.rows[name].dtype.kind in "iuf":
            x = problem.rows[name].to_numpy(float)
            others = x[x != 0]
            is_rare = 0 < len(x) - len(others) < constants.MODEST * len(x)
            if is_rare and others.min() > others.std() and n_values(x) > constants.MOST_COLUMNS:
                found[name] = np.flatnonzero(x == 0)
    return found
