"""Grow a model tree with the outliers of its leaves set aside."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.data.sample import Sample
from fissure.diagnosis.account import Levels, Problem
from fissure.diagnosis.residuals import require_regression
from fissure.diagnosis.settling import SCALE, SUBGROUPS
from fissure.diagnosis.spread import decide_spread
from fissure.diagnosis.subgroups import decide_subgroups, grower_key, grown
from fissure.diagnosis.tails import settle_with_tails
from fissure.errors import OptionError
from fissure.mob.grower import ModelTreeGrower
from fissure.mob.request import Request
from fissure.runtime.arrays import Bools, Floats
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelTreeRecord, Training, TreeRecord

OUTLIER_LEVEL = 0.01  # the chance that a clean table loses any row


class RobustGrower:
    """A `Grower` that alternates between growing a tree and searching its leaves for outliers."""

    def __init__(self, request: Request, frame: pd.DataFrame) -> None:
        require_regression(request.model, "robust=True")
        if request.weights is not None:
            raise OptionError(
                "robust=True sets single rows aside, so it takes no weights. Repeat the rows "
                "instead."
            )
        self.inner = ModelTreeGrower(request, frame)
        self.table, self.runs_in_threads = self.inner.table, self.inner.runs_in_threads
        self._rows = Training(frame, self.table.used).rows

    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> ModelTreeRecord:
        """Grow a tree on the rows of weight 1, less their outliers."""
        if offset is not None:
            raise OptionError("A robust tree takes no offset but that of its call.")
        return self.tree_and_outliers(weights, seed)[0]

    def refit(self, tree: TreeRecord, weights: Floats) -> ModelTreeRecord:
        """Return the tree with the sizes and estimates of all these rows."""
        return self.inner.refit(tree, weights)

    @one_blas_thread()
    def tree_and_outliers(
        self, weights: Floats | None = None, seed: int | None = None
    ) -> tuple[ModelTreeRecord, Bools]:
        """Return the tree, and which of the rows that it was given are outliers."""
        call, rows = self.inner.call, slice(None) if weights is None else weights.nonzero()[0]
        problem = Problem(
            rows=self._rows.iloc[rows],
            specification=call.specification,
            data=call.data.take(rows),
            variables=tuple(column.variable.name for column in self.table.columns),
            request=call.request if seed is None else replace(call.request, seed=seed),
            levels=Levels(scale=0.0, curves=0.0, outliers=OUTLIER_LEVEL),
        )
        positions = np.arange(len(self.table))[rows]
        problem.growers[grower_key(problem, problem.as_given())] = self.inner, positions
        decisions = [(SCALE, decide_spread), (SUBGROUPS, decide_subgroups)]
        account = settle_with_tails(problem, decisions)[0]
        tree = account.tree or grown(problem, account)
        return replace(tree, options={**tree.options, "robust": True}), account.outliers


def robust_tree(request: Request, frame: pd.DataFrame) -> tuple[ModelTreeRecord, Training]:
    """Grow a robust tree on a whole table."""
    grower = RobustGrower(request, frame)
    return set_aside(
        *grower.tree_and_outliers(), frame, grower.table.used, grower.inner.call.sample
    )


def set_aside(
    tree: ModelTreeRecord, is_outlier: Bools, frame: pd.DataFrame, used: Bools, sample: Sample
) -> tuple[ModelTreeRecord, Training]:
    """Return a tree as one grown on `frame`, with the outliers among its `used` rows left out."""
    outliers = np.flatnonzero(used)[is_outlier]
    kept = used.copy()
    kept[outliers] = False
    sample = replace(
        sample,
        n_used=sample.n_used - len(outliers),
        dropped={**sample.dropped, **({"outlier": len(outliers)} if len(outliers) else {})},
        notes=tuple(dict.fromkeys([*sample.notes, *tree.sample.notes])),
    )
    return replace(tree, sample=sample), Training(frame, kept, outliers)
