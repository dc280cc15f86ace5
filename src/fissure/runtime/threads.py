"""Run kernels side by side. They release the GIL, so plain threads use every core."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from numbers import Integral
from typing import TypeVar

from fissure.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_NAME = "fissure-worker"
_OUTWEIGHING = 1.2  # times one thread's share of the work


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
    if _is_serial(len(items), n_threads):
        return [function(item) for item in items]
    return list(_pool(n_threads, os.getpid()).map(function, items))


def thread_stream(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """Like `thread_map`, but yield each result while only the next few are being worked out."""
    items = list(items)
    if _is_serial(len(items), n_threads):
        yield from map(function, items)
        return
    pool, pending = _pool(n_threads, os.getpid()), deque[Future[Result]]()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > n_threads:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def thread_drain(
    function: Callable[[Item, int], Iterable[Item]],
    waiting: list[Item],
    size: Callable[[Item], float],
    n_threads: int,
    least_shared: float = 0,
) -> None:
    """Empty a list of jobs, the largest first, where `function` of a job returns further jobs.

    `function` is told how many threads it may use: all of them for a job that outweighs the others,
    and otherwise one. While the sizes add up to less than `least_shared`, only one thread runs.
    """
    pool, running = _pool(n_threads, os.getpid()), set[Future[Iterable[Item]]]()
    while waiting or running:
        waiting.sort(key=size)
        total = sum(map(size, waiting))
        if not running and (total < least_shared or _is_serial(2, n_threads)):
            waiting += function(waiting.pop(), 1)
        elif not running and size(waiting[-1]) * n_threads > _OUTWEIGHING * total:
            waiting += function(waiting.pop(), n_threads)
        else:
            while waiting and len(running) < n_threads:
                running.add(pool.submit(function, waiting.pop(), 1))
            done, running = wait(running, return_when=FIRST_COMPLETED)
            waiting += [job for future in done for job in future.result()]


def _is_serial(n_items: int, n_threads: int) -> bool:
    nested = threading.current_thread().name.startswith(_THREAD_NAME)
    return n_threads == 1 or n_items < 2 or nested


@functools.cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Keep a pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix=_THREAD_NAME)
