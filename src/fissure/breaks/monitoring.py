"""Watch new rows for a break, over a horizon with no end (Chu, Stinchcombe and White, 1996).

Let Q be the new rows' sum of scores at the stored fit, and P their information over the fitted
rows'. An alarm is raised when Q′ Var(Q)⁻¹ Q passes a² + log det(I + P⁻¹), the boundary of a normal
mixture (Robbins and Siegmund, 1970). The chance that it ever does is the tail of χ²(k + 2) at a².
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from fissure.breaks.records import Baseline, BreaksRecord
from fissure.data.encoding import encode
from fissure.data.sample import Sample, usable_rows
from fissure.data.table import require_columns
from fissure.errors import DataError
from fissure.inference.blocks import (
    edges_of,
    has_one_predictor,
    matrix_power,
    outer_sums,
    spaced,
    triangular_whitener,
)
from fissure.inference.dating import Series
from fissure.inference.dependence import FEWEST_TIMES, unit_sums
from fissure.inference.serial import long_run_covariance
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.inputs import new_data
from fissure.runtime.arrays import Floats
from fissure.runtime.blas import one_blas_thread

_FEWEST = 5  # observations, whose own spread tells a shift from an outlier
_RISK_SET = 25  # rows
_MOST_FLOATS = 2**22


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class MonitorRecord:
    """The statistic and its boundary after each new time."""

    times: Floats
    statistics: Floats
    boundary: Floats
    sample: Sample

    @property
    def alarm(self) -> float | None:
        """The first time at which the statistic is above the boundary."""
        return next(iter(self.times[self.statistics > self.boundary].tolist()), None)


def baseline_of(series: Series, start: int) -> Baseline | None:
    """Return what monitoring needs of the last segment, unless that is too short."""
    fit, blocks = series.fitted(start, len(series.data))
    if blocks is None:
        return None
    terms, clusters = blocks.sums, series.clusters_in(start, len(series.data))
    if not series.is_serial:
        roots = np.sqrt(blocks.cases)[:, np.newaxis]
        terms = blocks.scores / roots if clusters is None else unit_sums(blocks.scores, clusters)
    n = blocks.cases.sum() if not series.is_serial and clusters is None else len(terms)
    if (df := n - terms.shape[1]) < 2:
        return None
    covariance = terms.T @ terms * n / df
    if series.is_serial and n >= FEWEST_TIMES:
        long_run, dfs = long_run_covariance(terms)
        roots = np.sqrt(np.maximum(long_run.diagonal() / covariance.diagonal().clip(1e-300), 1.0))
        covariance, df = covariance * np.outer(roots, roots), min(df, dfs.min())
    X = _design(data := series.data.take(slice(start, None)))
    weights = _weights(series.model, data, fit)
    whitener = triangular_whitener((X.T * weights) @ X)
    return Baseline(
        transform=blocks.transform,
        covariance=covariance,
        df=float(df),
        design_whitener=whitener,
        longest=float(_lengths(blocks.scores, X @ whitener, weights * blocks.cases).max()),
        by_time=series.is_serial,
    )


def _weights(model: NodeModel, data: ModelData, fit: Fit) -> Floats:
    """Return weights that do not depend on the response."""
    return model.working_weights(data, fit) if model.glm else data.weights


def _lengths(scores: Floats, Z: Floats, weights: Floats) -> Floats:
    """Return the length of each row's score, over the root of its leverage."""
    leverages = weights * np.square(Z).sum(axis=1)
    return np.sqrt(np.square(scores).sum(axis=1) / np.where(leverages > 1e-12, leverages, np.inf))


def _design(data: ModelData) -> Floats:
    return data.X if data.X.size else np.ones((len(data), 1))


