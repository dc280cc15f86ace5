"""A finished search of any kind of data, as the outlier rule and the views see it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from fissure.distributions.envelopes import NullDistribution
from fissure.forward.core.records import Check, Flag, Path, Setup, Verdict
from fissure.forward.verdict.signals import first_monitored, judge
from fissure.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace(ABC):
    """A search's path, with the data from which any step's fit and residuals follow.

    Each kind of data has a subclass, which may work out curves when they are first read.
    """

    statistic_name: ClassVar[str]  # the name of `statistic` among the `curves`
    residual_name: ClassVar[str]  # what `residuals` returns, such as "scaled_residual"

    names: tuple[str, ...]  # of the `coefficients`
    setup: Setup
    path: Path
    statistic: Floats  # by step: r(m), the least outlying of the rows outside; NaN if undefined
    flags: Ints  # by step: a `Flag`
    declared: Ints | None = None  # the outliers, if they are not those of the envelopes

    @property
    @abstractmethod
    def null(self) -> NullDistribution:
        """The null distribution of `statistic` in clean data, which gives its envelopes."""

    @property
    @abstractmethod
    def curves(self) -> Mapping[str, Floats]:
        """The monitored quantities that are one number a step."""

    @property
    @abstractmethod
    def coefficients(self) -> Floats:
        """The estimates, as (n_steps, n_names). For multivariate data they are the means."""

    @property
    def t_values(self) -> Floats | None:
        """The t statistics of the `coefficients`, if the model has any."""
        return None

    @abstractmethod
    def residuals(self, m: int) -> Floats:
        """Return every row's residual or distance under the fit to S(m), as forward plots show."""

    def subset_design(self, at: int, inside: Bools) -> Floats:
        """Return the matrix whose hat values are the leverages of the subset at step index `at`."""
        raise NotImplementedError

    def row_values(self, m: int) -> Mapping[str, Floats]:
        """Return all that is known of each row at step `m`. Only a row inside has a leverage."""
        at, inside = self.path.index(m), self.path.inside(m)
        leverage = np.full(self.path.n_rows, np.nan)
        if self.flags[at] not in (Flag.RANK_DEFICIENT, Flag.SEPARATED):
            basis = np.linalg.qr(self.subset_design(at, inside)).Q
            leverage[inside] = np.einsum("ij,ij->i", basis, basis)
        return {self.residual_name: self.residuals(m), "leverage": leverage}

    def last_fitted(self, m: int) -> int:
        """Return the index of step `m` or, if that has no fit, of the last step that had one."""
        fitted = np.flatnonzero(self.flags[: self.path.index(m) + 1] != Flag.RANK_DEFICIENT)
        return int(fitted.max(initial=0))

    def row_curves(self, steps: Ints, rows: Ints) -> Floats:
        """Return what a forward plot draws for some rows at increasing steps, a row a step."""
        return np.array([self.residuals(m)[rows] for m in steps.tolist()])

    def checks(self) -> tuple[Check, ...]:
        """Return the tests of the model's form that outliers can distort."""
        return ()

    @property
    def monitor_from(self) -> int:
        """The first step that the outlier rule looks at."""
        return first_monitored(self.path, len(self.names), self.setup.options)

    def signal_threshold(self) -> float | None:
        """Simulate the normal score that makes a signal, where `null` is too inexact for it."""
        return None

    def with_duplicates(self, outliers: Ints) -> Ints:
        """Return the declared rows, with any other rows that are equal to them."""
        return outliers

    @cached_property
    def published(self) -> Verdict:
        """The verdict of the envelopes, which is worked out when first asked for."""
        options, threshold = self.setup.options, self.signal_threshold()
        verdict = judge(self.path, self.statistic, self.null, options, self.monitor_from, threshold)
        return replace(verdict, outliers=self.with_duplicates(verdict.outliers))

    @property
    def verdict(self) -> Verdict:
        """The signals of the envelopes, with the outliers of the rule in force."""
        verdict, rows = self.published, self.declared
        if rows is None:
            return verdict
        size = max(self.path.n_rows - len(rows), self.path.first)
        outcome = "outliers" if len(rows) else "withdrawn" if verdict.first_signal else "clean"
        return replace(verdict, outcome=outcome, outliers=rows, clean_size=size)  # type: ignore[arg-type]

    @property
    def clean(self) -> Bools:
        """Whether each row is not an outlier."""
        clean = np.ones(self.path.n_rows, dtype=bool)
        clean[self.published.outliers if self.declared is None else self.declared] = False
        return clean

    @property
    def outliers_in_order(self) -> Ints:
        """The outliers, the last to enter first."""
        outliers = self.verdict.outliers
        return outliers[np.argsort(self.path.entry_steps[outliers], kind="stable")[::-1]]

    def envelope(self, level: float, steps: Ints | None = None) -> Floats:
        """Return a pointwise quantile of `statistic` in clean data, at some or all steps."""
        steps = self.path.steps if steps is None else steps
        return self.null.quantiles(level, steps, self.path.n_rows)

    def normal_scores(self) -> Floats:
        """Return `statistic` on the scale where its envelopes are standard normal quantiles."""
        return self.null.scores(self.statistic, self.path.steps, self.path.n_rows)
