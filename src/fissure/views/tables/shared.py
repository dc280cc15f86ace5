"""The terms that a tree's leaves share, as tables."""

import math
from typing import Any

import numpy as np
import pandas as pd

from fissure.inference.selective import critical_value
from fissure.models.shared_terms import SharedTerms
from fissure.tree.estimates import Estimate, wald_estimate
from fissure.tree.records import ModelTreeRecord, TreeRecord

RESIDUAL = "Residual"


def shared_of(tree: TreeRecord) -> SharedTerms | None:
    """Return a tree's shared terms, if it has any."""
    return tree.specification.shared if isinstance(tree, ModelTreeRecord) else None


def global_table(tree: ModelTreeRecord, level: float = 0.95) -> pd.DataFrame:
    """Return a row for each global coefficient, with its ratio where the model has one."""
    rows = []
    if (shared := shared_of(tree)) and (terms := shared.global_terms):
        columns = zip(terms.names, terms.coefficients, terms.std_errors, terms.df, strict=True)
        rows = [wald_estimate(*column, level) for column in columns]
    table = pd.DataFrame(rows, columns=list(Estimate._fields))
    table = table.astype(dict.fromkeys(Estimate._fields[1:], float))
    if rows and (ratio := tree.model.ratio_name):
        with np.errstate(over="ignore"):
            for suffix, column in (("", "estimate"), ("_lower", "lower"), ("_upper", "upper")):
                table[ratio + suffix] = np.exp(table[column])
    return table


def component_table(shared: SharedTerms) -> pd.DataFrame:
    """Return a row for each random coefficient, and one for a linear model's errors."""
    rows = []
    for term in shared.random_terms:
        names, sds = term.design.names, np.sqrt(term.covariance.diagonal())
        products = np.outer(sds, sds)
        correlations = term.covariance / np.where(products > 0, products, np.nan)
        for at, name in enumerate(names):
            row = _component(f"{term.name}: {name}", term.covariance[at, at], term.n_clusters)
            rows.append(row | {f"correlation_{names[j]}": correlations[at, j] for j in range(at)})
    if shared.residual_variance is not None:
        rows.append(_component(RESIDUAL, shared.residual_variance, None))
    table = pd.DataFrame(rows, columns=None if rows else list(_component("", 0, None)))
    return table.astype({"n_clusters": "Int64"})


def _component(name: str, variance: float, n_clusters: int | None) -> dict[str, Any]:
    return {
        "component": name,
        "variance": variance,
        "sd": math.sqrt(variance),
        "n_clusters": n_clusters,
    }


def effect_table(shared: SharedTerms, level: float = 0.95) -> pd.DataFrame:
    """Return a row for each cluster and random coefficient."""
    tables = []
    for term in shared.random_terms:
        labels = [c[0] if len(c) == 1 else ":".join(map(str, c)) for c in term.clusters]
        estimates, errors = term.effects.ravel(), term.std_errors.ravel()
        columns = {
            "group": term.name,
            "cluster": pd.Series(labels).repeat(len(term.design.names)).reset_index(drop=True),
            "term": term.design.names * len(labels),
            "estimate": estimates,
            "std_error": errors,
            "lower": estimates - critical_value(level) * errors,
            "upper": estimates + critical_value(level) * errors,
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def shared_dict(tree: TreeRecord) -> dict[str, Any]:
    """Return what `to_dict` adds. The clusters' own effects are left to `random_effects()`."""
    if not isinstance(tree, ModelTreeRecord) or (shared := shared_of(tree)) is None:
        return {}
    components = component_table(shared).astype(object)
    return {
        "global_coefficients": global_table(tree).to_dict("records"),
        "variance_components": components.where(components.notna(), None).to_dict("records"),
    }
