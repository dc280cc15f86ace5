"""A search with its verdict, as the views see it. The path is computed when first read."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fissure.errors import FitError
from fissure.forward.core.records import SearchSource, Setup
from fissure.forward.core.trace import Trace
from fissure.forward.kinds import choose_search, is_nonlinear
from fissure.forward.rule.outliers import LEVEL, find_outliers, judgement_given
from fissure.forward.rule.records import Judgement
from fissure.forward.verdict.influence import (
    CoefficientChange,
    Influence,
    changes,
    fit_of,
    influential_rows,
)
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.inputs import Specification
from fissure.runtime.arrays import Bools, Ints
from fissure.runtime.blas import one_blas_thread


@dataclass(frozen=True, kw_only=True, eq=False)
class SearchRecord:
    """Some rows and their model, which is None for the variables in `data.X`."""

    source: SearchSource
    model: NodeModel | None
    data: ModelData
    setup: Setup
    specification: Specification | None = None  # how a table became `data`
    spread: str = "auto"  # these three are as in `find_outliers`
    transform: bool = True
    n_tests: int | None = None

    @property
    def is_published(self) -> bool:
        """Whether the outliers are those of the envelopes, and not of the default rule."""
        return not self.setup.options.calibrate

    @cached_property
    @one_blas_thread()
    def judgement(self) -> Judgement:
        """Each row's residual, adjusted p-value and verdict."""
        if self.is_published:
            return judgement_given(self.model, self.data, ~self.trace.clean)
        along = self.specification and self.specification.precision_design
        return find_outliers(
            self.model,
            self.data,
            self.setup,
            level=1 - (self.setup.options.bonferroni or 1 - LEVEL),
            n_tests=self.n_tests,
            spread=self.spread,
            names=self.source.names + (along.names if along else ()),
            transform=self.transform,
        )

    @property
    def searched(self) -> ModelData:
        """The rows under any variance function or powers."""
        if self.is_published:
            return self.data
        return self.judgement.boundary.reference.adapted(self.data)

    @cached_property
    @one_blas_thread()
    def trace(self) -> Trace:
        """The whole search."""
        trace = choose_search(self.model, self.searched, self.source.names, self.setup)()
        return trace if self.is_published else replace(trace, declared=self.judgement.outliers)

    @property
    def clean(self) -> Bools:
        """Whether each row is not an outlier."""
        return self.trace.clean if self.is_published else ~self.judgement.is_outlier

    @property
    def ranked(self) -> Ints:
        """The outliers, the farthest first or, by the published rule, the last to enter first."""
        return self.trace.outliers_in_order if self.is_published else self.judgement.ranked

    @cached_property
    def tail_rows(self) -> Ints:
        """The rows that only the envelopes declare."""
        rows = self.trace.published.outliers
        return rows[self.clean[rows]]

    def estimate(self, keep: Bools) -> Fit:
        """Fit the model to some of the rows, or raise `FitError`. Means are of the given scale."""
        data, start = self.data if self.model is None else self.searched, None
        if self.model is not None and is_nonlinear(self.model):
            start = self.judgement.boundary.reference.predictor.as_start()  # type: ignore[attr-defined]
        return fit_of(self.model, data, keep, self.source.names, start)

    @cached_property
    def fits(self) -> Mapping[str, Fit]:
        """The fits to "all" rows and to the "clean" ones. One that fails is absent."""
        fits, clean = {}, self.clean
        with suppress(FitError):
            fits["all"] = self.estimate(np.ones_like(clean))
        with suppress(FitError):
            fits["clean"] = fits["all"] if clean.all() and fits else self.estimate(clean)
        return fits

    @property
    def changes(self) -> tuple[CoefficientChange, ...]:
        """The conclusions about coefficients that the outliers change."""
        if len(self.fits) < 2:
            return ()
        return changes(self.fits["all"], self.fits["clean"], tested=self.model is not None)

    @cached_property
    @one_blas_thread()
    def influential(self) -> tuple[Influence, ...]:
        """The rows, other than outliers, that each move a coefficient by a standard error."""
        if self.model is None or "clean" not in self.fits:
            return ()
        return influential_rows(self.model, self.searched, self.clean, self.fits["clean"])
