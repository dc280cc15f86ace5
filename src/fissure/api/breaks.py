"""Breaks: find when a model's coefficients changed, and watch new rows for the next change."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fissure.api.result import Result
from fissure.api.trees.model_result import ModelTree
from fissure.breaks.finding import breaks_in
from fissure.breaks.monitoring import MonitorRecord, monitored
from fissure.breaks.records import BreaksRecord
from fissure.data.encoding import encode, infer_type
from fissure.data.expression import hide_names, quote
from fissure.data.table import as_frame, declared_types, require_columns
from fissure.data.types import Numeric, Types
from fissure.errors import DataError, FormulaError
from fissure.inference.fluctuation import SHARES
from fissure.inference.weights import WeightType
from fissure.mob.options import ModelTreeOptions
from fissure.mob.request import Request
from fissure.models.catalog import resolve_model
from fissure.runtime.files import FilePath
from fissure.runtime.options import (
    as_list,
    check_choice,
    check_column_names,
    check_number,
    listed_options,
)
from fissure.runtime.threads import thread_count
from fissure.tree.records import Training
from fissure.views.formats import plain
from fissure.views.text import breaks as text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page


@listed_options()
def find_breaks(
    formula: str,
    data: Any,
    *,
    along: str,
    model: Any = "linear",
    types: Types | None = None,
    weights: str | None = None,
    weight_type: WeightType | None = None,
    offset: str | None = None,
    cluster: str | None = None,
    alpha: float = 0.05,
    tests: str | Sequence[str] = tuple(SHARES),
    min_segment_size: int | None = None,
    min_segment_share: float = 0.05,
    max_breaks: int | None = None,
    seed: int = 0,
    n_threads: int | None = None,
) -> Breaks:
    """Find the times at which a model's coefficients change, allowing for serial dependence.

    Args:
        formula: "response ~ regressors", or "response ~ 1" for a level.
        data: A table, or a file's path. Its rows may be in any order.
        along: The column of dates or numbers that orders the rows.
        model: Any model that `model_tree` takes.
        types: The type of any column that should not be inferred, by name.
        weights: A column of frequencies or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        offset: A column or expression, such as "log(exposure)", added to the linear predictor.
        cluster: A column that labels groups of dependent rows, such as the subjects of a panel.
        alpha: The chance of finding a break where there is none.
        tests: Those that share alpha: "sup_lm" suits a step, "cramer_von_mises" a drift, and
            "mosum" a short episode.
        min_segment_size: The fewest cases between two breaks. It overrides the share.
        min_segment_share: The same as a share of all cases, but at least 4 more than coefficients.
        max_breaks: Place no more than this many.
        seed: Decides the simulation of p-values.
        n_threads: By default, every core. The result does not depend on it.
    """
    check_number("alpha", alpha, 1e-300, 0.5)
    check_number("seed", seed, whole=True)
    check_number("min_segment_share", min_segment_share, 0, 0.5)
    check_number("max_breaks", 0 if max_breaks is None else max_breaks, whole=True)
    if min_segment_size is not None:
        check_number("min_segment_size", min_segment_size, 1, whole=True)
    for name in as_list(tests) or [None]:
        check_choice("tests", name, SHARES)
    check_column_names(along=along or 0, weights=weights, cluster=cluster)
    frame, resolved = _with_times(as_frame(data), along), resolve_model(model)
    bare = hide_names(formula)[0] if isinstance(formula, str) else ""
    if bare.count("~") != 1 or bare.count("|") > resolved.takes_precision_part:
        raise FormulaError(f"The formula is {formula!r}. Write it as 'y ~ x', and give along=.")
    request = Request(
        formula=f"{formula} | {quote(along)}",
        model=resolved,
        rules="calibrated",
        options=ModelTreeOptions(
            alpha=alpha, min_child_size=min_segment_size, min_child_share=min_segment_share
        ),
        types={**declared_types(frame, types), along: Numeric()},
        weights=weights,
        weights_are_counts=True,
        weight_type=weight_type,
        offset=offset,
        cluster=cluster,
        shared_columns=(along,),
        seed=int(seed),
        n_threads=thread_count(n_threads),
    )
    return Breaks(*breaks_in(request, frame, formula, as_list(tests), max_breaks))


def _with_times(frame: pd.DataFrame, along: str) -> pd.DataFrame:
    """Return the table with `along` as a column of numbers or dates. It may name the index."""
    if along not in frame.columns and along in frame.index.names:
        frame = frame.reset_index(along)
    require_columns(frame.columns, [along])
    if isinstance(infer_type(frame[along]), Numeric):
        return frame
    try:
        return frame.assign(**{along: pd.to_datetime(frame[along].astype("str"), format="ISO8601")})
    except (TypeError, ValueError):
        raise DataError(
            f"Column {along!r} orders the rows, so it must hold numbers or dates. Write dates as "
            "2024-01-31, or convert the column first."
        ) from None


def _as_given(record: BreaksRecord, times: Any, column: pd.Series | None) -> pd.Series:
    """Return encoded times as the user's own values or, without those, as numbers or dates."""
    variable, times = record.tree.variables[0], np.asarray(times, np.float64)
    if column is not None:
        encoded = encode(variable, column)
        rows = np.flatnonzero(np.isin(encoded, times))
        rows = rows[encoded[rows].argsort()]
        return column.iloc[rows[encoded[rows].searchsorted(times)]].reset_index(drop=True)
    if variable.is_date:
        return pd.Series(np.rint(times * 1e6).astype("datetime64[us]"))
    return pd.Series(times.astype(np.int64) if (times % 1 == 0).all() else times)


