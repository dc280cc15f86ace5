"""The tables of a forward search that several of its outputs show."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fissure.forward.core.records import Path
from fissure.forward.record import SearchRecord
from fissure.forward.verdict.influence import wald
from fissure.inference.selective import critical_value
from fissure.models.base import Fit
from fissure.runtime.arrays import Array, Ints
from fissure.views.text.search_rule import blamed_columns


def by_step(path: Path, columns: Mapping[Any, Array]) -> pd.DataFrame:
    """Return some curves as a table indexed by m."""
    return pd.DataFrame(dict(columns), index=pd.Index(path.steps, name="m"))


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


def estimates(fit: Fit, level: float = 0.95) -> pd.DataFrame:
    """Return a fit's coefficients, with intervals and tests."""
    tests = wald(fit)
    margins = critical_value(level, fit.residual_df) * tests.std_errors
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


def row_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a table of rows as dicts, each with its label."""
    labelled = zip(table.index, table.to_dict("records"), strict=True)
    return [{"row": label, **values} for label, values in labelled]
