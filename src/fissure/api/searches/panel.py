"""The result of several forward searches of one regression."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from fissure.api.result import Result
from fissure.api.searches.inputs import start_rows
from fissure.forward.core.records import Panel, SearchSource
from fissure.runtime.arrays import Ints
from fissure.runtime.options import check_choice, listed_options
from fissure.views.tables.search import by_step
from fissure.views.text import search_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page

Record = TypeVar("Record", bound=Panel)
Key = TypeVar("Key")


class SearchPanel(Result, Generic[Record]):
    """Searches that are read side by side, each known by its column in `curves`."""

    def __init__(self, record: Record) -> None:
        self.record = record

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The statistic of each search, indexed by the subset's size m."""
        return search_panels.panel_curves(self.record)

    @property
    def start(self) -> dict[Any, Ints]:
        """The first subset of each search, as positions in the table passed."""
        positions = self.record.source.positions
        return {curve.label: positions[curve.path.start] for curve in self.record.curves}

    @property
    def entry_order(self) -> dict[Any, Ints]:
        """The rows of each search in the order of their last entry, as positions."""
        positions = self.record.source.positions
        return {curve.label: positions[curve.path.entry_order] for curve in self.record.curves}

    def subset(self, search: Any, m: int) -> Ints:
        """Return the rows of one search's S(m), as positions."""
        paths = {curve.label: curve.path for curve in self.record.curves}
        check_choice("search", search, paths)
        return self.record.source.positions[paths[search].inside(m)]

    def bands(self) -> pd.DataFrame:
        """Return the pointwise 99% limits of the statistic, indexed by m."""
        path = min((curve.path for curve in self.record.curves), key=lambda path: path.first)
        lower, upper = self.record.band(path.steps)
        return by_step(path, {"lower": lower, "upper": upper})

    def summary(self) -> pd.DataFrame:
        """Return the printed table, with a row for each search."""
        return search_panels.panel_table(self.record)

    @listed_options()
    def plot(self, kind: str = "curves") -> Figure:
        """Return the curves with their band."""
        from fissure.views.plots.searches.figures import plot_panel

        return plot_panel(self.record, kind)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.search import panel_page

        return panel_page(self.record, **options)

    def to_dict(self) -> dict[str, Any]:
        """Return the searches as strict JSON values. Rows are given by their labels."""
        return search_panels.panel_dict(self.record)

    def __str__(self) -> str:
        return search_panels.panel_text(self.record)


def starts_by_key(start: Any, keys: Sequence[Key], source: SearchSource) -> dict[Key, Ints | None]:
    """Read the option `start`, which is one subset for all the searches or a dict of them."""
    if not isinstance(start, Mapping):
        return dict.fromkeys(keys, start_rows(start, source))
    for key in start:
        check_choice("A key of start", key, keys)
    return {key: start_rows(start.get(key), source) for key in keys}
