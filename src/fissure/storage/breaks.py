"""The parts of a model file that holds a series' breaks. None of them holds a training row."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fissure.breaks import records
from fissure.storage.consistency import check_tree
from fissure.storage.model_file import with_states_read
from fissure.storage.parts import Array, Envelope, Tree, WithArrays
from fissure.storage.values import Finite, LogP, Number, Stored
from fissure.tree.records import ModelTreeRecord

Positive = Annotated[Finite, Field(gt=0)]


class Break(Stored):
    """The last time before a break, with its interval."""

    holds = records.Break
    after: Finite
    lower: Finite
    upper: Finite
    log_p_adjusted: LogP


class BreakTest(Stored):
    """One test of the whole series."""

    holds = records.BreakTest
    name: Literal["sup_lm", "cramer_von_mises", "mosum"]
    statistic: Number
    log_p: LogP


class Baseline(WithArrays):
    """What new rows' scores are compared with."""

    holds = records.Baseline
    transform: Array
    covariance: Array
    df: Positive
    design_whitener: Array
    longest: Positive
    by_time: bool


class Breaks(Stored):
    """The breaks, and the segments as a tree's leaves."""

    holds = records.BreaksRecord
    formula: str
    tree: Tree
    breaks: list[Break]
    spans: list[Annotated[list[Finite], Field(min_length=2, max_length=2)]]
    tests: list[BreakTest]
    log_p: LogP
    inflation: Positive
    is_drift: bool
    baseline: Baseline | None

    def restore(self) -> Any:
        fields = self.restored_fields()
        check_tree(tree := with_states_read(fields.pop("tree")))
        if not isinstance(tree, ModelTreeRecord) or [v.kind for v in tree.variables] != ["numeric"]:
            raise ValueError("its segments are not those of a model along one number")
        record = self.holds(tree=tree, **fields)
        if not len(tree.leaves) == len(record.spans) == len(record.breaks) + 1:
            raise ValueError("its breaks do not match its segments")
        if (own := record.baseline) is not None:
            k, n = len(own.covariance), np.sum(~np.isnan(record.tree.leaves[-1].fit.coefficients))
            p, arrays = (
                len(record.tree.specification.design.names) or 1,
                (own.transform, own.covariance, own.design_whitener),
            )
            shapes = [(n, k), (k, k), (p, own.design_whitener.size // p)]
            if [a.shape for a in arrays if np.isfinite(a).all()] != shapes:
                raise ValueError("its baseline does not match its last segment")
        return record


class BreaksFile(Envelope):
    """A search for breaks saved by fissure."""

    format: Literal["fissure-breaks"]
    breaks: Breaks
