"""Answer Ctrl-C soon, though Python cannot notice it while a kernel runs in the main thread."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")

_GRACE_SECONDS = 0.7  # for Python to raise KeyboardInterrupt, and remove its unfinished files
_SHOW_CURSOR = "\x1b[?25h"  # which a progress bar has hidden


def interruptible(function: Callable[[], Result]) -> Result:
    """Run a long kernel in another thread, and wait. After Ctrl-C it finishes there, unheeded."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # the caller raises it
            future.set_exception(error)

    threading.Thread(target=run, name="fissure-kernel", daemon=True).start()
    return future.result()


def exit_soon_after_interrupt(status: int) -> None:
    """Start a thread that ends the process after SIGINT. It can run, as kernels release the GIL."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())

    def watch() -> None:
        while receiver.recv(1)[0] != signal.SIGINT:
            pass
        time.sleep(_GRACE_SECONDS)
        if sys.stderr.isatty():
            print(_SHOW_CURSOR, file=sys.stderr, flush=True)
        os._exit(status)

    threading.Thread(target=watch, name="fissure-interrupts", daemon=True).start()
