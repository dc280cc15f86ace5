"""Progress shows to someone who is watching, and to nobody else."""

import io
import sys

import pytest

from fissure.runtime import progress as module
from fissure.runtime.progress import announce, progress

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def watch(monkeypatch):
    """Return a function that replaces standard error, and makes all work count as long."""

    def replace_stream(kind, patience=-1.0):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(module, "_PATIENCE_SECONDS", patience)
        monkeypatch.setattr(sys, "stderr", kind())
        return sys.stderr

    return replace_stream


def work(description="Growing the tree"):
    with progress(description, 4) as count:
        count(1)
        count(2)


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_long_work_shows_a_bar_on_standard_error_alone(watch, capsys, kind):
    stream = watch(kind)
    work()
    assert "Growing the tree" in stream.getvalue()
    assert "75%" in stream.getvalue()
    assert sys.stderr is stream
    assert not capsys.readouterr().out


def test_a_file_or_a_pipe_gets_nothing(watch):
    stream = watch(io.StringIO)
    work()
    announce("Compiling")
    assert not stream.getvalue()


def test_short_work_shows_nothing(watch):
    stream = watch(Terminal, patience=3600)
    work()
    assert not stream.getvalue()


def test_only_the_outermost_work_has_a_bar(watch):
    stream = watch(Terminal)
    with progress("Outer", 1) as count:
        work("Inner")
        count(1)
    assert "Outer" in stream.getvalue()
    assert "Inner" not in stream.getvalue()


def test_a_description_is_not_read_as_markup(watch):
    stream = watch(Terminal)
    work("Reading [/a] [bold].csv")
    assert "[/a] [bold].csv" in stream.getvalue()


def test_an_interrupt_gives_the_cursor_back_and_later_work_has_a_bar(watch):
    def interrupted():
        with progress("First", 2) as count:
            count(1)
            raise KeyboardInterrupt

    stream = watch(Terminal)
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert stream.getvalue().rindex(SHOW_CURSOR) > stream.getvalue().rindex(HIDE_CURSOR)
    work("Second")
    assert "Second" in stream.getvalue()
