"""Searches of one generalised linear model under several links, side by side."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fissure.errors import OptionError
from fissure.forward.record import SearchRecord
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.searches.envelopes import shade_outliers
from fissure.views.plots.searches.kinds import draw_link_test, has_kind, words
from fissure.views.plots.searches.row_curves import draw_row_curves, followed_rows
from fissure.views.plots.searches.steps import End, formula_line, label_ends
from fissure.views.plots.style import add_key, styled, subplots


@styled
def links_plot(records: Mapping[str, SearchRecord]) -> Figure:
    """Draw a column for each link, with the residuals above the goodness-of-link test."""
    for name, record in records.items():
        if not has_kind(record, "link"):
            raise OptionError(
                f"The search {name!r} is of {record.source.title}, which has no link to test. "
                "Give searches of generalised linear models."
            )
    first, n_links = next(iter(records.values())), len(records)
    figure, panels = subplots(
        "Residuals and the goodness-of-link test, link by link",
        formula_line(first.source),
        n_panels=2 * n_links,
        n_columns=n_links,
        size=(max(7.5, 2.9 * n_links), 5.2),
    )
    ends: dict[Axes, list[End]] = {}
    rows = panels[:n_links], panels[n_links:]
    for (name, record), above, below in zip(records.items(), *rows, strict=True):
        trace = record.trace
        ends[above] = draw_row_curves(above, record, followed_rows(record), trace.row_curves)
        above.set(title=wrapped(name, 130, most_lines=2), xlabel="")
        shade_outliers(above, trace, label="")
        draw_link_test(below, trace)
    for row, title in zip(rows, (words(first.trace.residual_name), "link test"), strict=True):
        limits = [limit for axes in row for limit in axes.get_ylim()]
        for axes in row:
            axes.set_ylim(min(limits), max(limits))
        row[0].set_ylabel(title)
    for axes, labels in ends.items():
        label_ends(axes, labels, 120, 44)
    add_key(figure)
    return figure
