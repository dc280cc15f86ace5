"""A call's `data`: a table or a file to load, or a file or a Dask DataFrame to read in parts."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd

from fissure.data import reading
from fissure.data.jobs import Job, is_distributed, run_on_file, run_on_partitions
from fissure.data.table import as_frame
from fissure.data.types import Variable
from fissure.errors import OptionError
from fissure.runtime.options import check_choice
from fissure.runtime.threads import thread_count

Result = TypeVar("Result")


@dataclass(frozen=True)
class Input:
    """The arguments of those names, and the `variables` that a file's columns are read as."""

    data: Any
    stream: bool | None = None
    read_options: Mapping[str, Any] | None = None
    n_threads: int | None = None
    variables: Sequence[Variable] = ()

    def __post_init__(self) -> None:
        check_choice("stream", self.stream, (None, True, False))
        if not isinstance(options := self.read_options, Mapping | None):
            raise OptionError(f"read_options is {options!r}. Give a dict of options by name.")
        if (self.stream or options) and not self._is_path:
            raise OptionError("stream and read_options apply only when the data are a file's path.")

    @property
    def _is_path(self) -> bool:
        return isinstance(self.data, str | os.PathLike)

    @property
    def must_be_in_parts(self) -> bool:
        """Whether the call asks for a stream, or gives a Dask DataFrame."""
        return bool(self.stream) or is_distributed(self.data)

    def is_in_parts(self, most_bytes: int) -> bool:
        """Whether it must be, or is a file above some size whose call leaves the choice open."""
        if self._is_path and self.stream is None:
            return reading.stored_bytes(self.data) > most_bytes
        return self.must_be_in_parts

    def frame(self) -> pd.DataFrame:
        """Return the whole table."""
        if not self._is_path:
            return as_frame(self.data)
        options: Any = {"n_threads": self.n_threads, "variables": self.variables}
        return reading.read(self.data, **{**options, **(self.read_options or {})})

    def run(self, planner: Callable[[pd.DataFrame, int], Job[Result]]) -> Result:
        """Run a job on the parts. It is planned from the first rows, and a part's threads."""
        if not self._is_path:
            return run_on_partitions(lambda head: planner(head, 1), self.data)
        options, n_threads = self.read_options or {}, thread_count(self.n_threads)
        return run_on_file(
            lambda head: planner(head, n_threads), self.data, options, n_threads, self.variables
        )