def _page_of(
    result: Breaks | Monitoring, sentences: list[str], tables: dict[str, pd.DataFrame], sample: Any
) -> Page:
    from fissure.views.report.page import Page, Picture, Section, Table

    record, shown = result.record, ("alpha", "cluster", "seed")
    sections = [Section(title, [Table.of(table)]) for title, table in tables.items()]
    return Page(
        title=text.breaks_title(record),
        formula=record.formula,
        finding=sentences,
        sections=[Section("Over time", [Picture(result.plot())]), *sections],
        sample=sample,
        options={name: record.tree.options.get(name) for name in shown}
        | {"min_segment_size": record.tree.options.get("min_child_size")},
        privacy="The picture may show the values of individual rows.",
    )


class Breaks(Result):
    """The breaks in a model, and its fit between them. `find_breaks` returns one."""

    def __init__(self, record: BreaksRecord, training: Training | None = None) -> None:
        self.record = record
        self._training = training

    def __getstate__(self) -> dict[str, Any]:
        return {"record": self.record, "_training": None}

    def _times(self, times: Any) -> pd.Series:
        column = self._training and self._training.frame[self.record.tree.variables[0].name]
        return _as_given(self.record, times, column)

    @property
    def breaks(self) -> pd.DataFrame:
        """A row for each break: the last time before it, that time's 95% interval, and its p."""
        return self._breaks(self._times)

    def _breaks(self, written: Callable[[list[float]], Any]) -> pd.DataFrame:
        found, names = self.record.breaks, ("after", "lower", "upper")
        table = pd.DataFrame({n: written([getattr(b, n) for b in found]) for n in names})
        return table.assign(p_adjusted=np.exp([each.log_p_adjusted for each in found]))

    @property
    def tree(self) -> ModelTree:
        """The segments as the leaves of a tree, for its exports and other methods."""
        return ModelTree(self.record.tree)

    @property
    def p(self) -> float:
        """The p-value of no change anywhere, from the tests together."""
        return math.exp(self.record.log_p)

    @property
    def is_drift(self) -> bool:
        """Whether a gradual change fits better than the breaks."""
        return self.record.is_drift

    def tests(self) -> pd.DataFrame:
        """Return each test of the whole series, with the p-value that it would have alone."""
        rows = [(test.name, test.statistic, math.exp(test.log_p)) for test in self.record.tests]
        return pd.DataFrame(rows, columns=["test", "statistic", "p"])

    def segments(self) -> pd.DataFrame:
        """Return each segment's number, first and last time, and size."""
        return self._segments(self._times)

    def _segments(self, written: Callable[[list[float]], Any]) -> pd.DataFrame:
        first, last = (written(list(times)) for times in zip(*self.record.spans, strict=True))
        sizes = [leaf.n for leaf in self.record.tree.leaves]
        numbers = range(1, len(sizes) + 1)
        return pd.DataFrame({"segment": numbers, "first": first, "last": last, "n": sizes})

    def coefficients(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return each segment's estimates. Their intervals take the breaks as known."""
        table = self.tree.coefficients(level=level)
        table["node"] -= bool(self.record.breaks)
        return table.rename(columns={"node": "segment"})

    def predict(self, data: Any, **options: Any) -> Any:
        """Predict each row from its segment, and later rows from the last. See `ModelTree`."""
        return self.tree.predict(self._rows(data), **options)

    def monitor(self, new_rows: Any, *, alpha: float = 0.05) -> Monitoring:
        """Check the last segment's model on later rows.

        Args:
            new_rows: A table or file of every row since the fit. Earlier rows are left out.
            alpha: The chance of ever raising a false alarm, however often this is called.
        """
        check_number("alpha", alpha, 1e-300, 0.5)
        frame = self._rows(new_rows)
        watched = monitored(self.record, frame, alpha)
        times = _as_given(self.record, watched.times, frame[self.record.tree.variables[0].name])
        return Monitoring(self.record, watched, times, alpha)

    def _rows(self, data: Any) -> pd.DataFrame:
        if isinstance(data, str | os.PathLike):
            data = self.tree._table(data)
        return _with_times(as_frame(data), self.record.tree.variables[0].name)

    def save(self, path: FilePath) -> None:
        """Write the breaks as JSON, without any row. `fs.load` reads them back, to `monitor`."""
        from fissure.storage.model_file import save_record, storable

        save_record("breaks", replace(self.record, tree=storable(self.record.tree)), path)

    def _tables(self) -> dict[str, pd.DataFrame]:
        def written(times: list[float]) -> list[str]:
            return [text.time_text(self.record, time) for time in times]

        segments = self._segments(written).merge(self.coefficients()).drop(columns="p")
        tables = {
            "Breaks, with 95% intervals": self._breaks(written),
            "Segments": segments[["first", "last", "term", "n", *segments.columns[5:]]],
            "Tests of the whole series": self.tests(),
        }
        return {title: table for title, table in tables.items() if len(table)}

    def __str__(self) -> str:
        return text.printed(self.record, text.breaks_sentences(self.record), self._tables())

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values."""
        tree = self.record.tree
        tables = {"breaks": self.breaks, "segments": self.segments(), "tests": self.tests()}
        tables["coefficients"] = self.coefficients()
        return plain(
            {"formula": self.record.formula, "along": tree.variables[0].name}
            | {"model": tree.model.title, "p": self.p, "is_drift": self.is_drift}
            | tables
            | {"serial_inflation": self.record.inflation, "sample": tree.sample}
        )

    def plot(self) -> Figure:
        """Return the series with its fitted segments, and the breaks with their intervals."""
        from fissure.views.plots.breaks import breaks_figure

        return breaks_figure(self.record, self._training and self._training.rows)

    def _page(self, **options: Any) -> Page:
        sentences = text.breaks_sentences(self.record)
        return _page_of(self, sentences, self._tables(), self.record.tree.sample)


class Monitoring(Result):
    """New rows checked against the last segment's model. `Breaks.monitor` returns one.

    Attributes:
        path: The `time`, `statistic` and `boundary` after each new time.
        alarm: The first time at which the statistic is above the boundary, or None.
    """

    def __init__(
        self, record: BreaksRecord, watched: MonitorRecord, times: pd.Series, alpha: float
    ) -> None:
        self.record, self._watched, self._alpha = record, watched, alpha
        self._sentences = text.monitor_sentences(record, watched, alpha)
        self.path = pd.DataFrame(
            {"time": times, "statistic": watched.statistics, "boundary": watched.boundary}
        )
        self.alarm = next(iter(times[watched.times == watched.alarm].tolist()), None)

    def __str__(self) -> str:
        return text.printed(self.record, self._sentences, {}, self._watched)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values."""
        return plain(
            {"formula": self.record.formula, "alarm": self.alarm, "alpha": self._alpha}
            | {"path": self.path.to_dict("list"), "sample": self._watched.sample}
        )

    def plot(self) -> Figure:
        """Return the statistic against its boundary."""
        from fissure.views.plots.breaks import monitor_figure

        return monitor_figure(self.record, self._watched, self._sentences[0])

    def _page(self, **options: Any) -> Page:
        return _page_of(self, self._sentences, {}, self._watched.sample)
