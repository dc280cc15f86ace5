"""A forward search as tables and as plain values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fissure.errors import OptionError
from fissure.forward.core.records import Flag, Path, SearchSource
from fissure.forward.core.trace import SearchRecord, Trace
from fissure.forward.linear.search import LinearTrace
from fissure.forward.verdict.influence import wald
from fissure.forward.verdict.reweighting import reweight
from fissure.models.base import Fit
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.views.formats import in_order, plain
from fissure.views.text.search import search_sentences


def by_step(path: Path, columns: Mapping[Any, Array]) -> pd.DataFrame:
    """Return some curves as a table indexed by m."""
    return pd.DataFrame(dict(columns), index=pd.Index(path.steps, name="m"))


def by_name(trace: Trace, values: Floats) -> pd.DataFrame:
    """Return a curve for each coefficient."""
    return by_step(trace.path, dict(zip(trace.names, values.T, strict=True)))


def t_table(record: SearchRecord) -> pd.DataFrame:
    """Return the t statistics by step."""
    if (values := record.trace.t_values) is None:
        raise OptionError(f"A search of {record.source.title} has no t statistics.")
    return by_name(record.trace, values)


def units(record: SearchRecord, m: int) -> pd.DataFrame:
    """Return what is known of each row at step `m`, by label."""
    trace = record.trace
    columns = {
        "position": record.source.positions,
        "entry_step": trace.path.entry_steps,
        "outlier": ~trace.clean,
        "in_subset": trace.path.inside(m),
        **trace.row_values(m),
    }
    return pd.DataFrame(columns, index=record.source.labels)


def moves(record: SearchRecord) -> pd.DataFrame:
    """Return every entry and exit, the start included."""
    path = record.trace.path
    return pd.DataFrame(
        {
            "m": np.repeat(path.steps, np.diff(path.ends, prepend=0)),
            "row": record.source.labels[np.maximum(path.moves, ~path.moves)].to_flat_index(),
            "move": pd.Categorical.from_codes((path.moves < 0).astype(int), ["enters", "leaves"]),
        }
    )


def steps(trace: Trace) -> pd.DataFrame:
    """Return the size of each step's interchange, and its flag."""
    path = trace.path
    n_left = np.diff(np.append(0, np.cumsum(path.moves < 0))[path.ends], prepend=0)
    flags = pd.Categorical.from_codes(trace.flags, [flag.name.lower() for flag in Flag])
    n_entered = np.diff(path.ends, prepend=0) - n_left
    return by_step(path, {"n_entered": n_entered, "n_left": n_left, "flag": flags})


def envelopes(trace: Trace, levels: Sequence[float]) -> pd.DataFrame:
    """Return the monitored statistic beside its envelopes."""
    observed = {trace.statistic_name: trace.statistic, "normal_score": trace.normal_scores()}
    return by_step(trace.path, {**observed, **{level: trace.envelope(level) for level in levels}})


def estimates(fit: Fit, level: float) -> pd.DataFrame:
    """Return a fit's coefficients, with intervals and tests."""
    tests = wald(fit)
    margins = tests.margins(level)
    return pd.DataFrame(
        {
            "term": fit.names,
            "estimate": tests.estimates,
            "std_error": tests.std_errors,
            "lower": tests.estimates - margins,
            "upper": tests.estimates + margins,
            "t": tests.t,
            "p": tests.p,
        }
    )


def summary(trace: Trace, level: float) -> pd.DataFrame:
    """Return the fits with and without the outliers, one under the other."""
    if not trace.fits:
        trace.estimate(trace.clean)  # raises the cause
    tables = {name: estimates(fit, level) for name, fit in trace.fits.items()}
    return pd.concat(tables, names=["fit"]).reset_index("fit").reset_index(drop=True)


def reweighted(record: SearchRecord, level: float, cut_off: float) -> pd.DataFrame:
    """Return the reweighted fit of a linear regression."""
    if not isinstance(record.trace, LinearTrace):
        raise OptionError(
            f"The reweighted fit is for linear regression, and this is {record.source.title}. "
            "Use summary() for the fit without the outliers."
        )
    final = reweight(record.trace, cut_off)
    table = estimates(final.fit, level)
    table.attrs = {"scale": final.scale, "n": int(np.count_nonzero(final.kept))}
    return table


def covariance(record: SearchRecord) -> pd.DataFrame:
    """Return the covariance matrix of the clean rows of multivariate data."""
    from fissure.forward.multivariate.search import MultivariateTrace

    trace = record.trace
    if not isinstance(trace, MultivariateTrace):
        raise OptionError(
            f"covariance() is for multivariate data, and this is {record.source.title}. "
            "Use summary() for the standard errors of the coefficients."
        )
    matrix = np.atleast_2d(np.cov(trace.Y[trace.clean].T))
    return pd.DataFrame(matrix, index=trace.names, columns=trace.names)


def labels_of(source: SearchSource, rows: Ints) -> list[Any]:
    """Return the labels of some rows as plain values."""
    return plain(source.labels[rows].tolist())


def sorted_labels(source: SearchSource, rows: Ints) -> list[Any]:
    """Return the labels of some rows in their own order, or in the table's if they have none."""
    return in_order(source.labels[rows].tolist())


def source_dict(source: SearchSource) -> dict[str, Any]:
    """Return what was searched, as every search's `to_dict` begins."""
    names = ("formula", "rules", "seed", "sample")
    return {"model": source.title, **{name: plain(getattr(source, name)) for name in names}}


def search_dict(record: SearchRecord) -> dict[str, Any]:
    """Return a search as strict JSON values, with rows by label."""
    source, trace = record.source, record.trace
    verdict = plain(trace.verdict)
    del verdict["outliers"]
    fits = {name: estimates(fit, 0.95).to_dict("records") for name, fit in trace.fits.items()}
    return {
        "method": "forward_search",
        **source_dict(source),
        "options": plain(trace.setup.options),
        "finding": search_sentences(record),
        "outliers": sorted_labels(source, trace.verdict.outliers),
        "verdict": verdict,
        "fits": plain(fits),
        "changes": [{"term": change.term, "kind": change.kind} for change in trace.changes],
        "checks": plain(trace.checks()),
        "start": labels_of(source, trace.path.start),
        "entry_order": labels_of(source, trace.path.entry_order),
        "curves": plain({"m": trace.path.steps, **trace.curves}),
    }
