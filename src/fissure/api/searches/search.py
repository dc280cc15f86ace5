"""The result of a forward search, for every kind of data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fissure.api.searches.scoring import Flagging
from fissure.errors import OptionError
from fissure.forward.core.records import Flag, Verdict
from fissure.forward.record import SearchRecord
from fissure.forward.scorer import Scorer
from fissure.forward.verdict.reweighting import reweight
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.files import FilePath
from fissure.runtime.options import check_number, listed_options
from fissure.views.formats import DIGITS
from fissure.views.tables.search import by_step, estimates, influence, verdicts
from fissure.views.text.search import SearchView
from fissure.views.text.search_rule import column_powers, spread_ratios

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Search(Flagging[SearchRecord]):
    """A forward search, with its verdict on outliers. `forward_search` returns one.

    The step m is the size of the subset S(m). Arrays of rows hold positions in the table passed,
    counted from 0. Tables and text use the table's own row labels. The verdict is there at once,
    and the path is computed when something first reads it.
    """

    _view_type = SearchView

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
        return influence(self.record)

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
        return verdicts(self.record, self.record.ranked)

    @property
    def _scorer(self) -> Scorer:
        return Scorer.of({(): self.record}, ())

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
        return by_step(self.record.trace.path, self.record.trace.curves)

    def coefficients(self) -> pd.DataFrame:
        """Return the estimates at each step. For multivariate data they are the means."""
        return self._by_name(self.record.trace.coefficients)

    def _by_name(self, values: Floats) -> pd.DataFrame:
        trace = self.record.trace
        return by_step(trace.path, dict(zip(trace.names, values.T, strict=True)))

    def t_values(self) -> pd.DataFrame:
        """Return the coefficients' t statistics at each step.

        Early subsets fit too well, so these are too large until the last steps. For tests that
        hold along a search, see `added_variable_search`.
        """
        if (values := self.record.trace.t_values) is None:
            raise OptionError(f"A search of {self.record.source.title} has no t statistics.")
        return self._by_name(values)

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
        record, trace = self.record, self.record.trace
        step = trace.verdict.clean_size if m is None else m
        columns = {
            "position": record.source.positions,
            "entry_step": trace.path.entry_steps,
            "outlier": ~record.clean,
            "in_subset": trace.path.inside(step),
            **trace.row_values(step),
        }
        if m is None and not record.is_published:  # one row has one residual
            judgement = record.judgement
            name = judgement.boundary.reference.residual_name
            columns |= dict.fromkeys((trace.residual_name, name), judgement.residuals)
            columns["p_adjusted"] = np.exp(judgement.log_p)
            columns["tail"] = np.isin(np.arange(trace.path.n_rows), record.tail_rows)
        return pd.DataFrame(columns, index=record.source.labels)

    def moves(self) -> pd.DataFrame:
        """Return every entry and exit of a row, in order: `m`, `row` (its label) and `move`."""
        path, labels = self.record.trace.path, self.record.source.labels
        columns = {
            "m": np.repeat(path.steps, np.diff(path.ends, prepend=0)),
            "row": labels[np.maximum(path.moves, ~path.moves)].to_flat_index(),
            "move": pd.Categorical.from_codes((path.moves < 0).astype(int), ["enters", "leaves"]),
        }
        return pd.DataFrame(columns)

    def steps(self) -> pd.DataFrame:
        """Return, by m, how many rows entered and left, and what is special about the fit."""
        trace, path = self.record.trace, self.record.trace.path
        n_left = np.diff(np.append(0, np.cumsum(path.moves < 0))[path.ends], prepend=0)
        flags = pd.Categorical.from_codes(trace.flags, [flag.name.lower() for flag in Flag])
        n_entered = np.diff(path.ends, prepend=0) - n_left
        return by_step(path, {"n_entered": n_entered, "n_left": n_left, "flag": flags})

    def envelopes(self, levels: Any = (0.01, 0.5, 0.99, 0.999, 0.9999, 0.99999)) -> pd.DataFrame:
        """Return the monitored statistic by m, with its normal score and its envelopes."""
        levels = np.atleast_1d(levels).tolist()
        for level in levels:
            check_number("A level", level, 1e-12, 1 - 1e-12)
        trace = self.record.trace
        observed = {trace.statistic_name: trace.statistic, "normal_score": trace.normal_scores()}
        return by_step(trace.path, observed | {level: trace.envelope(level) for level in levels})

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return the estimates with all rows and without the outliers, with their intervals.

        The column `fit` is "all" or "clean".
        """
        check_number("level", level, 0.5, 1 - 1e-12)
        if not self.record.fits:
            self.record.estimate(self.record.clean)  # raises the cause
        tables = {name: estimates(fit, level) for name, fit in self.record.fits.items()}
        return pd.concat(tables, names=["fit"]).reset_index("fit").reset_index(drop=True)

    def reweighted(self, level: float = 0.95, *, cut_off: float = 0.99) -> pd.DataFrame:
        """Return a linear regression's final fit, with standard errors that allow for trimming.

        Rows are kept if they are inside the `cut_off` prediction band of the fit to the clean
        rows. `attrs` holds the residual standard deviation `scale` and the number kept, `n`.
        """
        check_number("level", level, 0.5, 1 - 1e-12)
        check_number("cut_off", cut_off, 0.8, 1 - 1e-12)
        if self.record.model is None or not self.record.model.is_least_squares:
            raise OptionError(
                "The reweighted fit is for linear regression, and this is "
                f"{self.record.source.title}. Use summary() for the fit without the outliers."
            )
        final = reweight(self.record, cut_off)
        table = estimates(final.fit, level)
        table.attrs = {"scale": final.scale, "n": int(np.count_nonzero(final.kept))}
        return table

    def covariance(self) -> pd.DataFrame:
        """Return the covariance matrix of multivariate data without their outliers."""
        if self.record.model is not None:
            raise OptionError(
                f"covariance() is for multivariate data, and this is {self.record.source.title}. "
                "Use summary() for the standard errors of the coefficients."
            )
        matrix = np.atleast_2d(np.cov(self.record.data.X[self.record.clean].T))
        return pd.DataFrame(
            matrix, index=self.record.source.names, columns=self.record.source.names
        )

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
        return self._plot(kind, highlight=highlight, terms=terms, columns=columns, normal=normal)

    @listed_options()
    def report(self, path: FilePath, *, highlight: Iterable[Any] = (), rows: bool = True) -> None:
        """Write one HTML file that works offline. `highlight` lists the labels of rows to mark.

        With `rows=False` it names rows, and leaves their values out.
        """
        self._write_report(path, highlight=highlight, rows=rows)

    def to_text(self, *, digits: int = DIGITS) -> str:
        """Return the printed form, with numbers to `digits` significant digits."""
        check_number("digits", digits, 1, 17, whole=True)
        return SearchView(self.record, digits).text()
