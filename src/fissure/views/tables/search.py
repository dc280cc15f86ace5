"""A forward search as tables and as plain values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fissure.errors import OptionError
from fissure.forward.core.records import Flag, Path, SearchSource
from fissure.forward.core.trace import Trace
from fissure.forward.record import SearchRecord
from fissure.forward.verdict.influence import wald
from fissure.forward.verdict.reweighting import reweight
from fissure.models.base import Fit
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.views.formats import in_order, plain
from fissure.views.text.search import search_sentences
from fissure.views.text.search_rule import blamed_columns, column_powers, spread_ratios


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


def units(record: SearchRecord, m: int | None) -> pd.DataFrame:
    """Return what is known of each row at step `m` or, without one, at the verdict."""
    trace = record.trace
    step = trace.verdict.clean_size if m is None else m
    columns = {
        "position": record.source.positions,
        "entry_step": trace.path.entry_steps,
        "outlier": ~record.clean,
        "in_subset": trace.path.inside(step),
        **trace.row_values(step),
    }
    if m is None and not record.is_published:  # one row has one residual
        judgement = record.judgement
        name = judgement.boundary.reference.residual_name
        columns |= dict.fromkeys((trace.residual_name, name), judgement.residuals)
        columns["p_adjusted"] = np.exp(judgement.log_p)
        columns["tail"] = np.isin(np.arange(trace.path.n_rows), record.tail_rows)
    return pd.DataFrame(columns, index=record.source.labels)


def verdicts(record: SearchRecord, rows: Ints, *, blame: bool = True) -> pd.DataFrame:
    """Return some rows' residuals or distances and adjusted p-values, and any columns to blame."""
    judgement, source = record.judgement, record.source
    columns = {
        "position": source.positions[rows],
        judgement.boundary.reference.residual_name: judgement.residuals[rows],
        "p_adjusted": np.exp(judgement.log_p[rows]),
    }
    if record.model is None and blame:
        columns["columns"] = np.array([blamed_columns(record, row) for row in rows], dtype=object)
    return pd.DataFrame(columns, index=source.labels[rows])


def influence(record: SearchRecord) -> pd.DataFrame:
    """Return the influential rows, each with the coefficient that it moves most."""
    rows = np.array([each.row for each in record.influential], dtype=np.intp)
    names = ("term", "estimate", "without", "shift")
    columns = {name: [getattr(each, name) for each in record.influential] for name in names}
    positions = {"position": record.source.positions[rows]}
    return pd.DataFrame(positions | columns, index=record.source.labels[rows])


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


def summary(record: SearchRecord, level: float) -> pd.DataFrame:
    """Return the fits with and without the outliers, one under the other."""
    if not record.fits:
        record.estimate(record.clean)  # raises the cause
    tables = {name: estimates(fit, level) for name, fit in record.fits.items()}
    return pd.concat(tables, names=["fit"]).reset_index("fit").reset_index(drop=True)


def reweighted(record: SearchRecord, level: float, cut_off: float) -> pd.DataFrame:
    """Return the reweighted fit of a linear regression."""
    if record.model is None or not record.model.is_least_squares:
        raise OptionError(
            f"The reweighted fit is for linear regression, and this is {record.source.title}. "
            "Use summary() for the fit without the outliers."
        )
    final = reweight(record, cut_off)
    table = estimates(final.fit, level)
    table.attrs = {"scale": final.scale, "n": int(np.count_nonzero(final.kept))}
    return table


def covariance(record: SearchRecord) -> pd.DataFrame:
    """Return the covariance matrix of the clean rows of multivariate data."""
    if record.model is not None:
        raise OptionError(
            f"covariance() is for multivariate data, and this is {record.source.title}. "
            "Use summary() for the standard errors of the coefficients."
        )
    matrix = np.atleast_2d(np.cov(record.data.X[record.clean].T))
    return pd.DataFrame(matrix, index=record.source.names, columns=record.source.names)


def labels_of(source: SearchSource, rows: Ints) -> list[Any]:
    """Return the labels of some rows as plain values."""
    return plain(source.labels[rows].tolist())


def sorted_labels(source: SearchSource, rows: Ints) -> list[Any]:
    """Return the labels of some rows in their own order, or in the table's if they have none."""
    return in_order(source.labels[rows].tolist())


def row_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a table of rows as plain values, each with its label."""
    labelled = zip(table.index, table.to_dict("records"), strict=True)
    return plain([{"row": label, **values} for label, values in labelled])


def source_dict(source: SearchSource) -> dict[str, Any]:
    """Return what was searched, as every search's `to_dict` begins."""
    names = ("formula", "rules", "seed", "sample")
    return {"model": source.title, **{name: plain(getattr(source, name)) for name in names}}


def search_dict(record: SearchRecord) -> dict[str, Any]:
    """Return a search as strict JSON values, with rows by label."""
    source, trace = record.source, record.trace
    verdict = plain(trace.verdict)
    del verdict["outliers"]
    fits = {name: estimates(fit, 0.95).to_dict("records") for name, fit in record.fits.items()}
    return {
        "method": "forward_search",
        **source_dict(source),
        "options": plain(trace.setup.options),
        "finding": search_sentences(record),
        "outliers": sorted_labels(source, trace.verdict.outliers),
        "flagged": row_records(verdicts(record, record.ranked)),
        "tail_rows": sorted_labels(source, record.tail_rows),
        "influential": row_records(influence(record)),
        "spread": spread_ratios(record),
        "powers": column_powers(record),
        "verdict": verdict,
        "fits": plain(fits),
        "changes": [{"term": change.term, "kind": change.kind} for change in record.changes],
        "checks": plain(trace.checks()),
        "start": labels_of(source, trace.path.start),
        "entry_order": labels_of(source, trace.path.entry_order),
        "curves": plain({"m": trace.path.steps, **trace.curves}),
    }
