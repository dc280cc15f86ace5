"""Ctrl-C ends the command even inside a kernel, and a full disk gives one message."""

import subprocess
import sys
from pathlib import Path

import pytest

# The kernel never returns, so no signal handler of Python's can run in its thread.
STUCK = """
import os, signal, sys, threading, numba
from fissure.runtime.interrupts import exit_soon_after_interrupt, interruptible

@numba.njit("f8(f8)", nogil=True)
def for_ever(x):
    while x > -2:
        x = x * x / 2
    return x

threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    "call",
    [
        "exit_soon_after_interrupt(130); for_ever(0.5)",
        "try: interruptible(lambda: for_ever(0.5))\nexcept KeyboardInterrupt: sys.exit(130)",
    ],
)
def test_an_interrupt_ends_a_kernel_that_never_returns(call):
    ended = subprocess.run([sys.executable, "-c", STUCK + call], check=False, timeout=60)
    assert ended.returncode == 130


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output_gives_one_message():
    command = [sys.executable, "-m", "fissure", "columns", "data/forbes.csv"]
    with Path("/dev/full").open("wb") as full:
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False, text=True)
    assert (ended.returncode, len(ended.stderr.splitlines())) == (2, 1)
    assert "No space left" in ended.stderr
