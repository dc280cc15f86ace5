"""The terms that a tree's leaves share, as SQL."""

import numpy as np

from fissure.models.shared_terms import RandomTerm, SharedTerms
from fissure.views.export.sql_columns import comparable, label_list
from fissure.views.export.sql_design import design_sql
from fissure.views.export.sql_dialects import Dialect


def shared_sql(shared: SharedTerms | None, dialect: Dialect) -> list[str]:
    """Return what the terms add to a linear predictor. A new cluster's effects are zero."""
    if shared is None:
        return []
    addends = [_random_sql(term, dialect) for term in shared.random_terms if term.clusters]
    if (terms := shared.global_terms) is not None:
        columns = design_sql(terms.design, dialect)[-len(terms.coefficients) :]
        addends += _products(np.nan_to_num(terms.coefficients).tolist(), columns, dialect)
    return addends


def _random_sql(term: RandomTerm, dialect: Dialect) -> str:
    columns, variables = design_sql(term.design, dialect), term.variables
    values = [comparable(variable, dialect) for variable in variables]
    branches = []
    for labels, effects in zip(term.clusters, term.effects.tolist(), strict=True):
        tests = (
            f"{value} IN ({label_list(variable, [label], dialect)})"
            for value, variable, label in zip(values, variables, labels, strict=True)
        )
        total = " + ".join(_products(effects, columns, dialect))
        branches.append(f"WHEN {' AND '.join(tests)} THEN {total}")
    return f"CASE {' '.join(branches)} ELSE 0 END"


def _products(numbers: list[float], columns: list[str | None], dialect: Dialect) -> list[str]:
    return [
        dialect.double.format(number) if column is None else f"{number} * {column}"
        for number, column in zip(map(dialect.real, numbers), columns, strict=True)
    ]
