"""The fan search: which power of the response do the rows agree on?"""

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from fissure.api.searches.arguments import FanArguments, search_function
from fissure.api.searches.inputs import prepare_search
from fissure.api.searches.panel import SearchPanel, starts_by_key
from fissure.data.formula import split_outside_brackets
from fissure.data.powers import FAMILIES, Family, power_expression
from fissure.errors import OptionError
from fissure.forward.searches.fan import FanPanel, search_fan
from fissure.runtime.arrays import Ints
from fissure.runtime.options import as_list, check_choice, check_number
from fissure.views.tables.search import sorted_labels


class FanSearch(SearchPanel[FanPanel]):
    """A curve of score statistics for each power λ. `fan_search` returns one."""

    @property
    def best_lambda(self) -> float:
        """1 unless the score test rejects it, and otherwise the power with the largest BIC."""
        return self.record.best

    @property
    def best_formula(self) -> str:
        """The formula with the response transformed by `best_lambda`."""
        source = self.record.source
        response = power_expression(source.response, self.best_lambda, self.record.family)
        return f"{response} ~ {split_outside_brackets(source.formula, '~')[1]}"

    @property
    def outliers(self) -> Ints:
        """The rows that `best_lambda` sets aside, as increasing positions in the table passed."""
        return self.record.source.positions[self._set_aside]

    @property
    def _set_aside(self) -> Ints:
        return np.sort(next(s.set_aside for s in self.record.curves if s.label == self.best_lambda))

    def to_dict(self) -> dict[str, Any]:
        """Return the searches as strict JSON values. Rows are given by their labels."""
        return {
            **super().to_dict(),
            "family": self.record.family,
            "best_lambda": self.best_lambda,
            "outliers": sorted_labels(self.record.source, self._set_aside),
        }


@search_function(FanArguments)
def fan_search(
    formula: str,
    data: Any,
    *,
    family: Family = "box-cox",
    lambdas: Iterable[float] = (-1, -0.5, 0, 0.5, 1),
    start: Any = None,
    **options: Unpack[FanArguments],
) -> FanSearch:
    """Test powers of the response, each along its own search, and choose one despite outliers.

    A score within ±2.58 accepts its power at 1%. A positive score calls for a larger power.

    Args:
        formula: "response ~ regressors", for a linear regression.
        data: A table, or a file's path.
        family: "box-cox" for a positive response, or "yeo-johnson" for any.
        lambdas: The powers to compare. 1 is no transformation and 0 the logarithm.
        start: The first subset as positions counted from 0, or a dict of them by power.
        **options: Those of `SearchArguments`, and those of `SearchOptions` that apply.
    """
    check_choice("family", family, FAMILIES)
    powers = checked_powers(lambdas)
    inputs = prepare_search(formula, data, options)
    (X, y), source = inputs.regression("A fan search"), inputs.source
    starts = starts_by_key(start, powers, source)
    return FanSearch(search_fan(X, y, source, inputs.setup, family, powers, starts))


def checked_powers(lambdas: Iterable[float]) -> list[float]:
    """Return the distinct powers that the option `lambdas` holds."""
    given = as_list(lambdas)
    for power in given:
        check_number("A value of lambdas", power, -10, 10)
    if not given:
        raise OptionError("lambdas is empty. Give some powers, such as [0, 0.5, 1].")
    return list(dict.fromkeys(float(power) + 0.0 for power in given))
