"""The flags that say what to do with a result, and the writing of it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fissure.cli.flags import OUTPUT, flags
from fissure.errors import OptionError

if TYPE_CHECKING:
    import pandas as pd

    from fissure.api.result import Result


@flags(OUTPUT)
class Output:
    """What to write.

    Attributes:
        json: Print the result as JSON.
        report: Also write a report to this HTML file.
        plot: Also draw the result in this PNG, SVG or PDF file.
        plot_kind: Which picture to draw. The manual's gallery lists them.
    """

    json: bool = False
    report: str | None = None
    plot: str | None = None
    plot_kind: str | None = None

    def check(self, sources: Sequence[str], *more: str | None) -> None:
        """Refuse, before any work is done, files that cannot or must not be written."""
        if self.plot_kind is not None and self.plot is None:
            raise OptionError("--plot-kind needs --plot, with the file to draw in.")
        check_targets(sources, [self.report, self.plot, *more])

    def write(self, result: Result, extras: Mapping[str, Any] = {}, **report_options: Any) -> None:
        """Write the files, then print the result and any further results."""
        if self.plot is not None:
            from fissure.views.plots.style import save_figure

            save_figure(_figure(result, self.plot_kind), self.plot)
        if self.report is not None:
            result.report(self.report, **report_options)
        if self.json:
            print_json(result.to_dict() | {name: _values(extra) for name, extra in extras.items()})
        else:
            print(result, *(_text(name, extra) for name, extra in extras.items()), sep="\n\n")


def check_targets(sources: Sequence[str], targets: Sequence[str | None]) -> None:
    """Raise an `OptionError` if a file to be written is an input, or has no folder."""
    taken = {Path(source).expanduser().resolve() for source in sources}
    for target in filter(None, targets):
        path = Path(target).expanduser().resolve()
        if path in taken:
            raise OptionError(
                f"Writing {target!r} would replace another of this command's files. "
                "Choose a new name."
            )
        if not path.parent.is_dir():
            raise OptionError(f"Cannot write {target!r}: its folder does not exist. Make it first.")
        taken.add(path)


def print_json(values: Mapping[str, Any]) -> None:
    """Print strict JSON."""
    print(json.dumps(values, allow_nan=False))


def _figure(result: Any, kind: str | None) -> Any:
    import inspect

    if kind is not None and "kind" not in inspect.signature(result.plot).parameters:
        raise OptionError("This result has one picture. Leave --plot-kind out.")
    return result.plot() if kind is None else result.plot(kind=kind)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a named index into a column, and drop one that only counts."""
    return table.reset_index(drop=table.index.name is None and table.index.dtype.kind == "i")


def _values(extra: Any) -> Any:
    from fissure.views.formats import plain

    if isinstance(extra, str):
        return extra
    return plain(_flat(extra).to_dict("records")) if hasattr(extra, "columns") else extra.to_dict()


def _text(name: str, extra: Any) -> str:
    from fissure.views.cells import cells
    from fissure.views.formats import text_table

    if not hasattr(extra, "columns"):
        return str(extra)
    return f"{name.replace('_', ' ').capitalize()}\n{text_table(*cells(_flat(extra)))}"
