"""A forest's treatment effects for single rows, on the link's scale or the response's."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fissure.errors import OptionError
from fissure.forest.centring import Treatment
from fissure.forest.estimates import estimate_table, with_model_ratios
from fissure.forest.records import ForestRecord, Rows, link_effects
from fissure.models.base import NodeModel
from fissure.runtime.arrays import Floats
from fissure.runtime.options import check_choice, check_number

_N_TIMES = 100  # at which a survival curve is read, to find the area under it
_BLOCK = 20_000  # rows whose curves are held at once


class Scale(NamedTuple):
    """What an effect is a difference of."""

    name: str = "link"  # or the mean ("difference"), "survival" or "restricted_mean"
    at: float | None = None  # the time, for the last two

    @classmethod
    def of(cls, model: NodeModel, name: str, at: Any) -> "Scale":
        """Check the options `scale` and `at`."""
        kinds = model.prediction_kinds
        timed = ("survival", "restricted_mean") if "survival" in kinds else ()
        check_choice("scale", name, ("link", *(timed or ["difference"] * ("mean" in kinds))))
        if name in timed:
            check_number("at", at, 1e-300, 1e300)
        elif at is not None:
            raise OptionError("at is a time. It goes with scale='survival' or 'restricted_mean'.")
        return cls(name, at)


def treatment_of(record: ForestRecord) -> Treatment:
    """Return the forest's treatment, which it must have."""
    if record.centring is None:
        raise OptionError("This forest has no treatment. Grow it with treatment= for effects.")
    return record.centring.treatment


def outcomes(record: ForestRecord, rows: Rows, effects: Floats, scale: Scale) -> Floats:
    """Return each row's expected outcome in each arm, given its effects on the link scale.

    A dose has two arms here: half a unit below the row's mean dose, and half a unit above it.
    """
    treatment, data = treatment_of(record), rows.data
    means = treatment.means(rows.propensities)
    X, found = data.X.copy(), []
    X[:, treatment.columns] = 0.0
    level = data.offset + rows.baseline + rows.theta[:, 0, 0]
    for dose in treatment.coding if treatment.arms else [means - 0.5, means + 0.5]:
        given = replace(data, X=X, offset=level + ((dose - means) * effects).sum(axis=1))
        if scale.at is None:
            found.append(record.model.predict(record.fit, given, "mean"))
            continue
        is_area = scale.name == "restricted_mean"
        times = scale.at * ((np.arange(_N_TIMES) + 0.5) / _N_TIMES if is_area else np.ones(1))
        blocks = (given.take(slice(a, a + _BLOCK)) for a in range(0, max(len(X), 1), _BLOCK))
        curves = (record.model.predict(record.fit, each, "survival", times) for each in blocks)
        found.append(np.concatenate([c.mean(axis=1) for c in curves]) * scale.at**is_area)
    return np.column_stack(found)


def row_effects(
    record: ForestRecord, rows: Rows, index: pd.Index, scale: Scale, level: float
) -> pd.DataFrame:
    """Return a line for each row and arm. A difference's interval is the image of the link's."""
    assert record.centring is not None
    treatment, effects = treatment_of(record), link_effects(record, rows)
    errors, tables = np.sqrt(rows.squared_errors[:, 1:, 0]), []
    effects[~record.centring.overlaps(rows.propensities)] = np.nan
    for k in range(effects.shape[1]):
        table = estimate_table(effects[:, k], errors[:, k] + 0 * effects[:, k], np.inf, level)
        if scale.name == "link":
            table = with_model_ratios(table, record.model, record.fit)
        else:
            moved, found = effects.copy(), []
            for name in ("estimate", "lower", "upper"):
                moved[:, k] = table[name]
                by_arm = outcomes(record, rows, moved, scale)
                found.append(by_arm[:, k + 1] - by_arm[:, 0])
            lower, upper = np.sort(found[1:], axis=0)
            error = (upper - lower) / (2 * special.ndtri((1 + level) / 2))
            table = table.assign(estimate=found[0], std_error=error, lower=lower, upper=upper)
        if effects.shape[1] > 1:
            table.insert(0, "arm", treatment.arms[k + 1])
        tables.append(table.set_axis(index))
    return pd.concat(tables)
