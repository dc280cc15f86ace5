"""What the results of all the searches share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Generic

from fissure.api.result import Result
from fissure.views.text.search_view import Record, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page


class SearchResult(Result, Generic[Record]):
    """A search's record, with the view that renders it."""

    _view_type: ClassVar[type[View[Any]]]

    def __init__(self, record: Record) -> None:
        self.record = record
        self._view: Any = self._view_type(record)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values. Rows are given by their labels."""
        return self._view.to_dict()

    def __str__(self) -> str:
        return self._view.text()

    def _plot(self, kind: str, **options: Any) -> Figure:
        from fissure.views.plots.searches.figures import plot_record

        return plot_record(self.record, kind, **options)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.search import page_of

        return page_of(self._view, **options)
