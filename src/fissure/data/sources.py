"""Where the rows are: in memory, in a temporary file, or on a Dask cluster.

Each holds parts of a table. The grower only ever maps a function over them and adds the results.
"""

import functools
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from fissure.errors import DataError, FissureError
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map

Total = TypeVar("Total")
Add: TypeAlias = Callable[[Total, Total], Total]

_MOST_OPEN_PARTS = 6  # in memory at once, however many cores there are
_FAN_IN = 8  # results that one Dask task adds


class Source(Protocol):
    """The parts of a table, in a fixed order. There is at least one."""

    def map(self, function: Callable[[Any], Any]) -> "Source":
        """Return `function` of each part. This source is of no use afterwards."""

    def reduce(self, function: Callable[[Any], Total], add: Add[Total]) -> Total:
        """Add up `function` of each part, in an order that never varies."""


class Memory:
    """Parts in memory. A whole table is one."""

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def map(self, function: Callable[[Any], Any]) -> Source:
        """See `Source`."""
        parts, self._parts = self._parts, ()
        return Memory(*map(function, parts))

    def reduce(self, function: Callable[[Any], Total], add: Add[Total]) -> Total:
        """See `Source`."""
        return functools.reduce(add, map(function, self._parts))


class Spill:
    """Parts in a temporary file that has no name, so that even a killed process leaves nothing.

    They are read and not mapped, which keeps them out of resident memory. `stack` closes the file.
    """

    def __init__(self, parts: Iterable[Any], stack: ExitStack, n_threads: int) -> None:
        self._stack, self._n_threads = stack, min(n_threads, _MOST_OPEN_PARTS)
        self._lock = threading.Lock()
        self._places: list[tuple[int, list[int]]] = []  # each part's start, and its pieces' sizes
        with _explained():
            self._file = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        for part in parts:
            self._write(part)

    def map(self, function: Callable[[Any], Any]) -> Source:
        """See `Source`."""
        with self._file:
            return Spill(self._each(function), self._stack, self._n_threads)

    def reduce(self, function: Callable[[Any], Total], add: Add[Total]) -> Total:
        """See `Source`."""
        return functools.reduce(add, self._each(function))

    def _each(self, function: Callable[[Any], Total]) -> Iterator[Total]:
        with progress("Passing over the rows", len(self._places)) as advance:
            for first in range(0, len(self._places), self._n_threads):
                places = self._places[first : first + self._n_threads]
                yield from thread_map(lambda at: function(self._read(*at)), places, self._n_threads)
                advance(len(places))

    def _write(self, part: Any) -> None:
        arrays: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(part, protocol=5, buffer_callback=arrays.append)
        pieces = [memoryview(outline), *(array.raw() for array in arrays)]
        with _explained():
            self._places.append((self._file.tell(), [piece.nbytes for piece in pieces]))
            for piece in pieces:
                while piece.nbytes:
                    piece = piece[self._file.write(piece) :]

    def _read(self, start: int, sizes: list[int]) -> Any:
        outline, *arrays = pieces = [np.empty(size, np.uint8).data for size in sizes]
        with self._lock, _explained():
            self._file.seek(start)
            for piece in pieces:
                self._file.readinto(piece)
        return pickle.loads(outline, buffers=arrays)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FissureError(
            f"Cannot keep the encoded rows in the temporary folder {tempfile.tempdir!r}: "
            f"{error.strerror or error}. They take up to 10 bytes a cell. Free some room there, or "
            "set the TMPDIR environment variable to a folder that has it."
        ) from error


class Partitions:
    """Dask's delayed partitions. Only sums leave them, and a lost one is computed again.

    Each part travels with a hash of its rows, so that every pass can check that it met the same.
    """

    def __init__(self, parts: Iterable[Any], hashes: set[int] | None = None) -> None:
        import dask

        hashed = dask.delayed(_with_hash, pure=False)
        self._parts = list(map(hashed, parts) if hashes is None else parts)
        self._hashes = set() if hashes is None else hashes  # of the whole table, in each pass

    def map(self, function: Callable[[Any], Any]) -> Source:
        """See `Source`. A cluster keeps the results; without one, each pass computes them."""
        import dask

        parts = self._each(function)
        return Partitions(dask.persist(*parts) if _has_cluster() else parts, self._hashes)

    def reduce(self, function: Callable[[Any], Total], add: Add[Total]) -> Total:
        """See `Source`."""
        import dask

        totals, add_all = self._each(function), dask.delayed(_add_hashed, pure=False)
        while len(totals) > 1:
            starts = range(0, len(totals), _FAN_IN)
            totals = [add_all(add, totals[start : start + _FAN_IN]) for start in starts]
        row_hash, total = totals[0].compute(optimize_graph=False)
        self._hashes.add(row_hash % 2**64)
        if len(self._hashes) > 1:
            raise DataError(
                "The Dask DataFrame's rows changed between two passes over its partitions, as they "
                "do if it samples at random or its files are being written. Call its persist() "
                "first, or write it to Parquet and read that."
            )
        return total

    def _each(self, function: Callable[[Any], Any]) -> list[Any]:
        import dask

        # As one task of its own, a function that holds large arrays is sent only once.
        shared = dask.delayed(_Sealed(function), pure=False, traverse=False)
        return [dask.delayed(_Sealed.call, pure=False)(shared, part) for part in self._parts]


class _Sealed:
    """A function that Dask takes for plain data."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def call(self, part: tuple[int, Any]) -> tuple[int, Any]:
        return part[0], self._function(part[1])


def _with_hash(frame: pd.DataFrame) -> tuple[int, pd.DataFrame]:
    """The hash is a sum over the rows, since a shuffle may deliver them in any order."""
    try:
        return int(pd.util.hash_pandas_object(frame, index=False).to_numpy().sum()), frame
    except TypeError:  # containers, which encoding refuses by name
        return len(frame), frame


def _add_hashed(add: Add[Total], totals: list[tuple[int, Total]]) -> tuple[int, Total]:
    hashes, values = zip(*totals, strict=True)
    return sum(hashes), functools.reduce(add, values)


def _has_cluster() -> bool:
    if "distributed" not in sys.modules:
        return False
    try:
        sys.modules["distributed"].get_client()
    except ValueError:
        return False
    return True
