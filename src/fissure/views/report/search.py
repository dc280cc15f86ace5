"""The reports on forward searches."""

from collections.abc import Iterable
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from fissure.forward.core.records import Flag, Panel, SearchSource
from fissure.forward.core.trace import Trace
from fissure.forward.record import SearchRecord
from fissure.runtime.arrays import Ints
from fissure.runtime.options import check_choice
from fissure.views.formats import count, counted, plain
from fissure.views.plots.searches.figures import plot_record
from fissure.views.plots.searches.kinds import has_kind
from fissure.views.plots.searches.panels import curve_name
from fissure.views.plots.searches.row_curves import MANY_ROWS, Followed, followed_rows
from fissure.views.plots.searches.scatter_matrix import drawn_rows
from fissure.views.report.columns import columns_table
from fissure.views.report.page import Block, Page, Picture, Section, Table
from fissure.views.report.rows import rows_table
from fissure.views.report.steps import step_slider
from fissure.views.tables.search import verdicts
from fissure.views.tables.search_groups import GroupsView
from fissure.views.text.clusters import ClusterView
from fissure.views.text.search import SearchView, row_sizes
from fissure.views.text.search_panels import PanelView
from fissure.views.text.search_view import View
from fissure.views.text.transformation import TransformationView

_LAST_ROWS, _MOST_BLAMED = 10, 2000
_PRIVACY = {
    True: "This report names individual rows, and shows their values.",
    False: "This report names individual rows, and leaves their values out.",
}
_HOW_TO_READ = (
    "The search fits the model to the m rows that agree best, for every m, so that outliers enter "
    "last. Choose a curve, a dot or a line of the table to follow one row everywhere, and choose "
    "it again to let it go."
)
_SCALES = {
    "scaled_residual": (
        "Each curve is a row's residual from the fit at step m, divided by the residual s.d. of "
        "all rows. Outliers inflate that s.d., so the tables' residuals can be larger."
    ),
    "distance": (
        "Each curve is a row's Mahalanobis distance from the subset at step m, multiplied by the "
        "subset's spread (the 2v-th root of its covariance's determinant, for v variables) so "
        "that the early steps do not dwarf the rest. The tables' distances are not scaled."
    ),
}
_GAPS = {
    Flag.SEPARATED: "is separated: the regressors predict its responses perfectly",
    Flag.RANK_DEFICIENT: "cannot estimate every coefficient",
    Flag.EXACT_FIT: "is fitted exactly",
}
_FAN_COLUMNS = (
    "The score tests the power, and beyond ±2.58 rejects it at 1%. “Agrees to m” is the last step "
    "before the score rejects it firmly. The clean rows are those of that step, less any outliers, "
    "and “score there” is the score at that size. The BIC weighs the fit against the rows set "
    "aside; larger is better."
)
_CAPTIONS = {
    "overview": (
        "A row that stays far from the rest until it enters is an outlier, even if it looks "
        "ordinary at the last step. In clean data the lower curve stays near its envelope."
    ),
    "scatter": "A solid mark is in the subset at the slider's step, and a hollow one outside it.",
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


@singledispatch
def page_of(view: Any, **options: Any) -> Page:
    """Return the report on any kind of search."""
    raise TypeError(view)


@page_of.register
def _search_page(view: SearchView, *, highlight: Iterable[Any] = (), rows: bool = True) -> Page:
    record, trace = view.record, view.record.trace
    followed = followed_rows(record, highlight)
    labels = record.source.labels[followed.highlighted].tolist()
    is_shown = {"leverage": trace.path.n_rows <= MANY_ROWS, "scatter": rows}
    scale = _SCALES.get("distance" if record.model is None else trace.residual_name, "")
    captions = _CAPTIONS | {"overview": f"{_CAPTIONS['overview']} {scale} {_gaps(trace)}".strip()}
    first, *others = (
        Picture(plot_record(record, kind, **options), caption)
        for kind, caption in captions.items()
        for options in [{"highlight": labels} if kind in _SHOWING_ROWS else {}]
        if is_shown.get(kind, True) and has_kind(record, kind)
    )
    if trace.path.n_rows > MANY_ROWS:
        caption = "With so many rows, the envelopes can be told apart only as normal scores."
        others.insert(0, Picture(plot_record(record, "statistic", normal=True), caption))
    dots = [drawn_rows(picture.figure) for picture in others]
    slider = step_slider(record, np.unique(np.concatenate([followed.rows, *dots])))
    sections = []
    if len(ranked := record.ranked):
        facts = verdicts(record, ranked, blame=len(ranked) <= _MOST_BLAMED)
        order = "last to enter" if record.is_published else "farthest"
        sections.append(_outliers(record.source, ranked, facts, order, rows))
    if fits := view.fits_cells():
        title = "The fit" + " with and without the outliers" * bool(len(ranked))
        sections.append(Section(title, [Table(fits[0], fits[1:])]))
    blocks: list[Block] = [_HOW_TO_READ, slider, first, _followed_table(record, followed, rows)]
    sections.append(Section("The search", blocks + others))
    title = f"{view.title}: {view.source.title}"
    return _page(view, sections, plain(trace.setup.options), rows=rows, title=title)


def _gaps(trace: Trace) -> str:
    """Say why curves are blank at some steps."""
    return " ".join(
        f"At {counted(len(steps), 'step')}, the last m = {count(steps[-1])}, the subset {why}, so "
        "some curves are blank there."
        for flag, why in _GAPS.items()
        if len(steps := trace.path.steps[trace.flags == flag]) > (flag == Flag.EXACT_FIT)
    )


def _outliers(
    source: SearchSource, ranked: Ints, facts: pd.DataFrame, order: str, rows: bool
) -> Section:
    facts = facts.drop(columns="position").rename(columns={"columns": "because_of"})
    caption = f"The {order} first. The p-values allow for the number of rows."
    return Section("The outliers", [rows_table(source, ranked, facts, caption, values=rows)])


@page_of.register
def _groups_page(view: GroupsView, *, rows: bool = True) -> Page:
    sections = []
    if len(outliers := view.flagged()):
        ranked = np.searchsorted(view.source.positions, outliers["position"].to_numpy())
        sections.append(_outliers(view.source, ranked, outliers, "least likely", rows))
    picture = Picture(plot_record(view.record, "groups"))
    sections.append(Section("The groups", [picture, Table.of(view.table())]))
    return _page(view, sections, {"by": list(view.record.by)}, rows=rows)


@page_of.register(PanelView)
def _panel_page(view: PanelView[Panel]) -> Page:
    panel = view.record
    picture = Picture(plot_record(panel, "curves"), _PANEL_CAPTIONS[panel.kind])
    table = Table(*view.cells(), 1, _FAN_COLUMNS * (panel.kind == "fan"), data=view.table())
    last_rows = []
    for curve in panel.curves:
        labels = panel.source.labels[curve.path.entry_order[::-1][:_LAST_ROWS]]
        last_rows.append((curve_name(curve), ", ".join(map(str, labels))))
    sections = [
        Section("The searches", [picture, table]),
        Section(
            "The last rows to enter", [Table(("Search", "Rows, the last first"), last_rows, 2)]
        ),
    ]
    return _page(view, sections, {}, rows=False)


@page_of.register
def _cluster_page(view: ClusterView, *, rows: bool = True) -> Page:
    record = view.record
    caption = (
        "A search that starts inside a group peaks when the group is used up, and the next row "
        "comes from afar. Searches that meet stay together."
    )
    sections = [Section("The searches", [Picture(plot_record(record, "starts"), caption)])]
    groups: list[Block] = [Picture(plot_record(record, "scatter"))] if rows else []
    if record.groups:
        order = np.argsort(np.where(record.labels, record.labels, len(record.X)), kind="stable")
        names = np.array(["none", *(f"group {at + 1}" for at in range(len(record.groups)))])
        facts = pd.DataFrame({"group": names[record.labels[order]]})
        members = rows_table(record.source, order, facts, "Every row, by group.", values=rows)
        groups = [Table(*view.cells()), *groups, members]
    if groups:
        sections.append(Section("The groups", groups))
    return _page(view, sections, view.options(), rows=rows)


@page_of.register
def _transformation_page(view: TransformationView) -> Page:
    record = view.record
    powers: list[Block] = [
        Table.of(view.table().reset_index()),
        Picture(
            plot_record(record, "fans"), "A power whose curve stays in the band suits the data."
        ),
        Picture(plot_record(record, "estimates")),
    ]
    search = Picture(plot_record(record.search, "overview"), _CAPTIONS["overview"])
    sections = [Section("The powers", powers), Section("The search under them", [search])]
    options = {"family": record.family, "lambdas": list(record.lambdas)}
    options |= plain(record.trace.setup.options)
    return _page(view, sections, options, rows=False, title="Transformation of several variables")


def _followed_table(record: SearchRecord, followed: Followed, values: bool) -> Table:
    entry_steps, clean = record.trace.path.entry_steps, record.clean
    name, sizes = row_sizes(record)
    rows = followed.rows[np.argsort(-entry_steps[followed.rows], kind="stable")]
    verdict = np.where(clean[rows], "", "outlier")
    facts = pd.DataFrame({"verdict": verdict, "enters_at": entry_steps[rows], "size": sizes[rows]})
    caption = "Every row, the last to enter first."
    if not followed.is_everyone:
        caption = f"The {len(rows)} of {counted(len(clean), 'row')} whose curves are drawn."
    caption += f" The size is the {name} in the fit to the clean rows. ○ is outside the subset."
    return rows_table(record.source, rows, facts, caption, values=values, linked=True)


def _page(
    view: View[Any],
    sections: list[Section],
    options: dict[str, Any],
    *,
    rows: bool,
    title: str = "",
) -> Page:
    check_choice("rows", rows, (True, False))
    source = view.source
    return Page(
        title=title or view.heading(),
        formula=source.formula,
        finding=view.finding(),
        sections=sections,
        sample=source.sample,
        data=columns_table(source.table, source.table.columns),
        options={"rules": source.rules, "seed": source.seed, **options},
        privacy=_PRIVACY[rows],
    )
