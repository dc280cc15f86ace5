"""The checks along time and within labels: dependent rows, and non-proportional hazards."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.data.design import learn_design
from fissure.data.expression import column_of
from fissure.diagnosis import constants
from fissure.diagnosis.added import log_p_positive
from fissure.diagnosis.candidate import Candidate
from fissure.diagnosis.problem import Problem, covariates, n_values
from fissure.diagnosis.records import Axis, Panel, Remedy, Test
from fissure.distributions.tails import log_chi2_tail
from fissure.inference.dependence import times_of
from fissure.runtime.arrays import Floats, Ints


def _orderings(problem: Problem) -> Iterator[tuple[str, str, Ints]]:
    """Yield each column that is a time, and each listed one that may label groups of rows."""
    for name, column in problem.columns.items():
        if (times := times_of(column)) is not None:
            yield "time", name, times
        x = problem.axis(name).values
        may_label = name in problem.variables and not problem.has_few_levels(name)
        if (may_label or column.variable.is_date) and (x == np.rint(x)).all():
            values, codes = np.unique(x, return_inverse=True)
            if constants.MOST_LEVELS < len(values) <= 0.75 * len(x):
                yield "label", name, codes


def _serial(errors: Floats, times: Ints) -> tuple[float, float]:
    """Test the lag-1 autocorrelation, with a variance that allows for an uneven spread."""
    counts = np.bincount(times)
    sums = np.bincount(times, errors)[counts > 0] / np.sqrt(counts[counts > 0])
    products = sums[1:] * sums[:-1]
    if products.sum() <= 0:
        return 0.0, 0.0
    log_p = log_chi2_tail(products.sum() ** 2 / (products @ products), 1) - math.log(2)
    return log_p, float(products.sum() / (sums @ sums))


def _within(errors: Floats, labels: Ints) -> tuple[float, float]:
    """Test the sum of products within labels, by a χ² with its variance under random signs."""
    counts, sums, squares, fourths = (np.bincount(labels, errors**k) for k in (0, 1, 2, 4))
    total, variances = np.sum(sums**2 - squares), (2 * (squares**2 - fourths)).clip(0)
    if total <= 0 or not variances.any():
        return 0.0, 0.0
    df = variances.sum() ** 3 / np.sum(variances**1.5) ** 2
    log_p = log_chi2_tail(df + total * math.sqrt(2 * df / variances.sum()), df)
    return log_p, float(total / np.mean(errors**2) / (counts @ (counts - 1)))


def check_dependence(
    candidate: Candidate, level: float, *, detrend: bool = False
) -> tuple[list[Remedy], Problem]:
    """Return the clearest dependence, and the problem whose tests and errors allow for it."""
    problem, kept, found = candidate.problem, candidate.kept, []
    for topic, name, codes in [] if problem.request.cluster else _orderings(problem):
        errors = candidate.residuals.values[kept].clip(-constants.CLIP, constants.CLIP)
        X = np.ones((len(errors), 1))
        if not problem.axis(name).levels and (detrend or topic == "label"):
            smooth = [(), (f"bs(x, df={constants.SPLINE_DF[0]})",)]  # which is no dependence
            X = learn_design(smooth, pd.DataFrame({"x": codes[kept]}), {})[1]
        errors = errors - X @ np.linalg.lstsq(X, errors)[0]
        log_p, correlation = (_serial if topic == "time" else _within)(errors, codes[kept])
        found.append((log_p, correlation, topic, name, codes, errors))
    if not found or min(each[0] for each in found) > math.log(level / len(found)):
        return [], problem
    log_p, correlation, topic, name, codes, errors = min(found, key=lambda each: each[0])
    n, n_units, rho = len(errors), codes.max() + 1, min(correlation, 0.999)
    if topic == "time":
        inflation = (1 + rho) / (1 - rho)
        fall = -n_units * math.log1p(-(rho**2))
        axis = problem.axis(name)
        problem = replace(problem, dependence=replace(problem.dependence, times=codes))
    else:
        inflation = 1 + (n / n_units - 1) * rho
        fall = -(n - n_units) * math.log1p(-rho) - n_units * math.log(inflation)
        counts = np.bincount(codes[kept], minlength=n_units).clip(1)
        ranks = (np.bincount(codes[kept], errors, n_units) / counts).argsort().argsort()
        axis = Axis(f"{name}, in order of mean residual", ranks[codes] + 1.0)
        clustered = replace(problem.dependence, clusters=codes)
        request = replace(problem.request, cluster=name)
        problem = replace(problem, dependence=clustered, request=request)
    evidence = {"variable": name, "correlation": correlation, "inflation": inflation}
    test = Test(log_p, fall, 1).adjusted(len(found))
    is_tiny = bool(inflation < 1 + constants.MODEST)
    return [Remedy("dependence", topic, test, evidence, [candidate.panel(axis)], is_tiny)], problem


def _risk_set_means(candidate: Candidate, X: Floats) -> Floats:
    """Return, at each row's time, the mean of X over the rows at risk, weighted by their hazard."""
    data, linear = candidate.data, candidate.fitted.values[candidate.kept]
    hazards = data.weights * np.exp(linear - linear.max())
    terms = np.column_stack([hazards, X * hazards[:, np.newaxis]])
    strata = np.zeros(len(X)) if data.strata is None else data.strata
    sums = np.zeros_like(terms)
    for rows in (np.flatnonzero(strata == stratum) for stratum in np.unique(strata)):
        # At risk are the rows that leave at this time or later, less those that enter so late.
        for sign, ends in zip((1, -1), data.y[rows][:, ::2].T, strict=False):
            order = np.argsort(-ends)
            totals = np.vstack([terms[:1] * 0, terms[rows[order]].cumsum(axis=0)])
            sums[rows] += sign * totals[np.searchsorted(-ends[order], -data.y[rows, 0], "right")]
    return sums[:, 1:] / sums[:, :1].clip(1e-300)


def check_hazards(candidate: Candidate) -> list[Remedy]:
    """Test the Schoenfeld residuals for trends in time (Grambsch and Therneau, 1994)."""
    problem, data, terms = candidate.problem, candidate.data, candidate.column_terms
    names = np.compress(~np.isnan(candidate.fit.coefficients), candidate.fit.names).tolist()
    X, events = data.X[:, np.isin([*terms], names)], np.flatnonzero(data.y[:, 1])
    if not names or len(events) <= 2 * len(names):
        return []
    residuals, weights = (X - _risk_set_means(candidate, X))[events], data.weights[events]
    ranks = covariates(Axis("", data.y[events, 0]))[:, 0]
    along = Axis("rank of the event's time", (ranks + 1) * len(events) / 2)
    ranks -= np.average(ranks, weights=weights)
    found, dependence = [], candidate.dependence.take(events)
    for name, own in zip(names, residuals.T, strict=True):
        sign = np.sign(weights @ (ranks * own))
        log_p = log_p_positive(sign * ranks * own, weights, dependence, residuals)
        fall = float(weights.sum() * -np.log1p(-(np.corrcoef(ranks, own)[0, 1] ** 2)))
        axis = problem.regressors.get(x := ":".join(terms[name]))
        strata = column_of(x) if axis and n_values(axis.values) < constants.FEWEST_VALUES else None
        evidence = {"term": name, "rises": bool(sign > 0), "column": strata}
        panels = [Panel(along, Axis(f"Schoenfeld residual of {name}", own))]
        test = Test(log_p, fall, 1).adjusted(2 * len(names))
        found.append(Remedy("hazards", "hazards", test, evidence, panels))
    return found
