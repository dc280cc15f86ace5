"""Run kernels side by side. They release the GIL, so plain threads use every core."""

import functools
import heapq
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import TypeVar

from fissure.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_NAME = "fissure-worker"
_DOMINANT = 1.2  # a task this many times one thread's share of the work gets all the threads
_budget = ContextVar("n_threads", default=1)


def thread_count(n_threads: int | None) -> int:
    """Resolve the `n_threads` option, where None or -1 means every core that is available."""
    if n_threads is None or n_threads == -1:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if not isinstance(n_threads, Integral) or n_threads < 1:
        raise OptionError(f"n_threads is {n_threads!r}. Give 1 or more, or None for every core.")
    return int(n_threads)


@contextmanager
def thread_budget(n_threads: int) -> Iterator[None]:
    """Set the threads of a map that names no number, as those inside a node model do."""
    token = _budget.set(n_threads)
    try:
        yield
    finally:
        _budget.reset(token)


def thread_imap(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_threads: int | None = None,
    *,
    ahead: int | None = None,
) -> Iterator[Result]:
    """Yield `function` of each item in order, working at most `ahead` items ahead of the reader.

    By default that is one for each thread, and the threads are those of `thread_budget`. An error
    or Ctrl-C cancels what has not begun. A call from inside another runs serially, so nesting
    cannot deadlock. For results that do not depend on the threads, the items must not either.
    """
    items, n_threads = list(items), n_threads or _budget.get()
    if len(items) < 2 or _is_serial(n_threads):
        yield from map(function, items)
        return
    pool, pending = _pool(n_threads, os.getpid()), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or n_threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def thread_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_threads: int | None = None,
    *,
    brief: bool = False,
) -> list[Result]:
    """Return all of `thread_imap` as a list.

    For `brief` items of one size, each thread takes its whole share at once, since handing over an
    item would cost as much as doing it.
    """
    items, n_threads = list(items), n_threads or _budget.get()
    if len(items) < 2 or _is_serial(n_threads):
        return list(map(function, items))
    size = -(-len(items) // n_threads) if brief else 1
    shares = [items[start : start + size] for start in range(0, len(items), size)]
    done = thread_imap(lambda part: list(map(function, part)), shares, n_threads, ahead=len(shares))
    return [result for share in done for result in share]


def run_task_queue(
    function: Callable[[Item, int], Iterable[Item]],
    first: Item,
    size: Callable[[Item], float],
    n_threads: int,
    least_shared: float = 0,
) -> None:
    """Run a task, and those that `function` returns for it in turn, the largest first.

    `function` is told how many threads it may use: all of them for a task that dominates the rest,
    and otherwise one. While the sizes add up to less than `least_shared`, only one thread runs.
    """
    pool, running = _pool(n_threads, os.getpid()), set[Future[Iterable[Item]]]()
    queue, arrival, total = list[tuple[float, int, Item]](), itertools.count(), 0.0

    def push(tasks: Iterable[Item]) -> None:
        nonlocal total
        for task in tasks:
            heapq.heappush(queue, (-size(task), next(arrival), task))
            total += size(task)

    def pop() -> Item:
        nonlocal total
        total += queue[0][0]
        return heapq.heappop(queue)[2]

    push([first])
    while queue or running:
        if not running and (total < least_shared or _is_serial(n_threads)):
            push(function(pop(), 1))
        elif not running and -queue[0][0] * n_threads > _DOMINANT * total:
            push(function(pop(), n_threads))
        else:
            while queue and len(running) < n_threads:
                running.add(pool.submit(function, pop(), 1))
            done, running = wait(running, return_when=FIRST_COMPLETED)
            push(task for future in done for task in future.result())


def _is_serial(n_threads: int) -> bool:
    return n_threads == 1 or threading.current_thread().name.startswith(_THREAD_NAME)


@functools.cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Keep a pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix=_THREAD_NAME)
