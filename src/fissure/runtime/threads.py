"""Run kernels side by side. They release the GIL, so plain threads use every core."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import TypeVar

from fissure.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_NAME = "fissure-worker"


def thread_count(n_threads: int | None) -> int:
    """Resolve the `n_threads` option, where None or -1 means every core that is available."""
    if n_threads is None or n_threads == -1:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if not isinstance(n_threads, Integral) or n_threads < 1:
        raise OptionError(f"n_threads is {n_threads!r}. Give 1 or more, or None for every core.")
    return int(n_threads)


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> list[Result]:
    """Return `function` of each item, in order. An error or Ctrl-C cancels what has not begun.

    For results that do not depend on `n_threads`, the items must not depend on it either.
    A call from inside another runs serially, so nesting cannot deadlock.
    """
    items = list(items)
    nested = threading.current_thread().name.startswith(_THREAD_NAME)
    if n_threads == 1 or len(items) < 2 or nested:
        return [function(item) for item in items]
    return list(_pool(n_threads, os.getpid()).map(function, items))


@functools.cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Keep a pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix=_THREAD_NAME)
