"""The report on a forest."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from fissure.forest.records import ForestRecord
from fissure.views.cells import cells
from fissure.views.report.page import Page, Picture, Section, Table
from fissure.views.text import effects as text

_PICTURES = {
    "groups": (
        "Effects by subgroup",
        "These variables were chosen for their importance, so their p-values are too small. The "
        "test above allows for the choice.",
    ),
    "rows": ("Row by row", "Each row's estimate comes from the trees that it was not in."),
    "along": ("Along the leading variable", "The other variables vary with it as in the data."),
    "importance": ("What matters", "Correlated variables share their importance."),
}


def forest_page(
    record: ForestRecord, findings: Mapping[str, Any], figures: Mapping[str, Figure]
) -> Page:
    """Return the average effect and the test, the pictures by kind, and the tables."""
    sections = [
        Section(_PICTURES[kind][0], [Picture(figure, _PICTURES[kind][1])])
        for kind, figure in figures.items()
    ]
    tables = text.forest_tables(findings).items()
    return Page(
        title=text.forest_title(record),
        formula=record.formula,
        finding=text.forest_sentences(record, findings),
        sections=sections + [Section(title, [Table(*cells(table))]) for title, table in tables],
        sample=record.sample,
        options=record.options,
        privacy="This report shows no value of an individual row.",
    )
