"""The `fissure` command. Nothing heavy is imported until a command runs."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from cyclopts import App, CycloptsError, Group, Parameter

from fissure import __version__
from fissure.cli import files, growing, methods, searches
from fissure.cli.flags import MODEL
from fissure.errors import FissureError
from fissure.runtime.interrupts import exit_soon_after_interrupt

USER_ERROR, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def compile(*, n_threads: int | None = None) -> None:
    """Compile all of fissure's code now, as when building an image.

    Otherwise each method compiles what it needs on its first run. The code is kept beside the
    package, or in NUMBA_CACHE_DIR if that is set, and serves processors of the same kind.

    Args:
        n_threads: How many cores to use. By default, all.
    """
    from fissure.api.compiling import compile_all

    compile_all(n_threads)
    print("Everything is compiled.")


_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Methods": [methods.diagnose, growing.firm, growing.mob, methods.forest, searches.forward],
    "A model fitted elsewhere": [methods.audit],
    "Change over time": [methods.breaks, files.monitor],
    "More forward searches": searches.OTHERS,
    "Tables and saved trees": [files.columns, files.predict, files.export, files.show],
    "Checks of a saved tree": [files.validate, files.drift],
    "Installation": [compile],
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if arguments is None:  # the process is ours to end
        exit_soon_after_interrupt(INTERRUPTED)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows could not take a tree's lines
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _app()(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (FissureError, CycloptsError) as error:
        print(f"fissure: {error}", file=sys.stderr)
        return USER_ERROR
    except (KeyboardInterrupt, SystemError) as error:
        if not _is_interrupt(error):
            raise
        print("fissure: interrupted", file=sys.stderr)
        return INTERRUPTED
    except OSError as error:
        # Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has left
            return BROKEN_PIPE
        place = error.filename or "the output or a temporary file"
        print(f"fissure: Cannot write {place}: {error.strerror or error}.", file=sys.stderr)
        return USER_ERROR
    return 0


def _is_interrupt(error: BaseException | None) -> bool:
    """Numba wraps an interrupt that arrives as a kernel returns its arrays in a `SystemError`."""
    while isinstance(error, SystemError):
        error = error.__cause__
    return isinstance(error, KeyboardInterrupt)


def _app() -> App:
    app = App(
        name="fissure",
        help="Find where one statistical model stops fitting the data, and how sure that is.",
        version=__version__,
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for place, (title, commands) in enumerate(_COMMANDS.items()):
        group = Group(title, sort_key=place)
        for order, command in enumerate(commands):
            panel = MODEL if "formula" in command.__annotations__ else None  # of its own flags
            app.command(command, group=group, sort_key=order, group_parameters=panel)
    return app


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"fissure: warning: {message}", file=sys.stderr)
