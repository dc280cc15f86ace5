"""The searched data, pair by pair, with the outliers marked."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path

from fissure.data.expression import display_name
from fissure.errors import OptionError
from fissure.forward.core.records import SearchSource
from fissure.forward.multivariate.boxplot import bivariate_boxplot
from fissure.forward.record import SearchRecord
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.options import as_list, check_choice
from fissure.views.formats import count
from fissure.views.plots.frames import (
    Frame,
    numeric_scale,
)
from fissure.views.plots.searches.kinds import a_few, named_terms, subtitle
from fissure.views.plots.searches.row_curves import followed_rows
from fissure.views.plots.sheet import Box, KeyEntry, Label, Sheet
from fissure.views.plots.style import BAND, BLUE, GRID, MARGIN, MUTED, RED, SKY
from fissure.views.plots.trees.regressor import spread_sample

_MOST_COLUMNS = 6
_MOST_DOTS = 7500  # in all the panels together
_FEWEST_DOTS = 60  # of a group, in each panel
_ROWS_IN_A_BOXPLOT = 2000
_WIDTH, _GAP, _LARGEST_CELL = 540.0, 6.0, 300.0


@dataclass(frozen=True, slots=True)
class Dots:
    """Rows that are drawn alike. A report can select them one by one if they are `followed`."""

    rows: Ints
    name: str
    colour: str
    marker: str = "o"
    size: float = 2.8
    followed: bool = False


def scatter(
    record: SearchRecord, *, columns: Sequence[str] | None = None, highlight: Iterable[Any] = ()
) -> Figure:
    """Draw multivariate data with their bivariate boxplots, or a response by each regressor."""
    followed, clean = followed_rows(record, highlight), record.trace.clean
    is_plain = np.ones(len(clean), dtype=bool)
    is_plain[followed.rows] = False
    groups, plain = [], "rows" if clean.all() else "other rows"
    for members, look in ((clean, (plain, MUTED)), (~clean, ("outliers", RED, "D", 3.6))):
        own = np.setdiff1d(followed.rows[members[followed.rows]], followed.highlighted)
        rest = Dots(np.flatnonzero(members & is_plain), *look)
        groups += [rest, replace(rest, rows=own, followed=True)]
    groups.append(Dots(followed.highlighted, "highlighted", BLUE, "s", 4.6, followed=True))
    return scatter_matrix(
        "The data", subtitle(record), record.source, columns, groups, leading=named_terms(record)
    )


def drawn_rows(figure: Figure) -> Ints:
    """Return the rows that have a dot in a figure, other than the followed ones."""
    gids = {line.get_gid() or "" for line in figure.findobj(Line2D)}
    rows = [row for gid in gids if gid.startswith("rows-") for row in gid.split("-")[1:]]
    return np.array(rows, dtype=np.intp)


def _chosen(
    source: SearchSource, names: Sequence[str] | None, leading: Sequence[str]
) -> tuple[dict[str, Floats], str]:
    """Return the columns asked for, or a few, and any response; and what is left out."""
    table, note = dict(source.columns), ""
    response = dict([table.popitem()]) if source.response else {}
    if names is None:
        names, note = a_few(list(table), list(map(display_name, leading)), _MOST_COLUMNS, "columns")
    else:
        names = as_list(names)
        if not 1 <= len(names) <= 2 * _MOST_COLUMNS:
            raise OptionError(f"columns has {len(names)} names. Give 1 to {2 * _MOST_COLUMNS}.")
    for name in names:
        check_choice("A column", name, table)
    return {name: table[name] for name in names} | response, note


def _sampled(groups: Sequence[Dots], n_panels: int) -> tuple[list[Dots], str]:
    """Thin the groups that are not followed, and say so. A small one keeps enough to be seen."""
    room = _MOST_DOTS // max(n_panels, 3)
    share = min(room / max(sum(len(group.rows) for group in groups), 1), 1.0)
    kept = []
    for group in groups:
        if size := len(group.rows):
            most = size if group.followed else max(math.ceil(share * size), _FEWEST_DOTS)
            kept.append(replace(group, rows=group.rows[spread_sample(size, most)]))
    n_kept, n_all = (sum(len(group.rows) for group in some) for some in (kept, groups))
    return kept, f"Of {count(n_all)} rows, {count(n_kept)} are drawn." * (n_kept < n_all)


def scatter_matrix(
    title: str,
    under: str,
    source: SearchSource,
    asked_for: Sequence[str] | None,
    groups: Sequence[Dots],
    *,
    boxplots: bool = True,
    leading: Sequence[str] = (),
) -> Figure:
    """Draw each pair of columns once or, if there is a response, that against each other one."""
    table, left_out = _chosen(source, asked_for, leading)
    last_is_response = bool(source.response)
    names, columns = list(table), list(table.values())
    if len(names) == 1:
        names, columns = ["row", *names], [np.arange(1.0, len(columns[0]) + 1), *columns]
        last_is_response = True
    last = len(names) - 1
    boxplots &= not last_is_response
    if last_is_response:
        n_across = 2 if last == 4 else min(last, 3)
        cells = {divmod(at, n_across): (at, last) for at in range(last)}
    else:
        n_across = last
        cells = {(y - 1, x): (x, y) for x, y in itertools.combinations(range(last + 1), 2)}
    groups, thinned = _sampled(groups, len(cells))
    drawn = np.concatenate([group.rows for group in groups])
    n_ticks = 6 if n_across < 3 else 4
    scales = [numeric_scale([values[drawn]], n_ticks=n_ticks) for values in columns]
    cell = max((_WIDTH - 70) / n_across - _GAP, 72.0)
    height = min(cell, _LARGEST_CELL if boxplots else 220.0)
    titles = [Label.of(name, min(cell, height), colour=MUTED, most_lines=4) for name in names]
    gutter = max(scales[y].label_width for _, y in cells.values())
    left = MARGIN + max(titles[y].height for _, y in cells.values()) + 3 + gutter
    under_row = scales[0].height(cell) + max(titles[x].height for x, _ in cells.values()) + 4
    across = cell + 2 * _GAP + 2
    down = height + (under_row + _GAP if last_is_response else 2 * _GAP)

    key = {g.name: KeyEntry(g.name, g.colour, "dot", g.marker) for g in groups}
    contours = [KeyEntry("inner half", BAND), KeyEntry("99% contour", SKY, "line")] * boxplots
    sheet = Sheet(
        left + n_across * across - _GAP + MARGIN, title, under, [*key.values(), *contours]
    )
    sheet.paragraph(f"{left_out} {thinned}".strip())
    top = sheet.top + 8
    for (row, place), (x, y) in cells.items():
        box = Box(left + place * across, top + row * down, cell, height)
        frame = Frame(sheet, box, scales[x], scales[y])
        sheet.box(box, edge=GRID)
        if boxplots:
            _draw_boxplot(frame, columns[x], columns[y])
        for group in groups:
            _draw_dots(frame, group, columns[x], columns[y], 1 + 0.3 * (n_across < 3))
        if place == 0:
            scales[y].draw_beside(sheet, box)
            sheet.write_upwards(titles[y], left - gutter - titles[y].height - 3, box.middle)
        if last_is_response or y == last:
            bottom = scales[x].draw_under(sheet, box)
            sheet.write(titles[x], box.centre, bottom + 1, "center")
    sheet.top = top + max(row for row, _ in cells) * down + height + under_row
    return sheet.finish()


def _draw_boxplot(frame: Frame, x: Floats, y: Floats) -> None:
    some = spread_sample(len(x), _ROWS_IN_A_BOXPLOT)
    if boxplot := bivariate_boxplot(np.column_stack([x[some], y[some]])):
        inner, outer = (np.vstack([c[::8], c[:1]]) for c in (boxplot.inner, boxplot.outer()))
        frame.sheet.path(Path(np.column_stack(frame.place(*inner.T))), BAND)
        frame.curve(outer[:, 0], outer[:, 1], SKY, width=0.9)


def _draw_dots(frame: Frame, dots: Dots, x: Floats, y: Floats, scale: float) -> None:
    gid = "-".join(["units" if dots.followed else "rows", *map(str, dots.rows)])
    look = {"marker": dots.marker, "alpha": 0.55 if dots.colour == MUTED else 0.9, "gid": gid}
    frame.dots(x[dots.rows], y[dots.rows], dots.colour, scale * dots.size, **look)
