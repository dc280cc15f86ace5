"""Run one job on the parts of a file or of a Dask DataFrame."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import pandas as pd

from fissure.data import reading
from fissure.data.reading.files import local_files
from fissure.data.sources import Partitions, Source, Spill
from fissure.data.table import as_frame
from fissure.data.types import Variable
from fissure.runtime.progress import progress

Result = TypeVar("Result")
PLANNING_ROWS = 10_001  # of a Dask DataFrame, which show the columns' types


class Job(NamedTuple, Generic[Result]):
    """The columns to read, what to keep of each part, and what to do with all that is kept."""

    columns: list[str]
    pack: Callable[[pd.DataFrame], Any]
    run: Callable[[Source], Result]


Planner: TypeAlias = Callable[[pd.DataFrame], Job[Result]]  # given the first rows


def is_distributed(data: Any) -> bool:
    """Whether some data are a Dask DataFrame."""
    return hasattr(data, "to_delayed") and hasattr(data, "columns")


def run_on_file(
    planner: Planner[Result],
    path: str | os.PathLike[str],
    read_options: Mapping[str, Any],
    n_threads: int,
    variables: Iterable[Variable] = (),
) -> Result:
    """Run a job on a file or folder, with memory that does not depend on its rows."""
    late = list(variables)  # and then the columns whose first batch misled
    with local_files(path) as files:  # a pipe becomes a file, whose start can be read twice
        place = path if reading.stored_bytes(path) else files[0]
        batches = partial(reading.read_batches, place, n_threads=n_threads, **read_options)
        while True:
            try:
                with closing(batches(variables=late)) as frames, warnings.catch_warnings():
                    warnings.simplefilter("ignore", reading.ReadWarning)  # they come again below
                    job = planner(next(frames))
                frames = batches(columns=job.columns, variables=late)
                with closing(frames), ExitStack() as stack:
                    return job.run(Spill(_packed(job, frames), stack, n_threads))
            except reading.LateTypeError as error:
                if error.variable is None or error.variable in late:
                    raise
                late.append(error.variable)


def run_on_partitions(planner: Planner[Result], table: Any) -> Result:
    """Run a job on a Dask DataFrame."""
    heads: list[pd.DataFrame] = []
    for partition in table.to_delayed():
        if (wanted := PLANNING_ROWS - sum(map(len, heads))) > 0:
            heads.append(partition.head(wanted).compute())
    head = as_frame(pd.concat([head for head in heads if len(head)] or heads[:1]))
    job, own_names = planner(head), dict(zip(head.columns, table.columns, strict=True))
    partitions = table[[own_names[name] for name in job.columns]].to_delayed()
    return job.run(Partitions(partitions).map(lambda part: job.pack(as_frame(part))))


def _packed(job: Job[Result], frames: Iterator[pd.DataFrame]) -> Iterator[Any]:
    with progress("Reading the rows") as advance:
        for frame in frames:
            yield job.pack(frame)
            advance(len(frame))
