"""Fill in an ordered predictor's missing values from the group that they joined."""

import numpy as np
import pandas as pd

from fissure.data.encoding import MISSING, encode
from fissure.data.table import require_columns
from fissure.data.types import Label, Variable
from fissure.errors import DataError
from fissure.firm.refit import Cases, cases_of, categories_of
from fissure.tree.records import FirmNode, FirmRecord, GroupingTest


def floating_tests(node: FirmNode) -> dict[str, GroupingTest]:
    """Return the tests of the ordered predictors that have missing values in a node."""
    tests = node.tests.items()
    return {name: t for name, t in tests if isinstance(t, GroupingTest) and t.missingness}


def fill_values(tree: FirmRecord, node: FirmNode, frame: pd.DataFrame | None) -> dict[str, Label]:
    """Return a value for each predictor whose missing values joined a group in a node.

    It is the group's middle level or, for a number, its lower weighted median among the rows of
    `frame`. Without that table, numbers get none.
    """
    values: dict[str, Label] = {}
    cases = None
    for name, test in floating_tests(node).items():
        group = next(group for group in test.groups if None in group)
        placed, variable = [value for value in group if value is not None], tree.variable(name)
        if placed and variable.kind != "numeric":
            values[name] = placed[(len(placed) - 1) // 2]
        elif placed and frame is not None:
            require_columns(frame.columns, [name])
            cases = cases or cases_of(tree, frame).through(tree, node.id)
            values[name] = _median(variable, cases, placed)
    return values


def _median(variable: Variable, cases: Cases, bins: list[Label]) -> float:
    values = encode(variable, cases.rows[variable.name])
    codes = categories_of(variable, cases.rows)
    inside = np.flatnonzero((codes >= int(bins[0])) & (codes <= int(bins[-1])))
    if not inside.size:
        raise DataError(
            f"No row has a value of {variable.name!r} in the group that its missing values joined. "
            "Pass the rows that the tree was grown on."
        )
    inside = inside[np.argsort(values[inside])]
    below = np.cumsum(cases.weights[inside])
    return float(values[inside[np.searchsorted(below, below[-1] * (0.5 - 1e-12))]])


def filled(tree: FirmRecord, frame: pd.DataFrame, values: dict[str, Label]) -> pd.DataFrame:
    """Return a copy of a table with `values` wherever those columns are missing or floating."""
    frame = frame.copy()
    for name in values.keys() & set(frame.columns):
        variable, series = tree.variable(name), frame[name]
        codes = encode(variable, series)
        absent = np.isnan(codes) if variable.kind == "numeric" else codes == MISSING
        value = values[name]
        if variable.is_date:
            moments = pd.to_datetime(np.where(absent, value, codes), unit="s", utc=True).round("us")
            frame[name] = moments.tz_convert(getattr(series.dtype, "tz", None))
        elif variable.kind == "numeric" and series.dtype.kind not in "iuf":
            frame[name] = np.where(absent, value, codes)
        else:
            # The column's own spelling of the level keeps its type.
            alike = series[codes == variable.levels.index(value)] if variable.levels else series[:0]
            value = alike.iloc[0] if len(alike) else value
            if isinstance(series.dtype, pd.CategoricalDtype) and value not in series.cat.categories:
                series = series.cat.add_categories([value])
            frame[name] = series.mask(absent, value)
    return frame
