"""The powers chosen for multivariate data."""

from typing import Any

import numpy as np
import pandas as pd

from fissure.data.powers import power_expression
from fissure.distributions.tails import log_chi2_tail
from fissure.forward.searches.multivariate_fan import TransformationRecord, standard_errors
from fissure.runtime.arrays import Floats
from fissure.views.formats import count, number, p_value, text_table
from fissure.views.text.search import SearchView
from fissure.views.text.search_view import View

_LOG_LEVEL = np.log(0.01)


class TransformationView(View[TransformationRecord]):
    method = "multivariate_fan_search"
    title = "Transformation"

    def best_formula(self) -> str:
        """Return the formula with each variable under its power."""
        terms = zip(self.record.expressions, self.record.best, strict=True)
        return "~ " + " + ".join(power_expression(*term, self.record.family) for term in terms)

    def _log_p(self, powers: Floats, rows: str = "clean") -> float:
        return float(log_chi2_tail(self.record.tests(powers)[rows], len(powers)))

    def finding(self) -> list[str]:
        best, outliers = self.record.best, SearchView(self.record.search).headline()
        rows = "the clean rows" if len(self.record.outliers) else "the rows"
        sentences = ["No power improves on the data.", outliers]
        if (best != 1).any():
            p = p_value(self._log_p(np.ones(len(best))))
            against = f"Against no transformation, {rows} give p = {p}."
            sentences = [f"Transform to {self.best_formula()}.", outliers, against]
        if (clean := self._log_p(best)) < _LOG_LEVEL:
            sentences.append(
                f"But {rows} reject the powers chosen (p = {p_value(clean)}): add powers near the "
                "estimates to lambdas."
            )
        elif (full := self._log_p(best, "all")) < _LOG_LEVEL:
            sentences.append(
                f"Only the outliers reject the powers chosen (p = {p_value(clean)} without them, "
                f"{p_value(full)} with them)."
            )
        return sentences

    def table(self) -> pd.DataFrame:
        """Return a row for each variable."""
        columns = {
            "power": self.record.best,
            "estimate": self.record.clean_fit.powers,
            "std_error": standard_errors(self.record.clean_fit),
            "estimate_with_outliers": self.record.full_fit.powers,
        }
        return pd.DataFrame(columns, index=pd.Index(self.source.names, name="variable"))

    def details(self) -> list[str]:
        n_rows, n_outliers = len(self.record.Y), len(self.record.outliers)
        titles = ["power", f"estimate from {count(n_rows - n_outliers)} rows", "s.e."]
        titles += [f"from all {count(n_rows)}"] if n_outliers else []
        rows = [
            (str(name), *(number(value, 3) for value in values[: len(titles)]))
            for name, *values in self.table().itertuples()
        ]
        return [text_table(["", *titles], rows)]

    def values(self) -> dict[str, Any]:
        return {
            "family": self.record.family,
            "best_formula": self.best_formula(),
            "variables": self.table().reset_index(),
            "outliers": self.sorted_labels(self.record.outliers),
        }
