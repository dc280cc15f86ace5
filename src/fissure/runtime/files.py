"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from fissure.errors import FissureError

FilePath: TypeAlias = str | os.PathLike[str]


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` only if the block ends without an error."""
    if not isinstance(path, str | os.PathLike):
        raise FissureError(f"Give the path of a file to write, not a {type(path).__name__}.")
    target = Path(path).expanduser()
    try:
        if target.exists() and not target.is_file():  # a device or pipe cannot be replaced
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()
        draft = target.with_name(f".fissure-{secrets.token_hex(6)}.part")
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FissureError(
            f"Cannot write {str(path)!r}: {error.strerror or error}. "
            "Check that its folder exists, is writable and has room."
        ) from error
