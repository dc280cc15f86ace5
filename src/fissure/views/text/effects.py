"""Treatment effects and forests in words, and the lines of a journal's forest plot."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from fissure.models.base import NodeModel
from fissure.views.cells import cells
from fissure.views.formats import (
    count,
    counted,
    number,
    paragraph,
    sample_sentences,
    small_p,
    text_table,
)

if TYPE_CHECKING:
    from fissure.forest.records import ForestRecord

_MOST_LISTED = 10


class Subject(NamedTuple):
    """What a picture of effects shows."""

    formula: str
    treatment: str
    title: str  # of the axis
    is_ratio: bool

    @classmethod
    def of(
        cls, formula: str, model: NodeModel, treatment: str, scale: str = "link", at: Any = None
    ) -> Subject:
        """Describe a model's effects on a scale."""
        is_ratio = scale == "link" and model.ratio_name is not None
        return cls(formula, treatment, scale_title(model, scale, at), is_ratio)


class Line(NamedTuple):
    """One line of a forest plot: a heading with its interaction's p-value, or an estimate."""

    label: str
    values: tuple[float, float, float] | None = None  # the estimate and its interval
    counts: Sequence[str] = ()  # by arm
    p: float = math.nan
    is_overall: bool = False


def scale_title(model: NodeModel, scale: str, at: float | None) -> str:
    """Name an effect as a picture shows it."""
    if scale == "link" and not model.is_least_squares:
        return (model.ratio_name or "coefficient").replace("_", " ")
    if at is None:
        return f"difference in {'probability' if model.class_labels else 'means'}"
    what = "survival at" if scale == "survival" else "mean survival up to"
    return f"difference in {what} {number(at)}"


def group_label(label: Any) -> str:
    """Write a level, a range of values, or missing."""
    if not isinstance(label, pd.Interval):
        return "missing" if pd.isna(label) else str(label)
    ends = (label.left, label.right)
    low, high = (str(v.date()) if isinstance(v, pd.Timestamp) else number(v) for v in ends)
    written = {"-inf": f"\N{LESS-THAN OR EQUAL TO} {high}"}.get(low, f"{low} to {high}")
    written = f"> {low}" if high == "inf" else written
    return written if isinstance(ends[0], pd.Timestamp) else written.replace("-", "\N{MINUS SIGN}")


def lines_of(
    table: pd.DataFrame, heading: str | None, labels: Sequence[str], counts: Sequence[Any] | None
) -> list[Line]:
    """Return a table's lines, under a heading if they are subgroups. Arms vary fastest."""
    p = table["p_interaction"].iloc[0] if "p_interaction" in table else math.nan
    lines = [] if heading is None else [Line(heading, p=p)]
    for at, row in enumerate(table.to_dict("records")):
        group = at * len(labels) // len(table)
        label = labels[group] + (f": {row['arm']}" if len(table) > len(labels) else "")
        held = [
            count(n) if events is None else f"{count(events)}/{count(n)}"
            for n, events in (counts[group] if counts else ())
        ]
        values = row["estimate"], row["lower"], row["upper"]
        lines.append(Line(label, values, held, is_overall=heading is None))
    return lines


def heterogeneity_sentence(p: float | None, variable: str | None, treatment: str | None) -> str:
    """Say whether the effect, or any coefficient, differs at all."""
    subject = "the coefficients vary" if treatment is None else f"the effect of {treatment} differs"
    if p is None or math.isnan(p):
        return f"Whether {subject} could not be tested."
    shown = small_p(p)
    shown = f"p {shown[0]} {shown[1:]}" if shown.startswith("<") else f"p = {shown}"
    if p > 0.05:
        return f"There is no clear evidence that {subject} with these variables ({shown})."
    return f"There is evidence that {subject}, most clearly with {variable} ({shown})."


def table_of(lines: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return a table that was kept as plain values."""
    table = pd.DataFrame(list(lines))
    numbers = table.columns.difference(["arm", "term", "variable"])
    return table.astype(dict.fromkeys(numbers, float))


def forest_title(record: ForestRecord) -> str:
    """Name a forest."""
    return f"Forest of {counted(record.options['n_trees'], 'tree')}, {record.model.title}"


def forest_sentences(record: ForestRecord, findings: Mapping[str, Any]) -> list[str]:
    """Return the average effects, and whether anything varies."""
    treatment = record.centring.treatment if record.centring else None
    name, sentences = treatment.name if treatment else None, []
    if treatment is not None:
        ratio = record.model.ratio_name
        columns = (
            [ratio, f"{ratio}_lower", f"{ratio}_upper"] if ratio else ["estimate", "lower", "upper"]
        )
        for at, line in enumerate(table_of(findings["average_effect"])[columns].to_numpy(), 1):
            arms = treatment.arms
            contrast = f"{arms[at]} against {arms[0]}" if arms else "for each unit"
            value, low, high = (number(each, 3) for each in line)
            sentences.append(
                f"The average {scale_title(record.model, 'link', None)} for {name} ({contrast}) is "
                f"{value}, with 95% interval {low} to {high}."
            )
    return [*sentences, heterogeneity_sentence(**findings["heterogeneity"], treatment=name)]


def forest_tables(findings: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    """Return a forest's tables by title."""
    return {
        "Coefficients of the training rows, out of bag": table_of(findings["coefficients"]),
        "Importance": table_of(findings["importance"]).head(_MOST_LISTED),
    }


def forest_text(record: ForestRecord, findings: Mapping[str, Any]) -> str:
    """Return a forest's printed form."""
    parts = [
        f"{forest_title(record)}, on {counted(record.sample.n_used, 'row')}\n{record.formula}",
        paragraph(" ".join(forest_sentences(record, findings))),
        *(f"{t}\n{text_table(*cells(v))}" for t, v in forest_tables(findings).items()),
        paragraph(" ".join(sample_sentences(record.sample))),
    ]
    return "\n\n".join(filter(None, parts))
