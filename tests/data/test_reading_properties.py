"""Random tables come back as they were written, and random damage never gives a traceback."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fissure as fs

pytestmark = pytest.mark.filterwarnings("ignore::fissure.data.reading.ReadWarning")

WORDS = st.text("abcxyzü€ ,;|'\"#\n-", max_size=8).map(lambda text: f"w{text}z")
CELLS = [
    st.integers(-(10**12), 10**12),
    st.floats(allow_nan=False, allow_infinity=False),
    st.decimals(-5000, 5000, places=3).map(float),
    st.dates().filter(lambda day: day.year > 1000).map(pd.Timestamp),
    st.integers(0, 99).map("{:03d}".format),
    WORDS,
]


@st.composite
def tables(draw):
    """Return columns by name. The first is complete, so that no row is empty."""
    n_rows = draw(st.integers(1, 12))
    kinds = draw(st.lists(st.sampled_from(CELLS), min_size=2, max_size=5))
    cells = [kinds[0], *(st.none() | kind for kind in kinds[1:])]
    return {
        f"name {at}": draw(st.lists(cell, min_size=n_rows, max_size=n_rows))
        for at, cell in enumerate(cells)
    }


def spelled(cell, decimal):
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    return cell.date() if isinstance(cell, pd.Timestamp) else cell


@settings(max_examples=200)
@given(
    table=tables(),
    style=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    compress=st.booleans(),
)
def test_a_table_comes_back_or_its_doubt_is_named(
    tmp_path_factory, table, style, encoding, line_end, quoting, compress
):
    (delimiter, decimal), text = style, io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
    writer.writerow(table)
    writer.writerows(
        [spelled(c, decimal) for c in row] for row in zip(*table.values(), strict=True)
    )
    path, content = tmp_path_factory.getbasetemp() / "random.csv", text.getvalue().encode(encoding)
    path.write_bytes(gzip.compress(content) if compress else content)
    try:
        frame = fs.read(path)
    except fs.DataError as error:
        if "decimal=" not in str(error) and "delimiter=" not in str(error):
            raise
        frame = fs.read(path, decimal=decimal, delimiter=delimiter)
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == table


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*',;\t"\n\r .-/01a\0é', "NA", "Total", "2024-01-31", "\n\n"])))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(pieces).encode())
    assert_read_or_refused(path)


def assert_read_or_refused(path):
    try:
        outcome = fs.read(path).columns.is_unique
    except fs.FissureError as error:
        outcome = str(error).endswith((".", "?"))
    assert outcome


WRITERS = {
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "t.csv.zip": lambda frame, path: frame.to_csv(path, index=False),
    "t.parquet": pd.DataFrame.to_parquet,
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.sav": pyreadstat.write_sav,
    "t.dta": pyreadstat.write_dta,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    rng, path = np.random.default_rng(0), tmp_path / name
    WRITERS[name](pd.DataFrame({"x": rng.normal(size=20), "g": list("ab") * 10}), path)
    whole = np.fromfile(path, np.uint8)
    for trial in range(60):
        damaged = whole[: rng.integers(len(whole))] if trial % 3 == 0 else whole.copy()
        if trial % 3:
            damaged[rng.integers(len(whole), size=2)] = rng.integers(256, size=2)
        damaged.tofile(path)
        assert_read_or_refused(path)
