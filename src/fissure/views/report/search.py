"""The reports on forward searches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from fissure.forward.core.records import Panel, SearchSource
from fissure.forward.record import SearchRecord
from fissure.forward.searches.clusters import ClusterRecord
from fissure.forward.searches.multivariate_fan import TransformationRecord
from fissure.views.cells import cells
from fissure.views.formats import count, counted, number, plain
from fissure.views.plots.searches.figures import (
    plot_clusters,
    plot_panel,
    plot_search,
    plot_transformation,
)
from fissure.views.plots.searches.groups import plot_groups
from fissure.views.plots.searches.kinds import has_kind
from fissure.views.plots.searches.panels import curve_name
from fissure.views.plots.searches.row_curves import MANY_ROWS, Followed, followed_rows
from fissure.views.report.columns import columns_table
from fissure.views.report.page import Block, Page, Picture, Section, Table
from fissure.views.report.steps import step_slider
from fissure.views.tables.search_groups import Groups, flagged, groups_sentences, groups_table
from fissure.views.text.clusters import cluster_cells, cluster_sentences
from fissure.views.text.search import fits_cells, named_rows, row_sizes, search_sentences
from fissure.views.text.search_panels import panel_cells, panel_sentences, panel_title
from fissure.views.text.transformation import transformation_sentences, transformation_table

_LAST_ROWS, _MOST_MEMBERS = 10, 100
_WITH_ROWS = "This report names individual rows, and shows their values."
_HOW_TO_READ = (
    "The search fits the model to the m rows that agree best, for every m, so that outliers enter "
    "last. Click a curve, a dot or a line of the table to follow one row everywhere; Escape lets "
    "it go. Rows outside the subset at the slider's step are drawn hollow."
)
_CAPTIONS = {
    "overview": (
        "A row that stays far from the rest until it enters is an outlier, even if it looks "
        "ordinary at the last step. In clean data the lower curve stays near its envelope."
    ),
    "scatter": "",
    "qq": "A long tail bends away from the line; outliers leave it after a gap.",
    "coefficients": "A curve that turns as the last rows enter is an estimate that they influence.",
    "t": "The subset holds the rows that fit best, so t is inflated until near the end.",
    "link": "Outside the band, the link function is rejected.",
    "fit": "",
    "cook": "A peak is a step at which the entering rows move the coefficients.",
    "leverage": "",
}
_PANEL_CAPTIONS = {
    "fan": (
        "Each power has a search of its own. One that stays in the band suits the data; one that "
        "leaves it only at the end is rejected by the last few rows alone."
    ),
    "added_variable": (
        "Each term is tested along a search that leaves it out, so the band holds at every step. "
        "A curve that crosses it late owes its verdict to a few rows."
    ),
    "cp": "A model that omits nothing of importance keeps Cp near its number of coefficients.",
}
_SHOWING_ROWS = ("overview", "scatter", "leverage")


def search_page(record: SearchRecord, *, highlight: Iterable[Any] = (), rows: bool = True) -> Page:
    """Return the report on one search. `highlight` holds the labels of rows to pick out."""
    source, trace = record.source, record.trace
    return _page(
        f"Forward search: {source.title}",
        source,
        search_sentences(record),
        search_sections(record, highlight),
        plain(trace.setup.options),
    )


def search_sections(record: SearchRecord, highlight: Iterable[Any] = ()) -> list[Section]:
    """Return the sections on a search. They show individual rows."""
    trace, followed = record.trace, followed_rows(record, highlight)
    labels = record.source.labels[followed.highlighted].tolist()
    kinds = [k for k in _CAPTIONS if k != "leverage" or trace.path.n_rows <= MANY_ROWS]
    first, *others = (
        Picture(plot_search(record, kind, **options), _CAPTIONS[kind])
        for kind in kinds
        for options in [{"highlight": labels} if kind in _SHOWING_ROWS else {}]
        if has_kind(trace, kind)
    )
    if trace.path.n_rows > MANY_ROWS:
        caption = "With so many rows, the envelopes can be told apart only as normal scores."
        others.insert(0, Picture(plot_search(record, "statistic", normal=True), caption))
    slider, table = step_slider(record, followed.rows), _rows_table(record, followed)
    blocks: list[Block] = [_HOW_TO_READ, slider, first, table, *others]
    sections = [Section("The search", blocks)]
    if fits := fits_cells(record):
        title = "The fit" + " with and without the outliers" * bool(len(trace.verdict.outliers))
        sections.insert(0, Section(title, [Table(fits[0], fits[1:])]))
    return sections


def groups_page(groups: Groups, *, rows: bool = True) -> Page:
    """Return the report on the searches of a table's groups."""
    outliers = flagged(groups).drop(columns="position").head(_MOST_MEMBERS)
    outliers.insert(0, "row", list(map(str, outliers.index)), allow_duplicates=True)
    sections = [
        Section("The groups", [Picture(plot_groups(groups)), Table(*cells(groups_table(groups)))])
    ]
    if len(outliers):
        caption = f"The least likely first, up to {_MOST_MEMBERS}."
        sections.append(Section("The outliers", [Table(*cells(outliers), caption)]))
    title = f"Forward search by {', '.join(groups.by)}"
    return _page(title, groups.source, groups_sentences(groups), sections, {"by": list(groups.by)})


