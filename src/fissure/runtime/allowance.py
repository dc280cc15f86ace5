"""Lend a caller's idle threads to code that is reached through the node-model protocol."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fissure.runtime.threads import Item, Result, thread_map, thread_stream

_n_threads = ContextVar("n_threads", default=1)


@contextmanager
def lending(n_threads: int) -> Iterator[None]:
    """Let `borrowed_map` use some threads, within the block and on this thread."""
    token = _n_threads.set(n_threads)
    try:
        yield
    finally:
        _n_threads.reset(token)


def borrowed_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Like `thread_map` for brief jobs of one size, on the threads that were lent, or else on one.

    Each thread takes its whole share at once, since handing over a job costs as much as doing it.
    """
    jobs, n_threads = list(items), _n_threads.get()
    size = -(-len(jobs) // n_threads) or 1
    shares = (jobs[start : start + size] for start in range(0, len(jobs), size))
    done = thread_map(lambda share: list(map(function, share)), shares, n_threads)
    return [result for share in done for result in share]


def borrowed_stream(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `thread_stream`, on the threads that were lent, or else on one."""
    return thread_stream(function, items, _n_threads.get())
