"""The parts of a model file that holds a series' breaks. None of them holds a training row."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fissure.breaks import records
from fissure.storage.consistency import check_tree
from fissure.storage.model_file import with_states_read
from fissure.storage.parts import Envelope
from fissure.storage.values import Finite, LogP, Stored, holding
from fissure.tree.records import ModelTreeRecord

Positive = Annotated[Finite, Field(gt=0)]


@holding(records.Break)
class Break(Stored):
    """The last time before a break, with its interval."""

    after: Finite
    lower: Finite
    upper: Finite
    log_p_adjusted: LogP


@holding(records.BreakTest)
class BreakTest(Stored):
    """One test of the whole series."""

    name: Literal["sup_lm", "cramer_von_mises", "mosum"]
    log_p: LogP


@holding(records.Baseline)
class Baseline(Stored):
    """What new rows' scores are compared with."""

    df: Positive
    longest: Positive


@holding(records.BreaksRecord)
class Breaks(Stored):
    """The breaks, and the segments as a tree's leaves."""

    spans: list[Annotated[list[Finite], Field(min_length=2, max_length=2)]]
    log_p: LogP
    inflation: Positive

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
            p = len(record.tree.specification.design.names) or 1
            arrays = (own.transform, own.covariance, own.design_whitener)
            shapes = [(n, k), (k, k), (p, own.design_whitener.size // p)]
            if [a.shape for a in arrays if np.isfinite(a).all()] != shapes:
                raise ValueError("its baseline does not match its last segment")
        return record


class BreaksFile(Envelope):
    """A search for breaks saved by fissure."""

    format: Literal["fissure-breaks"]
    breaks: Breaks