@one_blas_thread()
def monitored(record: BreaksRecord, frame: pd.DataFrame, alpha: float) -> MonitorRecord:
    """Follow the rows that come after the last segment."""
    tree, baseline, variable = record.tree, record.baseline, record.tree.variables[0]
    if baseline is None:
        raise DataError(
            "The last segment is too short, or fitted too exactly, to judge new rows by. Find the "
            "breaks again when it has more rows."
        )
    require_columns(frame.columns, [variable.name])
    times = encode(variable, frame[variable.name])
    data = new_data(tree.specification, frame, with_response=True)
    inputs = [data.X, data.offset, data.weights, *([] if (Z := data.X_precision) is None else [Z])]
    absent = np.isnan(data.y)
    reasons = {
        f"missing {variable.name}": np.isnan(times),
        f"{variable.name} not after the fitted rows": times <= record.spans[-1][1],
        "no response": absent.all(1) if tree.model.keeps_partial_responses else absent.any(1),
        "a missing or new regressor value": np.isnan(np.column_stack(inputs)).any(axis=1),
        "zero weight": data.weights == 0,
    }
    used, sample = usable_rows(len(frame), reasons)
    order = np.flatnonzero(used)[np.argsort(times[used], kind="stable")]
    times, data, k = times[order], data.take(order), len(baseline.covariance)
    edges = edges_of(times)
    edges = edges[spaced(np.diff(edges) * 1.0, _MOST_FLOATS // (2 * k) ** 2)]
    model, fit = tree.model, tree.leaves[-1].fit
    if model.has_free_baseline:  # risk sets must not reach forward, to rows that were yet to come
        edges = np.unique(edges[edges.searchsorted([*range(0, len(data), _RISK_SET), len(data)])])
        groups = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        model, data = model.with_own_baselines(data, groups)
    scores = model.scores(data, fit) @ baseline.transform
    if not np.isfinite(scores).all():
        raise DataError("Some new rows have scores that are not finite. Check them for extremes.")
    Z, cases = _design(data) @ baseline.design_whitener, data.cases
    weights = _weights(model, data, fit)
    if not model.is_least_squares:
        # Through a link, a gross misfit has a few huge scores, whose variance would hide it.
        # Clipping at the longest of n old scores shifts the mean by about 1/n, well within the
        # estimates' error of 1/√n.
        excess = _lengths(scores, Z, weights * cases) / baseline.longest
        scores /= np.maximum(excess, 1.0)[:, np.newaxis]
    Q = np.add.reduceat(scores, edges[:-1])
    if baseline.by_time and not model.has_free_baseline:
        products, counts = np.einsum("bi,bj->bij", Q, Q), np.arange(1.0, len(Q) + 1)
    else:
        products, counts = outer_sums(scores, 1 / cases, edges), cases.cumsum()[edges[1:] - 1]
    P = outer_sums(Z, weights, edges).cumsum(axis=0)
    shares = np.linalg.eigvalsh(P)
    if Z.shape[1] != k or not has_one_predictor(model, data, fit):
        # The observed information grows with a misfit, and would hide it. This bounds the expected.
        shares, P = shares[:, -1:].repeat(k, axis=1), np.multiply.outer(shares[:, -1], np.eye(k))
    Q, products = Q.cumsum(axis=0), products.cumsum(axis=0)
    own, estimation = (each @ baseline.covariance @ each for each in (matrix_power(P, 0.5), P))
    # Where the new scores vary more than the old, their own variance is used.
    n = counts[:, np.newaxis, np.newaxis]
    seen = (n * products - np.einsum("bi,bj->bij", Q, Q)) / np.maximum(n - 1, 1)
    variances = own + matrix_power(seen - own, 1.0) + estimation
    lm = np.einsum("bi,bij,bj->b", Q, matrix_power(variances, -1.0), Q)
    penalty = np.log1p(1 / np.where(shares > 1e-12, shares, math.inf)).sum(axis=1)
    return MonitorRecord(
        times=times[edges[1:] - 1],
        statistics=(baseline.df + k / 2 - 1) * np.log1p(lm / baseline.df) * (counts >= _FEWEST),
        boundary=special.chdtri(k + 2, alpha) + penalty,
        sample=sample,
    )
