"""Find the local files behind a path, and tell their format."""

import difflib
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Literal, TypeAlias

from fissure.errors import DataError, listing
from fissure.runtime.files import FilePath

Format: TypeAlias = Literal["text", "parquet", "workbook", "spss", "stata"]

_SIGNATURES: dict[Format, bytes] = {
    "parquet": rb"PAR1[\x00-\x1f]",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "spss": rb"\$FL[23]@",
    "stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
}
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY", "zstd": rb"\x28\xb5\x2f\xfd"}
_TABLE_NAME = re.compile(
    r".*\.((csv|tsv|tab)(\.(gz|bz2|zst))?|parquet|parq|pq|xls[xmb]?|ods|z?sav|dta)", re.IGNORECASE
)


def stored_bytes(path: FilePath) -> int:
    """Return the size on disk of a file, or of a folder's tables. A pipe counts as 0."""
    if _is_pipe(path):
        return 0
    return sum(file.stat().st_size for file in _stored_files(path))


@contextmanager
def local_files(path: FilePath) -> Iterator[list[Path]]:
    """Yield the files to read, in order. A pipe is copied, as it can be read only once."""
    with ExitStack() as stack:

        def copied(source: IO[bytes]) -> list[Path]:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fissure-")), "in")
            with copy.open("wb") as target:
                shutil.copyfileobj(source, target)
            return [copy]

        if path == "-":
            files = copied(sys.stdin.buffer)
        elif _is_pipe(path):
            files = copied(stack.enter_context(Path(path).open("rb")))
        else:
            files = _stored_files(path)
        if len(files) == 1 and format_of(files[0]) == "workbook" and zipfile.is_zipfile(files[0]):
            archive = stack.enter_context(zipfile.ZipFile(files[0]))
            if not {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
                files = copied(stack.enter_context(archive.open(_only_table(archive))))
        yield files


def _only_table(archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__)", name)]
    tables = list(filter(_TABLE_NAME.fullmatch, names)) or names
    if len(tables) != 1 or archive.getinfo(tables[0]).flag_bits & 1:  # it has a password
        raise DataError(f"The zip archive holds {listing(tables)}. Unpack it, and name one table.")
    return tables[0]


def format_of(file: Path) -> Format:
    """Tell a file's format from its first bytes, because its name may be wrong or absent."""
    start = _first_bytes(file)
    return next((kind for kind, sign in _SIGNATURES.items() if re.match(sign, start)), "text")


def compression_of(file: Path) -> str | None:
    """Return Arrow's name for the compression of a text file."""
    start = _first_bytes(file)
    return next((kind for kind, sign in _COMPRESSIONS.items() if re.match(sign, start)), None)


def _first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(16)


def _is_pipe(path: FilePath) -> bool:
    return path == "-" or Path(path).is_fifo()


def _stored_files(path: FilePath) -> list[Path]:
    if re.match(r"\w\w+://", str(path)):
        raise DataError(f"{str(path)!r} is an address, and only local files are read. Download it.")
    place = Path(path).expanduser()
    if place.is_file():
        return [place]
    if not place.is_dir():
        raise DataError(f"There is no file {str(path)!r}.{_hint(place)}")
    files = [
        file
        for file in place.rglob("*")
        if _TABLE_NAME.fullmatch(file.name)
        and file.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(place).parts)
    ]
    if not files:
        raise DataError(f"The folder {str(path)!r} holds no tables. Name a file.")
    return sorted(files, key=_natural_order)


def _hint(absent: Path) -> str:
    """Suggest a neighbour. Suffixes are left out of the comparison, as most files share one."""
    if "~" in absent.name[1:]:
        return " If that is the formula, it goes before the data."
    # Of the files with one stem, the last stays: that with the suffix asked for, or else a table.
    neighbours = sorted(
        absent.parent.glob("*"),
        key=lambda file: (file.suffix == absent.suffix, bool(_TABLE_NAME.fullmatch(file.name))),
    )
    names = {file.name.partition(".")[0].casefold(): file.name for file in neighbours}
    close = difflib.get_close_matches(absent.name.partition(".")[0].casefold(), names, n=1)
    return f" Did you mean {names[close[0]]!r}?" if close else ""


def _natural_order(file: Path) -> str:
    """Put part.2 before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))
