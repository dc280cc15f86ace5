"""Clean the text of cells, and recognise those that stand for a missing value."""

import pyarrow as pa
import pyarrow.compute as pc

from fissure.data.encoding import NUMERIC_MISSING_MARKERS

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
MARKERS = NUMERIC_MISSING_MARKERS | {*_SPREADSHEET_ERRORS, "NONE", "<NA>", "NAT", "\\N"}


def tidy(cells: pa.Array) -> pa.Array:
    """Trim text and give it one Unicode spelling. What is left empty is missing."""
    if pc.any(pc.starts_with(cells, ' "')).as_py():  # a space hid the quotes from the parser
        cells = pc.replace_substring_regex(cells, r'^ "(.*)"\s*$', r"\1")
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFC"), "\u00a0", " ")
    cells = pc.utf8_trim(pc.utf8_trim_whitespace(cells), "\0\x1a\ufeff\u200b")
    return without(cells, pc.equal(cells, ""))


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