def panel_page(panel: Panel) -> Page:
    """Return the report on a fan, added-variable or selection search."""
    picture = Picture(plot_panel(panel), _PANEL_CAPTIONS[panel.kind])
    sections = [
        Section("The searches", [picture, Table(*panel_cells(panel))]),
        Section("The last rows to enter", [_last_rows_table(panel)]),
    ]
    return _page(panel_title(panel), panel.source, panel_sentences(panel), sections, {})


def cluster_page(record: ClusterRecord, *, rows: bool = True) -> Page:
    """Return the report on the searches from random starts."""
    caption = (
        "A search that starts inside a group peaks when the group is used up, and the next row "
        "comes from afar. Searches that meet stay together."
    )
    groups: list[Block] = [Picture(plot_clusters(record, "scatter"))]
    if record.groups:
        header, *rows = cluster_cells(record)
        members = [
            (str(at), named_rows(record.source, group.rows, _MOST_MEMBERS))
            for at, group in enumerate(record.groups, 1)
        ]
        groups = [Table(header, rows), *groups, Table(("Group", "Members"), members, 2)]
    sections = [
        Section("The searches", [Picture(plot_clusters(record), caption)]),
        Section("The groups", groups),
    ]
    options = {"n_starts": len(record.searches.curves), "min_size": record.min_size}
    finding = cluster_sentences(record)
    return _page("Search from random starts", record.source, finding, sections, options)


def transformation_page(record: TransformationRecord) -> Page:
    """Return the report on the powers of multivariate data, and on the search under them."""
    header, rows, _ = cells(transformation_table(record).reset_index())
    blocks: list[Block] = [
        Table(header, rows),
        Picture(
            plot_transformation(record), "A power whose curve stays in the band suits the data."
        ),
        Picture(plot_transformation(record, "estimates")),
    ]
    search = plot_search(record.search)
    sections = [
        Section("The powers", blocks),
        Section("The search under them", [Picture(search, _CAPTIONS["overview"])]),
    ]
    options = {"family": record.family, "lambdas": list(record.lambdas)}
    options |= plain(record.trace.setup.options)
    finding = transformation_sentences(record)
    return _page("Transformation of several variables", record.source, finding, sections, options)


def _last_rows_table(panel: Panel) -> Table:
    rows = [
        (curve_name(curve), ", ".join(map(str, panel.source.labels[last])))
        for curve in panel.curves
        for last in [curve.path.entry_order[::-1][:_LAST_ROWS]]
    ]
    return Table(("Search", "Rows, the last first"), rows, 2)


def _rows_table(record: SearchRecord, followed: Followed) -> Table:
    trace, clean = record.trace, record.trace.clean
    name, sizes = row_sizes(record)
    rows = sorted(followed.rows.tolist(), key=lambda row: -trace.path.entry_steps[row])
    lines = [
        (
            str(record.source.labels[row]),
            "" if clean[row] else "outlier",
            count(trace.path.entry_steps[row]),
            number(sizes[row], 3),
        )
        for row in rows
    ]
    caption = "Every row, the last to enter first."
    if not followed.is_everyone:
        caption = f"The {len(rows)} of {counted(len(clean), 'row')} whose curves are drawn."
    caption += f" The size is the {name} in the fit to the clean rows."
    header = ("Row", "", "Enters at", "Size")
    return Table(header, lines, 2, caption, "unit", rows)


def _page(
    title: str,
    source: SearchSource,
    finding: Sequence[str],
    sections: Sequence[Section],
    options: Mapping[str, Any],
) -> Page:
    return Page(
        title=title,
        formula=source.formula,
        finding=finding,
        sections=sections,
        sample=source.sample,
        data=columns_table(pd.DataFrame(dict(source.columns), copy=False), source.columns),
        options={"rules": source.rules, "seed": source.seed, **options},
        privacy=_WITH_ROWS,
    )
