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
from fissure.inference.blocks import blocks_at, edges_of, matrix_power, spaced
from fissure.inference.dating import Series
from fissure.inference.dependence import FEWEST_TIMES, unit_sums
from fissure.inference.serial import long_run_covariance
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
    blocks = series.fitted(start, len(series.data))[1]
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
    return Baseline(
        transform=blocks.transform,
        covariance=covariance,
        df=float(df),
        size=float(blocks.cases.sum()),
        is_proportional=blocks.is_proportional,
        by_time=series.is_serial,
    )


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
    size = baseline.size if baseline.is_proportional else None
    blocks = blocks_at(model, data, fit, edges, baseline.transform, size)
    if not (np.isfinite(sums := blocks.sums).all() and np.isfinite(blocks.information).all()):
        raise DataError("Some new rows have scores that are not finite. Check them for extremes.")
    if baseline.by_time and not model.has_free_baseline:
        products, counts = np.einsum("bi,bj->bij", sums, sums), np.arange(1.0, len(sums) + 1)
    else:
        products, counts = blocks.case_products(blocks.scores, edges), blocks.sizes.cumsum()
    Q, products = sums.cumsum(axis=0), products.cumsum(axis=0)
    P = matrix_power(blocks.information.cumsum(axis=0), 1.0)

    def statistics(P: Floats) -> Floats:
        own, estimation = (each @ baseline.covariance @ each for each in (matrix_power(P, 0.5), P))
        a = np.einsum("bij,bj->bi", matrix_power(own + estimation, -1.0), Q)
        lm = (a * Q).sum(axis=1)
        expected, seen = (np.einsum("bi,bij,bj->b", a, each, a) for each in (own, products))
        seen = (seen - lm**2 / counts) * counts / np.maximum(counts - 1, 1)
        return lm**2 / (lm + np.maximum(seen - expected, 0.0)).clip(1e-300)

    lm = statistics(P)
    if model.has_free_baseline or len(fit.names) != data.X.shape[1]:
        # The information then depends on the responses, and a few rows' may be near zero by chance.
        by_cases = np.multiply.outer(blocks.sizes.cumsum() / baseline.size, np.eye(k))
        lm = np.minimum(lm, statistics(by_cases))
    shares = np.linalg.eigvalsh(P)
    penalty = np.log1p(1 / np.where(shares > 1e-12, shares, math.inf)).sum(axis=1)
    return MonitorRecord(
        times=times[edges[1:] - 1],
        statistics=(baseline.df + k / 2 - 1) * np.log1p(lm / baseline.df) * (counts >= _FEWEST),
        boundary=special.chdtri(k + 2, alpha) + penalty,
        sample=sample,
    )
