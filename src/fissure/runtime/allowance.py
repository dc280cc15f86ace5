"""Lend a caller's idle threads to code that is reached through the node-model protocol."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fissure.runtime.threads import Item, Result, thread_map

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
    """Like `thread_map`, on the threads that were lent, or else on one."""
    return thread_map(function, items, _n_threads.get())
