"""The command that spares every other its first wait."""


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
