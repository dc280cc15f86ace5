"""Keep BLAS to one thread while fissure's own threads run.

Its matrices are too narrow for BLAS to gain from threads, which would spin on the cores between
calls. The limit holds for the whole process, so overlapping calls share it.
"""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_lock, _limit, _holders = threading.Lock(), ExitStack(), list[None]()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS until the last of any overlapping blocks ends. This is also a decorator."""
    with _lock:
        if not _holders:
            controller = _controller("scipy.linalg" in sys.modules)
            _limit.enter_context(controller.limit(limits=1, user_api="blas"))
        _holders.append(None)
    try:
        yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _limit.close()


@functools.cache
def _controller(has_scipy_blas: bool) -> ThreadpoolController:
    """Find the libraries once, and again when SciPy has loaded its own."""
    return ThreadpoolController()
