"""The terms that a tree's leaves share, as tables."""

import math
from typing import Any

import numpy as np
import pandas as pd

from fissure.forest.estimates import with_ratios
from fissure.inference.intervals import Estimate, wald_estimate
from fissure.inference.selective import critical_value
from fissure.models.shared_terms import SharedTerms
from fissure.tree.records import ModelTreeRecord, TreeRecord
from fissure.views.cells import Cells
from fissure.views.formats import count, number, small_p

GLOBAL_TERMS = "Global terms"
_COMPONENT = ["component", "variance", "sd", "n_clusters"]


def global_table(tree: ModelTreeRecord, level: float = 0.95) -> pd.DataFrame:
    """Return a row for each global coefficient, with its ratio where the model has one."""
    rows = []
    if (shared := tree.specification.shared) and (terms := shared.global_terms):
        columns = zip(terms.names, terms.coefficients, terms.std_errors, terms.df, strict=True)
        rows = [wald_estimate(*column, level) for column in columns]
    table = pd.DataFrame(rows, columns=list(Estimate._fields))
    table = table.astype(dict.fromkeys(Estimate._fields[1:], float))
    return with_ratios(table, tree.model.ratio_name) if rows else table


def component_table(shared: SharedTerms) -> pd.DataFrame:
    """Return a row for each random coefficient, and one for a linear model's errors."""
    rows, correlations = list[tuple[Any, ...]](), []
    for term in shared.random_terms:
        names, sds = term.design.names, np.sqrt(term.covariance.diagonal())
        products = np.outer(sds, sds)
        matrix = term.covariance / np.where(products > 0, products, np.nan)
        for at, name in enumerate(names):
            rows.append((f"{term.name}: {name}", term.covariance[at, at], sds[at], term.n_clusters))
            correlations.append({f"correlation_{names[j]}": matrix[at, j] for j in range(at)})
    if (variance := shared.residual_variance) is not None:
        rows.append(("Residual", variance, math.sqrt(variance), None))
    table = pd.DataFrame(rows, columns=_COMPONENT).astype({"n_clusters": "Int64"})
    return table.join(pd.DataFrame(correlations))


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


def shared_cells(tree: TreeRecord, digits: int, *, rows: bool = True) -> list[Cells]:
    """Write out the global coefficients and the variance components, where the tree has them.

    Without `rows`, a coefficient that would give away a single row is withheld.
    """
    if not isinstance(tree, ModelTreeRecord) or (shared := tree.specification.shared) is None:
        return []
    tables = []
    if (terms := shared.global_terms) is not None:
        table = global_table(tree).loc[:, :"p"]
        if not rows and terms.single_row is not None:
            table.loc[terms.single_row, "estimate":] = math.nan
        lines = [
            [term, *(number(value, digits) for value in values), small_p(p)]
            for term, *values, p in table.itertuples(index=False)
        ]
        tables.append(([GLOBAL_TERMS, "estimate", "std. error", "lower", "upper", "p"], lines, 1))
    if shared.random_terms:
        lines = [
            [name, "" if pd.isna(n) else count(n), number(variance, digits), number(sd, digits)]
            + [", ".join(f"{r:.2f}" for r in correlations if r == r)] * bool(correlations)
            for name, variance, sd, n, *correlations in component_table(shared).to_numpy(object)
        ]
        header = ["Random effects", "clusters", "variance", "sd", "correlation"]
        tables.append((header[: len(lines[0])], lines, 1))
    return tables
