"""The answers of the fan, added-variable and Cp searches."""

import math
from abc import abstractmethod
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fissure.data.powers import power_expression
from fissure.forward.core.records import Panel
from fissure.forward.searches.added_variable import AddedVariablePanel
from fissure.forward.searches.fan import CRITICAL, FanPanel
from fissure.forward.searches.selection import SelectionPanel
from fissure.runtime.arrays import Ints
from fissure.views.formats import count, counted, joined, number, text_table
from fissure.views.text.search_view import View

_HEADERS = {
    "lambda": "λ",
    "score": "score, all rows",
    "n_agreeing": "agrees to m",
    "n_clean": "clean rows",
    "clean_score": "score there",
    "bic": "BIC",
    "t": "t, all rows",
    "significant": "significant at 1%",
    "settled_from": "so from m",
    "t_before": "t before that",
    "n_coefficients": "p",
    "cp": "Cp, all rows",
    "clean_cp": "Cp, clean rows",
}
_CLOSE_BIC = 2.0
_LATE = 0.1  # the share of a search in which a change is put down to its last rows


Searches = TypeVar("Searches", bound=Panel)


class PanelView(View[Searches]):
    """Several searches of one regression."""

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """Return a row for each search, with its label in the first column."""

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """Write out the headings and rows of that table."""
        table = self.table()
        rows = [
            [f"{label:g}" if isinstance(label, float) else label, *map(_cell, values)]
            for label, *values in table.itertuples(index=False)
        ]
        return [_HEADERS.get(name, name) for name in table], rows

    def details(self) -> list[str]:
        return [text_table(*self.cells())]

    def values(self) -> dict[str, Any]:
        searches = self.table().to_dict("records")
        for search, curve in zip(searches, self.record.curves, strict=True):
            search["start"] = self.labels(curve.path.start)
            search["entry_order"] = self.labels(curve.path.entry_order)
            search |= {"m": curve.path.steps, "values": curve.values}
        return {"searches": searches}


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return count(value)
    return f"{value:.2f}" if abs(value) < 1e9 else number(value)


class FanView(PanelView[FanPanel]):
    method = "fan_search"
    title = "Fan search"

    def table(self) -> pd.DataFrame:
        rows = [
            (s.label, s.values[-1], s.n_agreeing, s.n_clean, s.at(s.n_clean), s.bic)
            for s in self.record.curves
        ]
        columns = ["lambda", "score", "n_agreeing", "n_clean", "clean_score", "bic"]
        return pd.DataFrame(rows, columns=columns)

    def outliers(self) -> Ints:
        """Return the rows that the best power sets aside."""
        return np.sort(next(s.set_aside for s in self.record.curves if s.label == self.record.best))

    def values(self) -> dict[str, Any]:
        choice = {"family": self.record.family, "best_lambda": self.record.best}
        return super().values() | choice | {"outliers": self.sorted_labels(self.outliers())}

    def finding(self) -> list[str]:
        panel = self.record
        best = next(curve for curve in panel.curves if curve.label == panel.best)
        response = power_expression(self.source.response, panel.best, panel.family)
        advice = f"leave {response} as it is" if panel.best == 1 else f"model {response}"
        sentences = [f"The best {panel.family.title()} power is λ = {panel.best:g}: {advice}."]
        score, clean_score = best.values[-1], best.at(best.n_clean)
        if len(best.set_aside):
            sentences.append(
                f"It suits {count(best.n_clean)} rows (score {number(clean_score, 3)}), and sets "
                f"aside {self.named(best.set_aside)}."
            )
        if abs(clean_score) > CRITICAL:
            side = "larger" if clean_score > 0 else "smaller"
            sentences.append(
                f"Even this power is rejected at 1% (score {number(clean_score, 3)}): try values "
                f"of λ a little {side}."
            )
        elif not len(best.set_aside):
            sentences.append(
                f"All {count(best.n_clean)} rows agree with it (score {number(score, 3)})."
            )
        elif abs(score) > CRITICAL:
            naive = min(panel.curves, key=lambda curve: abs(curve.values[-1]))
            other = f" and would point to λ = {naive.label:g}" if naive is not best else ""
            sentences.append(f"With them in, the data reject it (score {number(score, 3)}){other}.")
        close = [s for s in panel.curves if s is not best and best.bic - s.bic < _CLOSE_BIC]
        if (leading := max(panel.curves, key=lambda curve: curve.bic)).bic > best.bic:
            sentences.append(f"λ = {leading.label:g} has a larger BIC, but λ = 1 is not rejected.")
        elif close:
            powers = joined([f"{curve.label:g}" for curve in close], "or")
            sentences.append(f"It is a close call with λ = {powers}, whose BIC is within 2.")
        return sentences


class AddedVariableView(PanelView[AddedVariablePanel]):
    method = "added_variable_search"
    title = "Added-variable search"

    def table(self) -> pd.DataFrame:
        panel, rows = self.record, []
        for curve in panel.curves:
            t, settled = curve.values[-1], panel.settled_from(curve)
            significant = bool(abs(t) > panel.band(curve.path.steps[-1:])[1][0])
            before = curve.at(settled - 1) if settled > curve.path.first else math.nan
            rows.append((curve.label, t, significant, settled, before))
        return pd.DataFrame(rows, columns=["term", "t", "significant", "settled_from", "t_before"])

    def finding(self) -> list[str]:
        table, n = self.table(), self.source.sample.n_used
        significant = joined(list(table["term"][table["significant"]])) or "no term"
        sentences = [f"Significant at 1% with all rows: {significant}."]
        for curve, row in zip(self.record.curves, table.itertuples(), strict=True):
            n_late = n - row.settled_from + 1
            if n_late <= max(_LATE * n, 2) and not math.isnan(row.t_before):
                late = self.named(curve.path.entry_order[::-1][:n_late])
                sentences.append(
                    f"For {curve.label} the answer changes with the last to enter, {late}: t goes "
                    f"from {number(row.t_before, 3)} to {number(row.t, 3)}."
                )
        if len(sentences) == 1:
            sentences.append("No term's answer changes in the last tenth of its search.")
        return sentences


class SelectionView(PanelView[SelectionPanel]):
    method = "selection_search"
    title = "Selection search"

    def table(self) -> pd.DataFrame:
        rows = [(s.label, s.n_coefficients, s.clean_cp, s.values[-1]) for s in self.record.curves]
        return pd.DataFrame(rows, columns=["model", "n_coefficients", "clean_cp", "cp"])

    def best_formula(self) -> str:
        return f"{self.source.response} ~ {self.record.best}"

    def values(self) -> dict[str, Any]:
        outliers = self.sorted_labels(self.record.outliers)
        return super().values() | {"best_formula": self.best_formula(), "outliers": outliers}

    def finding(self) -> list[str]:
        panel, screened = self.record, counted(self.record.n_screened, "model")
        among = f"all {screened}" if panel.is_exhaustive else f"{screened} met by dropping terms"
        sentences = [f"Of {among}, {self.best_formula()} has the smallest Cp."]
        if not len(panel.outliers):
            return [*sentences, "The full model has no outliers."]
        same = panel.best_with_outliers == panel.best
        choice = "the same" if same else f"{self.source.response} ~ {panel.best_with_outliers}"
        return [
            *sentences,
            f"That leaves out the full model's {counted(len(panel.outliers), 'outlier')}, "
            f"{self.named(panel.outliers)}. With all rows the choice would be {choice}.",
        ]
