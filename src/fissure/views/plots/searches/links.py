"""Searches of one generalised linear model under several links, side by side."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fissure.forward.record import SearchRecord
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.searches.envelopes import shade_outliers
from fissure.views.plots.searches.kinds import draw_link_test, words
from fissure.views.plots.searches.row_curves import draw_row_curves, followed_rows
from fissure.views.plots.searches.steps import End, label_ends
from fissure.views.plots.style import Key, add_key, subplots


def links_plot(records: Mapping[str, SearchRecord]) -> Figure:
    """Draw a column for each link, with the residuals above the goodness-of-link test."""
    first, n_links = next(iter(records.values())), len(records)
    figure, panels = subplots(
        "Residuals and the goodness-of-link test, link by link",
        wrapped(first.source.formula, 900, most_lines=1),
        n_panels=2 * n_links,
        n_columns=n_links,
        size=(max(7.5, 2.9 * n_links), 5.2),
    )
    key: Key = []
    ends: dict[Axes, list[End]] = {}
    rows = panels[:n_links], panels[n_links:]
    for (name, record), above, below in zip(records.items(), *rows, strict=True):
        trace = record.trace
        entries, ends[above] = draw_row_curves(
            above, record, followed_rows(record), trace.row_curves
        )
        above.set(title=wrapped(name, 130, most_lines=2), xlabel="")
        shade_outliers(above, trace)
        key += entries + draw_link_test(below, trace)
    for row, title in zip(rows, (words(first.trace.residual_name), "link test"), strict=True):
        limits = [limit for axes in row for limit in axes.get_ylim()]
        for axes in row:
            axes.set_ylim(min(limits), max(limits))
        row[0].set_ylabel(title)
    for axes, labels in ends.items():
        label_ends(axes, labels, 120, 44)
    add_key(figure, key)
    return figure
