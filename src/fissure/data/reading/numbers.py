"""Read numbers as people write them: 1.5, 1,5, 1 234,5, −3, (3), $12 and 12%."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fissure.data.reading.cells import first, matches, without
from fissure.runtime.arrays import Floats

LARGEST_EXACT = 2.0**53
SYMBOLS = "$€£¥%"


def plain_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return cells that a program wrote as floats, or None. This is the fast path."""
    try:
        # A failing cast is slow, since it goes on to the end of its chunk.
        cells.slice(0, 64).cast(pa.float64())
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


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


def are_whole(values: Floats) -> bool:
    """Whether every value that is present is a whole number."""
    return not any((np.floor(part) < part).any() for part in (values[:64], values))


def code_among(cells: pa.ChunkedArray, values: Floats) -> str | None:
    """Return a cell that shows whole numbers to be codes: 007, or more digits than a float has."""
    smallest = np.fmin.reduce(np.abs(values), initial=np.inf)
    if smallest > LARGEST_EXACT / 10 and pc.all(pc.ascii_is_decimal(cells)).as_py():
        return first(cells, pa.array(values > LARGEST_EXACT))
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
    if not pc.any(padded).as_py():
        return None
    cells = cells.filter(padded)
    return first(cells, pc.ascii_is_decimal(cells))
