"""The result of a forward search, for every kind of data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fissure.api.searches.scoring import Flagging
from fissure.forward.core.records import Verdict
from fissure.forward.record import SearchRecord
from fissure.forward.scorer import Scorer, ScorerPart
from fissure.models.inputs import Specification
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.files import FilePath
from fissure.runtime.options import check_number, listed_options
from fissure.views.formats import DIGITS
from fissure.views.tables import search as search_tables
from fissure.views.text.search import search_text
from fissure.views.text.search_rule import column_powers, spread_ratios

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page


class Search(Flagging):
    """A forward search, with its verdict on outliers. `forward_search` returns one.

    The step m is the size of the subset S(m). Arrays of rows hold positions in the table passed,
    counted from 0. Tables and text use the table's own row labels. The verdict is there at once,
    and the path is computed when something first reads it.
    """

    def __init__(self, record: SearchRecord, specification: Specification) -> None:
        self.record, self._specification = record, specification

    @property
    def outliers(self) -> Ints:
        """The rows declared outlying, in increasing order."""
        return self.record.source.positions[~self.record.clean]

    @property
    def outlier_labels(self) -> pd.Index:
        """The labels of the `outliers`, the farthest first."""
        return self.record.source.labels[self.record.ranked]

    @property
    def tail_rows(self) -> Ints:
        """The other rows that the published rule would declare, in increasing order."""
        return self.record.source.positions[self.record.tail_rows]

    @property
    def influential(self) -> Ints:
        """The rows of `influence`, in increasing order."""
        return np.sort(self.influence()["position"].to_numpy())

    def influence(self) -> pd.DataFrame:
        """Return the rows that are no outliers, yet each move a slope by a standard error.

        The columns are the `term` that moves most, its `estimate`, that `without` the row, and the
        `shift` in standard errors. A row that alone decides a term has NaN and infinity.
        """
        return search_tables.influence(self.record)

    @property
    def spread(self) -> dict[str, float]:
        """What the errors' spread changes along, each with the factor by which it grows.

        That is the standard deviation at the variable's 95% point over that at its 5% point.
        """
        return spread_ratios(self.record)

    @property
    def powers(self) -> dict[str, str]:
        """The skewed columns of multivariate data, each with its transformation in words."""
        return column_powers(self.record)

    def _flagged(self) -> pd.DataFrame:
        return search_tables.verdicts(self.record, self.record.ranked)

    @property
    def _scorer(self) -> Scorer:
        record = self.record
        part = ScorerPart(specification=self._specification, boundary=record.judgement.boundary)
        return Scorer(formula=record.source.formula, title=record.source.title, tables=(part,))

    @property
    def verdict(self) -> Verdict:
        """The signals of the envelopes, with the outliers and the number of clean rows."""
        return self.record.trace.verdict

    @property
    def entry_order(self) -> Ints:
        """Every row searched, in the order of its last entry into the subset."""
        return self.record.source.positions[self.record.trace.path.entry_order]

    @property
    def start(self) -> Ints:
        """The first subset. Passing it as `start` replays the search."""
        return self.record.source.positions[self.record.trace.path.start]

    @property
    def seed(self) -> int:
        """The seed of the robust start."""
        return self.record.source.seed

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The monitored quantities, indexed by m. NaN marks a step at which one is undefined."""
        return search_tables.by_step(self.record.trace.path, self.record.trace.curves)

    def coefficients(self) -> pd.DataFrame:
        """Return the estimates at each step. For multivariate data they are the means."""
        return search_tables.by_name(self.record.trace, self.record.trace.coefficients)

    def t_values(self) -> pd.DataFrame:
        """Return the coefficients' t statistics at each step.

        Early subsets fit too well, so these are too large until the last steps. For tests that
        hold along a search, see `added_variable_search`.
        """
        return search_tables.t_table(self.record)

    def subset(self, m: int) -> Ints:
        """Return the rows of S(m), in increasing order."""
        return self.record.source.positions[self.record.trace.path.inside(m)]

    def residuals(self, m: int) -> Floats:
        """Return every row's residual or distance under the fit to S(m); NaN if it was left out.

        A linear or nonlinear regression's are divided by the s of the last step. A GLM's are
        deviance residuals, and multivariate data have Mahalanobis distances.
        """
        source = self.record.source
        values = np.full(max(source.sample.n_rows, source.positions[-1] + 1), np.nan)
        values[source.positions] = self.record.trace.residuals(m)
        return values

    def units(self, m: int | None = None) -> pd.DataFrame:
        """Return each row's step of entry, its verdict, and its residual or distance at step `m`.

        Without `m`, the residual is that of the verdict, with its `p_adjusted`, and the other
        columns are those of the last step before the outliers enter.
        """
        return search_tables.units(self.record, m)

    def moves(self) -> pd.DataFrame:
        """Return every entry and exit of a row, in order: `m`, `row` (its label) and `move`."""
        return search_tables.moves(self.record)

    def steps(self) -> pd.DataFrame:
        """Return, by m, how many rows entered and left, and what is special about the fit."""
        return search_tables.steps(self.record.trace)

    def envelopes(self, levels: Any = (0.01, 0.5, 0.99, 0.999, 0.9999, 0.99999)) -> pd.DataFrame:
        """Return the monitored statistic by m, with its normal score and its envelopes."""
        levels = np.atleast_1d(levels).tolist()
        for level in levels:
            check_number("A level", level, 1e-12, 1 - 1e-12)
        return search_tables.envelopes(self.record.trace, levels)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return the estimates with all rows and without the outliers, with their intervals.

        The column `fit` is "all" or "clean".
        """
        check_number("level", level, 0.5, 1 - 1e-12)
        return search_tables.summary(self.record, level)

    def reweighted(self, level: float = 0.95, *, cut_off: float = 0.99) -> pd.DataFrame:
        """Return a linear regression's final fit, with standard errors that allow for trimming.

        Rows are kept if they are inside the `cut_off` prediction band of the fit to the clean
        rows. `attrs` holds the residual standard deviation `scale` and the number kept, `n`.
        """
        check_number("level", level, 0.5, 1 - 1e-12)
        check_number("cut_off", cut_off, 0.8, 1 - 1e-12)
        return search_tables.reweighted(self.record, level, cut_off)

    def covariance(self) -> pd.DataFrame:
        """Return the covariance matrix of multivariate data without their outliers."""
        return search_tables.covariance(self.record)

    @listed_options()
    def plot(
        self,
        kind: str = "overview",
        *,
        highlight: Iterable[Any] | None = None,
        terms: Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        normal: bool | None = None,
    ) -> Figure:
        """Return a picture of the search. The manual's gallery says which kind takes what."""
        from fissure.views.plots.searches.figures import plot_search

        return plot_search(
            self.record, kind, highlight=highlight, terms=terms, columns=columns, normal=normal
        )

    @listed_options()
    def report(self, path: FilePath, *, highlight: Iterable[Any] = (), rows: bool = True) -> None:
        """Write one HTML file that works offline. `highlight` lists the labels of rows to mark.

        With `rows=False` it names rows, and leaves their values out.
        """
        self._write_report(path, highlight=highlight, rows=rows)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.search import search_page

        return search_page(self.record, **options)

    def to_dict(self) -> dict[str, Any]:
        """Return the search as strict JSON values. Rows are given by their labels."""
        return search_tables.search_dict(self.record)

    def to_text(self, *, digits: int = DIGITS) -> str:
        """Return the printed form, with numbers to `digits` significant digits."""
        check_number("digits", digits, 1, 17, whole=True)
        return search_text(self.record, digits)

    def __str__(self) -> str:
        return self.to_text()
