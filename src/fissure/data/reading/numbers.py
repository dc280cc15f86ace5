"""Read numbers as people write them: 1.5, 1,5, 1 234,5, −3, (3), $12 and 12%."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fissure.data.reading.cells import bytes_of, cast_or_none, first, holds, matches, without
from fissure.runtime.arrays import Floats

LARGEST_EXACT = 2.0**53
SYMBOLS = "$€£¥%"


def plain_integers(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return cells that are integers and surely not codes, or None. This is a fast path."""
    if cast_or_none(cells.slice(0, 64), pa.int64()) is None:
        return None
    for text, ends in map(bytes_of, filter(len, cells.chunks)):
        lengths = np.diff(ends)
        if lengths.max() > 15 or (text.take(ends[:-1][lengths > 1]) == ord("0")).any():
            return None
    return cast_or_none(cells, pa.int64())


def comma_numbers(cells: pa.ChunkedArray, *, is_known: bool) -> pa.ChunkedArray | None:
    """Return cells that a program wrote with decimal commas, or None. This is a fast path.

    Unless the mark `is_known`, an early cell must show that it does not group thousands.
    """
    shows = matches(cells.slice(0, 64), r"-?(?:\d+,(?:\d\d?|\d{4,})|0,\d+)")
    if not (is_known or pc.any(shows).as_py()) or holds(cells, "."):
        return None
    with_points = pa.chunked_array(list(map(_with_points, cells.chunks)), pa.string())
    return cast_or_none(with_points, pa.float64())


def _with_points(cells: pa.Array) -> pa.Array:
    """Turn commas into points, several times faster than Arrow's general replacement."""
    validity, offsets, text = cells.buffers()
    text = pa.py_buffer(bytes(text or b"").translate(bytes.maketrans(b",", b".")))
    return pa.Array.from_buffers(
        cells.type, len(cells), [validity, offsets, text], offset=cells.offset
    )


def spelled_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """Return each cell's value under a decimal mark, or null if it is no such number."""
    group = "," if decimal == "." else "."
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        wide = pc.match_substring_regex(cells, "[０-９\u202f\u2009]")
        cells = pc.if_else(wide, pc.utf8_normalize(cells, "NFKC"), cells)
        cells = pc.replace_substring_regex(cells, "^[−–]", "-")
    if pc.any(pc.match_substring_regex(cells, f"[{SYMBOLS}]|[-)]$")).as_py():
        cells = pc.replace_substring_regex(cells, rf"^([-(]?)[$€£¥] ?| ?[{SYMBOLS}]$", r"\1")
        cells = pc.replace_substring_regex(cells, r"^\((.*[.,].*|\d+)\)$|^(.*\d)-$", r"-\1\2")
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{group}]\d{{3}})+|(?: \d{{3}})+|(?:['’]\d{{3}})+)"
    digits = rf"(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    valid = matches(cells, rf"[-+]?(?:(?:{digits})(?:[eE][-+]?\d+)?|(?i:inf|infinity))")
    cells = without(cells, pc.invert(valid))
    for mark in (group, " ", "'", "’"):
        if pc.any(pc.match_substring(cells, mark)).as_py():
            cells = pc.replace_substring(cells, mark, "")
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def symbols_in(cells: pa.Array) -> list[str]:
    """Return the currency and percent signs that the cells hold."""
    return [sign for sign in SYMBOLS if pc.any(pc.match_substring(cells, sign)).as_py()]


def may_group_thousands(cells: pa.ChunkedArray) -> bool:
    """Whether every point in some plain numbers could also be a thousands mark, as in 1.234."""
    return all(
        pc.all(matches(part, r"[-+]?(?:\d+|[1-9]\d{0,2}\.\d{3})"), min_count=0).as_py()
        for part in (cells.slice(0, 64), cells)
    )


def code_among(cells: pa.ChunkedArray, values: Floats) -> str | None:
    """Return a cell that shows whole numbers to be codes: 007, or more digits than a float has."""
    if (inexact := values >= LARGEST_EXACT).any() and pc.all(pc.ascii_is_decimal(cells)).as_py():
        return first(cells, pa.array(inexact))
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
    if not pc.any(padded).as_py():
        return None
    cells = cells.filter(padded)
    return first(cells, pc.ascii_is_decimal(cells))
