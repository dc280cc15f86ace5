"""Decide whether a call of `model_tree` grows on bins, and do so."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import pandas as pd

from fissure.binned.request import IN_MEMORY, Call, NeedsRowsError, grow_in_memory, unsupported
from fissure.data import reading
from fissure.data.jobs import is_distributed, run_on_file, run_on_partitions
from fissure.data.table import as_frame
from fissure.data.types import Types
from fissure.errors import OptionError
from fissure.mob.request import Request
from fissure.runtime.options import check_choice
from fissure.tree.records import ModelTreeRecord, Training

STREAMED_BYTES = 2**30  # a file larger than this is streamed, if the call allows


def no_grower(frame: pd.DataFrame) -> NoReturn:
    """Stand for the grower of a tree that was grown on bins."""
    raise OptionError(
        "A tree grown on bins cannot be grown again on resamples or after an edit. Validate it on "
        f"rows that it was not grown on, or {IN_MEMORY}."
    )


def binned_tree_or_table(
    request: Request,
    data: Any,
    types: Types | None,
    others: Mapping[str, Any],
    *,
    binned: bool,
    stream: bool | None,
    read_options: Mapping[str, Any] | None,
) -> tuple[ModelTreeRecord, Training | None] | pd.DataFrame:
    """Return the tree if it grows on bins, and otherwise the table for the exact search.

    `others` are the arguments that need the rows and are not in `request`.
    """
    check_choice("binned", binned, (True, False))
    check_choice("stream", stream, (None, True, False))
    if not isinstance(read_options, Mapping | None):
        raise OptionError(f"read_options is {read_options!r}. Give a dict of options by name.")
    is_path, obstacle = isinstance(data, str | os.PathLike), unsupported(request, others)
    if not is_path and (stream or read_options):
        raise OptionError("stream and read_options apply only when the data are a file's path.")
    if obstacle and (binned or stream or is_distributed(data)):
        raise OptionError(
            f"A tree grown on bins, as from a stream or on Dask, cannot take {obstacle}. Change "
            f"that, or {IN_MEMORY}."
        )
    if is_distributed(data):
        return run_on_partitions(
            partial(Call.job, replace(request, n_threads=1), types), data
        ), None
    if is_path:
        options, n_threads = read_options or {}, request.n_threads
        streamed = partial(run_on_file, partial(Call.job, request, types), data, options, n_threads)
        if stream:
            return streamed(), None
        if stream is None and not obstacle and reading.stored_bytes(data) > STREAMED_BYTES:
            with suppress(NeedsRowsError):
                return streamed(), None
        data = reading.read(data, n_threads=n_threads, **options)
    return grow_in_memory(request, types, as_frame(data)) if binned else as_frame(data)
