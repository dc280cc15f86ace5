"""What trees and forests share in reporting an effect. Nothing here compiles."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fissure.data.design import Design
from fissure.data.expression import quote
from fissure.data.formula import columns_of
from fissure.errors import FormulaError
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.records import ModelTreeRecord


class Heterogeneity(NamedTuple):
    """The test of whether an effect differs at all, which is the test at a tree's root."""

    p: float  # adjusted for the number of variables; NaN if nothing could be tested
    variable: str | None  # the one with the strongest evidence

    @classmethod
    def of(cls, tree: ModelTreeRecord) -> "Heterogeneity":
        """Return the test at the root."""
        found = [(test.log_p_adjusted, name) for name, test in tree.nodes[0].tests.items()]
        log_p, name = min((f for f in found if not math.isnan(f[0])), default=(math.nan, None))
        return cls(math.exp(log_p), name)


def treatment_columns(design: Design, name: str) -> tuple[int, ...]:
    """Return the columns of the design that hold a treatment, which must be a term by itself."""
    terms = [k for k, term in enumerate(design.terms) if name in columns_of([term])]
    alone = len(terms) == 1 and columns_of([design.terms[terms[0]]]) == [name]
    if not alone or len(design.terms[terms[0]]) > 1 or not design.has_intercept:
        raise FormulaError(
            f"The treatment {name!r} must be one term before the |, beside an intercept, as in "
            f"'y ~ {quote(name)} | age + sex'. List what may change its effect after the |."
        )
    return tuple(k for k, term in enumerate(design.term_of_column) if term == terms[0])


def estimate_table(values: Floats, errors: Floats, df: Any, level: float) -> pd.DataFrame:
    """Return estimates with their t intervals and p-values."""
    half = special.stdtrit(df, (1 + level) / 2) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * special.stdtr(df, -np.abs(values / errors))
    bounds = {"lower": values - half, "upper": values + half}
    return pd.DataFrame({"estimate": values, "std_error": errors, **bounds, "p": p})


def with_ratios(table: pd.DataFrame, name: str | None, factor: Any = 1.0) -> pd.DataFrame:
    """Add exp(factor·estimate) and its interval, if the model has a `name` for it."""
    if name is None:
        return table
    with np.errstate(over="ignore"):
        values = np.exp(table[["estimate", "lower", "upper"]].to_numpy().T * factor)
    low, high = np.sort(values[1:], axis=0)
    return table.assign(**{name: values[0], f"{name}_lower": low, f"{name}_upper": high})


def with_model_ratios(table: pd.DataFrame, model: NodeModel, fit: Fit) -> pd.DataFrame:
    """Add the model's ratio, and the hazard ratio if it has that besides, at the fit's scale."""
    table = with_ratios(table, model.ratio_name)
    unit = replace(fit, coefficients=np.append(1.0, fit.coefficients[1:]))
    if (logs := model.hazard_ratios(unit)) is None:
        return table
    return with_ratios(table, "hazard_ratio", logs.coefficients[0])


def arm_counts(model: NodeModel, data: ModelData, arms: Ints, n_arms: int) -> list[Any]:
    """Return each arm's cases and events, with None for the events of a response without any."""
    sizes, events = data.weights if data.weights_are_counts else None, model.events(data)
    totals = np.bincount(arms, sizes, n_arms).tolist()
    if events is None:
        return [(n, None) for n in totals]
    counts = np.bincount(arms, events if sizes is None else events * sizes, n_arms).tolist()
    return list(zip(totals, counts, strict=True))
