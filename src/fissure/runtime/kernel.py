"""The one decorator that compiles a kernel, with a cache that cannot go stale."""

import functools
import gc
import hashlib
import os
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, codegen, compiler, event

from fissure.runtime.progress import announce

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCE_ROOT = Path(__file__).parents[2]
_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)
_IMPORT = re.compile(rb"^from (fissure[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk.

    Division by zero gives an infinity or NaN, as in NumPy.
    """
    return _compile(function, _nrt=True)


def inner_kernel(function: Function) -> Function:
    """Like `kernel`, for a function that allocates nothing and that only kernels call.

    It counts no references, has no entry from Python, and becomes machine code only as part of the
    kernel that calls it. So it compiles and runs faster.
    """
    compiled: Any = numba.njit(function, _nrt=False, **INNER_OPTIONS)
    # Numba would compile it again for each constant passed, even a counter's first value.
    if resolve := getattr(compiled, "get_call_template", None):
        compiled.get_call_template = lambda types, named: resolve(
            tuple(map(numba.types.unliteral, types)), named
        )
    return cast(Function, compiled)


def reduction_kernel(function: Function) -> Function:
    """Like `kernel`, but sums may be reordered so that they vectorise. NaN keeps its meaning."""
    return _compile(function, fastmath={"reassoc", "contract"})


def is_kept(compiled: Any) -> bool:
    """Return whether a kernel has found a folder for its machine code."""
    return isinstance(getattr(compiled, "_cache", None), _Cache)


def _compile(function: Function, **options: Any) -> Function:
    # Numba notices a change to a kernel's own file, but not to the files of those that it calls.
    # The qualified name is part of the cache file's name, so their hash goes there.
    function.__qualname__ += "_" + _stamp(Path(function.__code__.co_filename))
    compiled = numba.njit(function, nogil=True, pipeline_class=_Compiler, **_OPTIONS, **options)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


class _Library(codegen.JITCodeLibrary):
    """A kernel's LLVM code."""

    def _optimize_functions(self, module: Any) -> None:
        """Numba builds a pipeline for each function, even one that is only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _InnerLibrary(_Library):
    """Code that is only linked into its callers.

    Numba would optimise and emit it by itself, and again within each caller up the chain.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)  # it has no address to set

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Compiler(compiler.Compiler):
    """Numba's compiler, with one of the libraries above."""

    def compile_extra(self, function: Any) -> Any:
        kind = _InnerLibrary if self.state.flags.no_cpython_wrapper else _Library
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
INNER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _Compiler}


class _Cache(caching.FunctionCache):
    """Numba's cache, but a damaged file or a full disk costs only the time to compile."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # Two processes that save different signatures at once must not choose one file name.
        name = self._cache_file._data_name
        self._cache_file._data_name = lambda number: name(1000 * os.getpid() + number)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except _CACHE_ERRORS:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(*_CACHE_ERRORS):
            super().save_overload(sig, data)


@functools.cache
def _stamp(path: Path) -> str:
    """Hash a file with every fissure module that it imports, directly or not."""
    reached, waiting = {path}, [path]
    while waiting:
        found = _read(waiting.pop())[1] - reached
        reached |= found
        waiting += found
    return hashlib.sha256(b"".join(sorted(_read(file)[0] for file in reached))).hexdigest()[:12]


@functools.cache
def _read(path: Path) -> tuple[bytes, frozenset[Path]]:
    """Return the hash of a source file, and the files of the fissure modules that it imports."""
    source = path.read_bytes() if path.is_file() else b""
    files = set()
    for module, names in _IMPORT.findall(source):
        base = _SOURCE_ROOT.joinpath(*module.decode().split("."))
        if base.is_dir():
            files |= {base / f"{name.decode()}.py" for name in re.findall(rb"\w+", names)}
        else:
            files.add(base.with_suffix(".py"))
    return hashlib.sha256(source).digest(), frozenset(files)


class _CompileNotice(event.Listener):
    """Explain the wait, once, when one of our kernels is not in the cache.

    The garbage collector is paused meanwhile: it would take an eighth of the time.
    """

    told = False
    paused_for = None

    def on_start(self, compilation: Any) -> None:
        dispatcher = compilation.data["dispatcher"]
        if not (dispatcher.py_func.__module__ or "").startswith("fissure."):
            return
        if not self.told:
            self.told = True
            announce("Compiling the code that this call needs. Later runs reuse it.")
        if gc.isenabled():
            self.paused_for = dispatcher
            gc.disable()

    def on_end(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] is self.paused_for:
            self.paused_for = None
            gc.enable()


event.register("numba:compile", _CompileNotice())
