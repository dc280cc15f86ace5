"""What every result offers: text, plain values, a picture and a report."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from fissure.errors import OptionError
from fissure.runtime.files import FilePath, atomic_write
from fissure.runtime.options import listed_options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page


class Result(ABC):
    """The base of every result. It prints as text, and shows as HTML in a notebook."""

    @abstractmethod
    def __str__(self) -> str: ...

    def __repr__(self) -> str:
        return str(self)

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values: NaN is None, and infinity is "inf"."""

    @abstractmethod
    def plot(self) -> Figure:
        """Return the result's main picture."""

    @abstractmethod
    def _page(self, **options: Any) -> Page:
        """Return the content of the report."""

    @listed_options()
    def report(self, path: FilePath) -> None:
        """Write one HTML file that works offline and prints well."""
        self._write_report(path)

    def _write_report(self, path: FilePath, **options: Any) -> None:
        from fissure.views.report.page import render_page

        if str(path).lower().endswith((".xlsx", ".xls", ".csv", ".pdf", ".docx", ".png", ".json")):
            raise OptionError(f"This report is HTML, and {str(path)!r} is not. End it in .html.")
        html = render_page(self._page(**options))
        with atomic_write(path) as stream:
            stream.write(html.encode())

    def _repr_html_(self) -> str:
        from fissure.views.report.notebook import notebook_html

        return notebook_html(str(self), self.plot())
