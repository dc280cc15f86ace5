"""Progress on standard error, for a terminal or a notebook. Anywhere else it stays quiet."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PATIENCE_SECONDS = 1.0
_display = threading.Lock()
_current: list["_LateBar"] = []  # at most one


def announce(message: str) -> None:
    """Tell whoever is watching."""
    if _is_watched():
        print(message, file=sys.stderr, flush=True)


def pulse() -> None:
    """Show the current bar if it is due. For a long step whose work the bar does not count."""
    for bar in tuple(_current):
        bar.advance(0)


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function that counts work done. A bar appears once the work has taken a second.

    Only the outermost of nested calls shows a bar.
    """
    if not _is_watched() or not _display.acquire(blocking=False):
        yield lambda amount: None
        return
    with ExitStack() as stack:
        stack.callback(_display.release)
        _current.append(_LateBar(description, total, stack))
        stack.callback(_current.clear)
        yield _current[0].advance


class _LateBar:
    def __init__(self, description: str, total: float | None, stack: ExitStack) -> None:
        self._description, self._total, self._stack = description, total, stack
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._done = 0.0
        self._show: Callable[[float], None] | None = None
        self._lock = threading.Lock()

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
            if self._show is None and time.monotonic() > self._due:
                self._show = self._open()
            if self._show is not None:
                self._show(self._done)

    def _open(self) -> Callable[[float], None]:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        console = Console(stderr=True, force_jupyter=False, force_terminal=True)
        bar = Progress(console=console, transient=True, redirect_stdout=False)
        self._stack.enter_context(bar)
        task = bar.add_task(escape(self._description), total=self._total, completed=int(self._done))
        return lambda done: bar.update(task, completed=done)


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
