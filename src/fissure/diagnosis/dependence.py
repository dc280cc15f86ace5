"""The checks along time and within labels: dependent rows, and non-proportional hazards."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fissure.data.expression import column_of
from fissure.diagnosis import constants
from fissure.diagnosis.added import adjusted, log_p_positive
from fissure.diagnosis.candidate import Candidate, covariates
from fissure.diagnosis.problem import Problem, n_values
from fissure.diagnosis.records import Axis, Panel, Remedy
from fissure.diagnosis.terms import has_few_levels, spline
from fissure.distributions.tails import log_chi2_tail
from fissure.inference.dependence import times_of
from fissure.runtime.arrays import Floats, Ints


def _orderings(problem: Problem) -> Iterator[tuple[str, str, Ints]]:
    """Yield each column that is a time, and each listed one that may label groups of rows."""
    for name, column in problem.columns.items():
        if (times := times_of(column)) is not None:
            yield "time", name, times
        x = problem.axis(name).values
        may_label = name in problem.variables and not has_few_levels(problem, name)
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


def check_dependence(candidate: Candidate, level: float, *, detrend: bool = False) -> list[Remedy]:
    """Test for rows that are alike along a time, or within a label. Return the clearest."""
    problem, kept, found = candidate.problem, candidate.kept, []
    orderings = [] if problem.request.cluster else list(_orderings(problem))
    for topic, name, codes in orderings:
        errors = candidate.residuals.values[kept].clip(-constants.CLIP, constants.CLIP)
        axis, errors = problem.axis(name), errors - errors.mean()
        if not axis.levels and (detrend or topic == "label"):  # a smooth effect is no dependence
            smooth = spline(codes[kept].astype(float), constants.SPLINE_DF[0])
            X = np.column_stack([np.ones(len(errors)), smooth])
            errors = errors - X @ np.linalg.lstsq(X, errors)[0]
        log_p, correlation = (_serial if topic == "time" else _within)(errors, codes[kept])
        if (log_p := adjusted(log_p, len(orderings))) > math.log(level):
            continue
        n, n_units, rho = len(kept), codes.max() + 1, min(correlation, 0.999)
        inflation, fall = (1 + rho) / (1 - rho), -n_units * math.log1p(-(rho**2))
        if topic == "label":
            inflation = 1 + (n / n_units - 1) * rho
            fall = -(n - n_units) * math.log1p(-rho) - n_units * math.log(inflation)
            counts = np.bincount(codes[kept], minlength=n_units).clip(1)
            ranks = (np.bincount(codes[kept], errors, n_units) / counts).argsort().argsort()
            axis = Axis(f"{name}, in order of mean residual", ranks[codes] + 1.0)
        evidence = {"variable": name, "correlation": correlation, "inflation": inflation}
        found.append(
            Remedy(
                kind="dependence",
                topic=topic,
                log_p=log_p,
                fall=fall,
                gain=fall - math.log(n),
                evidence=evidence,
                panels=(candidate.panel(axis),),
            )
        )
    return sorted(found, key=lambda remedy: remedy.log_p)[:1]


def allowing_for(problem: Problem, remedies: list[Remedy]) -> Problem:
    """Return the problem whose tests and standard errors allow for a dependence that was found."""
    for topic, name, codes in _orderings(problem) if remedies else ():
        if (topic, name) == (remedies[0].topic, remedies[0].evidence["variable"]):
            own = problem.dependence
            own = replace(own, times=codes) if topic == "time" else replace(own, clusters=codes)
            request = replace(problem.request, cluster=name if topic == "label" else None)
            return replace(problem, request=request, dependence=own)
    return problem


def check_hazards(candidate: Candidate) -> list[Remedy]:
    """Test the Schoenfeld residuals for trends in time (Grambsch and Therneau, 1994)."""
    data, fit, names = candidate.data, candidate.fit, candidate.prepared.specification.design.names
    estimated = [n for n, value in zip(fit.names, fit.coefficients, strict=True) if value == value]
    X, time = data.X[:, [names.index(name) for name in estimated]], data.y[:, 0]
    linear, events = candidate.linear[candidate.kept], np.flatnonzero(data.y[:, 1])
    if not estimated or len(events) <= 2 * len(estimated):
        return []
    terms = (
        np.column_stack([time * 0 + 1, X]) * (data.weights * np.exp(linear - linear.max()))[:, None]
    )
    strata = np.zeros(len(X), int) if data.strata is None else data.strata
    sums = np.zeros((len(X), terms.shape[1]))
    for rows in (np.flatnonzero(strata == stratum) for stratum in np.unique(strata)):
        # At risk are the rows that leave at this time or later, less those that enter so late.
        for sign, ends in zip((1, -1), data.y[rows][:, ::2].T, strict=False):
            order = np.argsort(-ends)
            totals = np.vstack([terms[:1] * 0, terms[rows[order]].cumsum(axis=0)])
            sums[rows] += sign * totals[np.searchsorted(-ends[order], -time[rows], "right")]
    residuals = X[events] - sums[events, 1:] / sums[events, :1].clip(1e-300)
    weights, ranks = data.weights[events], covariates(Axis("", time[events]))[:, 0]
    ranked = (ranks + 1) * len(events) / 2
    ranks -= np.average(ranks, weights=weights)
    found, dependence = [], candidate.dependence.take(events)
    strata_for = {  # by coefficient, its column if that has so few values that they can be strata
        f"{axis.name}{level}": column_of(x)
        for x, axis in candidate.problem.regressors.items()
        for level in axis.levels or [""]
        if n_values(axis.values) < constants.FEWEST_VALUES
    }
    for name, own in zip(estimated, residuals.T, strict=True):
        sign = np.sign(weights @ (ranks * own))
        log_p = log_p_positive(sign * ranks * own, weights, dependence, residuals)
        if (log_p := adjusted(log_p, 2 * len(estimated))) <= math.log(
            candidate.problem.level("hazards")
        ):
            fall = float(weights.sum() * -np.log1p(-(np.corrcoef(ranks, own)[0, 1] ** 2)))
            shown = Axis(f"Schoenfeld residual of {name}", own)
            found.append(
                Remedy(
                    kind="hazards",
                    topic="hazards",
                    log_p=log_p,
                    fall=fall,
                    gain=fall - math.log(weights.sum()),
                    evidence={
                        "term": name,
                        "rises": bool(sign > 0),
                        "column": strata_for.get(name),
                    },
                    panels=(Panel(Axis("rank of the event's time", ranked), shown),),
                )
            )
    return found
