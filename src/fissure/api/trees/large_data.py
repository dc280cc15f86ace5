"""Decide whether a call of `model_tree` grows on bins, and do so."""

from dataclasses import replace

import pandas as pd

from fissure.api.inputs import Input
from fissure.assess.growers import TreeCall
from fissure.binned.request import IN_MEMORY, Call, NeedsRowsError, grow_in_memory, unsupported
from fissure.data.jobs import Job
from fissure.data.types import Types
from fissure.errors import OptionError
from fissure.mob.request import Request
from fissure.tree.records import ModelTreeRecord, Training

STREAMED_BYTES = 2**30  # a file larger than this is streamed, if the call allows


def grown_on_bins(
    call: TreeCall, types: Types | None, rows: Input
) -> tuple[ModelTreeRecord, Training | None] | None:
    """Return the tree, or None if it is left to the exact search."""
    request = call.request
    assert isinstance(request, Request)
    others = {name: getattr(call, name) for name in ("honest", "robust", "treatment", "propensity")}
    obstacle = unsupported(request, others)
    if obstacle and (call.binned or rows.must_be_in_parts):
        raise OptionError(
            f"A tree grown on bins, as from a stream or on Dask, cannot take {obstacle}. Change "
            f"that, or {IN_MEMORY}."
        )

    def job(head: pd.DataFrame, n_threads: int) -> Job[ModelTreeRecord]:
        return Call.job(replace(request, n_threads=n_threads), types, head)

    if not obstacle and rows.is_in_parts(STREAMED_BYTES):
        try:
            return rows.run(job), None
        except NeedsRowsError:
            if rows.must_be_in_parts:
                raise
    return grow_in_memory(request, types, rows.frame()) if call.binned else None
