"""Added-variable t tests along the search (Atkinson and Riani 2002).

A search that leaves a column out orders the rows without looking at that column's effect, so the
column's t statistic keeps its t distribution at every step.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
from scipy import special

from fissure.errors import FormulaError
from fissure.forward.core.checks import check_regression
from fissure.forward.core.factor import has_intercept, new_factor
from fissure.forward.core.records import MonitoredCurve, Panel, SearchSource, Setup
from fissure.forward.linear.replay import added_column_along
from fissure.forward.linear.search import search_linear
from fissure.forward.searches.panels import search_each
from fissure.runtime.arrays import Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class AddedVariablePanel(Panel):
    """A search for each column of the design but the intercept."""

    kind: ClassVar[Literal["added_variable"]] = "added_variable"
    statistic_name: ClassVar[str] = "added-variable t"

    def band(self, steps: Ints) -> tuple[Floats, Floats]:
        upper = special.stdtrit(steps - len(self.source.names), 0.995)
        return -upper, upper

    def settled_from(self, curve: MonitoredCurve) -> int:
        """Return the step from which a t statistic stays on the side of the band where it ends."""
        steps = curve.path.steps
        sides = np.sign(curve.values) * (np.abs(curve.values) > self.band(steps)[1])
        others = np.flatnonzero(sides[:-1] != sides[-1])
        return int(steps[others[-1] + 1 if len(others) else 0])


def tested_columns(X: Floats) -> range:
    """Return the columns that get a search."""
    return range(has_intercept(X), X.shape[1])


def search_added_variables(
    X: Floats, y: Floats, source: SearchSource, setup: Setup, starts: Mapping[str, Ints | None]
) -> AddedVariablePanel:
    """Search without each column in turn, from any start that `starts` has for its name."""
    names, p = source.names, X.shape[1]
    check_regression(X, y, names)
    if not tested_columns(X):
        raise FormulaError("The formula has only an intercept, so there is no variable to test.")

    def search(column: int) -> MonitoredCurve:
        others = [j for j in range(p) if j != column]
        own = replace(setup, start=starts.get(names[column]))
        trace = search_linear(X.take(others, 1), y, [names[j] for j in others], own, checked=True)
        length, along, across = added_column_along(
            trace.path, new_factor(X.take([*others, column], 1), y)
        )
        df = trace.path.steps - p
        with np.errstate(all="ignore"):
            s = across / np.sqrt(df)
            s[s <= trace.tolerance] = 0.0
            along[(s == 0) & (np.abs(along) <= trace.tolerance * np.sqrt(df))] = 0.0
            t = np.where((length > 0) & (df > 0), along / s, np.nan)
        return MonitoredCurve(label=names[column], path=trace.path, values=t)

    curves = search_each(search, tested_columns(X), len(y), setup.n_threads)
    return AddedVariablePanel(source=source, curves=tuple(curves))
