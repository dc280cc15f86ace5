"""What a report holds, and how that becomes one HTML file. All text is plain, never markup."""

from __future__ import annotations

import base64
import functools
import hashlib
import itertools
import json
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, TypeAlias

import jinja2
import pandas as pd
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from fissure import __version__
from fissure.data.sample import Sample
from fissure.views.cells import cells
from fissure.views.formats import count, counted, plain, sample_sentences
from fissure.views.plots.lettering import RIGHT_TO_LEFT, printable
from fissure.views.plots.style import styled
from fissure.views.report.svg import inline_svg, narrow_svg

_SCRIPTS = ("table.js", "tree.js", "search.js")
MOST_ROWS_WRITTEN = 500  # of a long table; the script shows the others when they are sought
_MOST_ROWS_UNROUNDED = 10_000  # a longer table keeps five digits, to make room for all its rows
_MOST_PACKED = 1_200_000  # bytes for one table's data


@dataclass(frozen=True, slots=True)
class Table:
    """Cells that are already written out. The first `n_left` columns are text, the rest numbers.

    The page sorts it by any column, searches it, and saves it as CSV. `data` is what is saved:
    the unrounded values, in the order of `rows`. If it is longer than `rows`, it has the same
    columns, and the page finds and sorts its further rows too.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_left: int = 1
    caption: str = ""
    link: str | None = None  # "node" or "unit": what a click on a row selects in the pictures
    keys: Sequence[int] = ()  # with `link`: each row's node id, or its unit's position
    data: pd.DataFrame | None = None

    @classmethod
    def of(
        cls,
        data: pd.DataFrame,
        caption: str = "",
        link: str | None = None,
        keys: Iterable[int] = (),
    ) -> Table:
        """Return the table of a data frame of any length. Its index is left out."""
        return cls(*cells(data.head(MOST_ROWS_WRITTEN)), caption, link, list(map(int, keys)), data)


@dataclass(frozen=True, slots=True)
class Picture:
    """A figure, and how to read it."""

    figure: Figure
    caption: str = ""


@dataclass(frozen=True, slots=True)
class Verbatim:
    """Text whose lines and spaces matter, such as a printed result."""

    text: str


@dataclass(frozen=True, slots=True)
class TreeView:
    """A tree that pans, zooms and folds, with what a click on each node shows."""

    figure: Figure
    layout: Mapping[str, Any]  # plain values, from which the page lays out a folded tree
    details: Mapping[int, Section]


@dataclass(frozen=True, slots=True)
class StepSlider:
    """A slider that moves through the steps of a search, in every picture of the page."""

    steps: Sequence[int]
    descriptions: Sequence[str]  # of each step
    first_shown: int  # a position in `steps`
    switches: Mapping[int, Sequence[int]]  # by unit: the steps where it joins or leaves the subset


Block: TypeAlias = str | Table | Picture | Verbatim | TreeView | StepSlider  # str: a paragraph


@dataclass(frozen=True, slots=True)
class Section:
    """A heading, and what comes under it."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    """A report. It opens with the finding, and closes with the data, options and version."""

    title: str
    formula: str
    finding: Sequence[str]  # paragraphs in plain words; the first is the headline
    sections: Sequence[Section]
    sample: Sample
    data: Table | None = None  # a summary of the columns, as `columns_table` makes
    options: Mapping[str, Any] = field(default_factory=dict)
    privacy: str = ""  # a sentence on whether the file holds individual rows


@styled
def render_page(page: Page) -> str:
    """Return the report as an HTML document that needs no other file and may ask for none."""
    script = "\n".join(map(_asset, _SCRIPTS))
    numbers = itertools.count(1)
    sample = page.sample
    html = _template().render(
        page=page,
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        svg=lambda figure: Markup(inline_svg(figure, f"f{next(numbers)}")),
        narrow_svg=lambda figure: Markup(narrow_svg(figure, f"f{next(numbers)}")),
        rows_used=f"Used {count(sample.n_used)} of {counted(sample.n_rows, 'row')}.",
        left_out=["None was left out."] * (not sample.dropped) + sample_sentences(sample),
        version=__version__,
    )
    return printable(html)


def _packed(table: Table) -> tuple[str, int]:
    """Return a table's data as deflated JSON in base 64, and how many of its rows that holds."""
    assert table.data is not None
    n_rows = min(len(table.data), _MOST_PACKED // 4)
    digits = 17 if n_rows <= _MOST_ROWS_UNROUNDED else 5
    columns = [  # whole numbers go as text, since JavaScript rounds long ones
        [float(f"{v:.{digits}g}") if math.isfinite(v) else plain(v) for v in values.astype(float)]
        if values.dtype.kind == "f"
        else values.astype(str).where(values.notna(), "").tolist()
        for _, values in table.data.head(n_rows).items()
    ]
    names, keys = list(map(str, table.data.columns)), list(map(int, table.keys))
    while True:
        content = [names, [column[:n_rows] for column in columns], keys[:n_rows]]
        packed = base64.b64encode(zlib.compress(json.dumps(content).encode())).decode()
        if len(packed) <= _MOST_PACKED or n_rows <= len(table.rows):
            return packed, n_rows
        n_rows = max(int(0.95 * n_rows * _MOST_PACKED / len(packed)), len(table.rows))


def _text(text: object, most: int = 3000) -> Markup:
    """Escape text, and isolate its Arabic or Hebrew words, which would reorder a rule's parts."""
    text = str(text)
    if len(text) > most:
        text = f"{text[: most * 3 // 4]} … {text[-most // 4 :]}"
    safe = escape(text)
    return safe if text.isascii() else Markup(RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", str(safe)))


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters |= {"text": _text, "packed": _packed, "count": count}
    return environment.from_string(_asset("page.html"))
