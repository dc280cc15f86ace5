"""Clean the text of cells, and recognise those that stand for a missing value."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fissure.data.encoding import NUMERIC_MISSING_MARKERS
from fissure.runtime.arrays import Array

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
MARKERS = NUMERIC_MISSING_MARKERS | {*_SPREADSHEET_ERRORS, "NONE", "<NA>", "NAT", "\\N"}


def tidy(cells: pa.Array) -> pa.Array:
    """Trim text and give it one Unicode spelling. What is left empty is missing."""
    if pc.any(pc.starts_with(cells, ' "')).as_py():  # a space hid the quotes from the parser
        cells = pc.replace_substring_regex(cells, r'^ "(.*)"\s*$', r"\1")
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring(_composed(cells), "\u00a0", " ")
    cells = pc.utf8_trim(pc.utf8_trim_whitespace(cells), "\0\x1a\ufeff\u200b")
    return without(cells, pc.equal(cells, ""))


def _composed(cells: pa.Array) -> pa.Array:
    """Return the NFC form. Under that name, some releases of Arrow only decompose."""
    unsure = pc.match_substring_regex(cells, r"[^\x00-\x{02ff}]").fill_null(False)
    forms = [unicodedata.normalize("NFC", cell) for cell in cells.filter(unsure).to_pylist()]
    return pc.replace_with_mask(cells, unsure, pa.array(forms, pa.string()))


def bytes_of(cells: pa.Array) -> tuple[Array, Array]:
    """Return the cells' text as bytes, and where each cell starts, with the end of the last."""
    _, offsets, text = cells.buffers()
    ends = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return np.frombuffer(text or b"", np.uint8)[ends[0] : ends[-1]], ends - ends[0]


def holds(cells: pa.ChunkedArray, character: str) -> bool:
    """Whether an ASCII character may be in some cell. A cell that was made missing can count."""
    return any((bytes_of(chunk)[0] == ord(character)).any() for chunk in cells.chunks if len(chunk))


def is_tidy(cells: pa.ChunkedArray) -> bool:
    """Whether `tidy` is sure to change nothing: cells are ASCII, not empty and not padded."""
    for chunk in filter(len, cells.chunks):
        text, ends = bytes_of(chunk)
        if np.count_nonzero(ends[1:] == ends[:-1]) > chunk.null_count:
            return False
        edges = (text.take(at, mode="clip") for at in (ends[:-1], ends[1:] - 1))
        if len(text) and (text.max() > 127 or min(map(np.min, edges)) <= ord(" ")):
            return False
    return True


def cast_or_none(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """Return the cells as a type, if Arrow can read every one as that."""
    try:
        cells.slice(0, 64).cast(kind)  # a failing cast is slow, as it goes on to its chunk's end
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def is_marker(cells: pa.Array) -> pa.Array:
    """Return where a cell would mean missing in a column of numbers or dates."""
    return pc.is_in(pc.ascii_upper(cells), pa.array(sorted(MARKERS)))


def without(cells: pa.Array, unwanted: pa.Array) -> pa.Array:
    """Make some cells missing."""
    if not pc.any(unwanted).as_py():
        return cells
    return pc.if_else(unwanted, pa.scalar(None, cells.type), cells)


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    """Return where the whole cell matches a regular expression."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def first(cells: pa.Array, where: pa.Array) -> str | None:
    """Return the first cell that is marked, if any is."""
    at = pc.index(where, True).as_py()
    return None if at < 0 else cells[at].as_py()
