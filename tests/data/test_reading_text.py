"""CSV and its relatives: each untidy file gives the clean one's table, or names the doubt."""

import bz2
import gzip
import io
import subprocess
import sys
import unicodedata
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import fissure as fs
from fissure.data.reading import LateTypeError, ReadWarning, delimited, read_batches
from fissure.views.tables.columns import columns_dict, columns_text

CLEAN = """\
code,city,income,age,joined
007,Zürich,1250.5,34,2024-01-31
012,None,980.25,51,2024-02-01
130,São Paulo,,47,2023-12-24
044,Zürich,15200.75,29,2024-03-15
"""
EXPECTED = {
    "code": ["007", "012", "130", "044"],
    "city": ["Zürich", "None", "São Paulo", "Zürich"],
    "income": [1250.5, 980.25, np.nan, 15200.75],
    "age": [34, 51, 47, 29],
    "joined": np.array(["2024-01-31", "2024-02-01", "2023-12-24", "2024-03-15"], "datetime64[us]"),
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def with_dates(form):
    text = CLEAN
    for day in pd.DatetimeIndex(EXPECTED["joined"]):
        text = text.replace(day.strftime("%Y-%m-%d"), day.strftime(form))
    return text


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return fs.read(path, **options)

    return read


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**10)
    monkeypatch.setattr(delimited, "_BATCH_BYTES", 2**10)


QUIET = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1250", "1.250").replace("15200", "15.200"),
    "declared separator": "sep=;\n" + EUROPEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "empty rows": CLEAN.replace("\n012", "\n\n,,,,\n   \n012") + ",,,,\n\n",
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{n or ''},{line}" for n, line in enumerate(CLEAN.splitlines(True))),
    "combining accents": CLEAN.replace("ü", "u\u0308"),
    "day first": with_dates("%d/%m/%Y"),
    "month first": with_dates("%m/%d/%Y"),
    "dotted dates": with_dates("%d.%m.%Y"),
    "named months": with_dates("%d-%b-%y"),
    "currency": CLEAN.replace("1250.5", '"$1,250.50"').replace("980.25", "$980.25"),
    **{f"marker {mark}": CLEAN.replace(",,", f",{mark},") for mark in ("NA", "?", ".", "#DIV/0!")},
}
WARNED = {
    "Windows-1252": CLEAN.encode("cp1252"),
    "above the header, from 'Survey of members'": "Survey of members\n\n" + CLEAN,
    "above the header, from 'Report'": "Report,,,,\nRows,4,,,\n,,,,\n" + CLEAN,
    "holds units": CLEAN.replace("joined\n", "joined\n,,EUR,years,\n"),
    "holds totals": CLEAN + "Total,,17431.5,161,\n",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", QUIET)
def test_an_untidy_file_gives_the_clean_table(read, name):
    assert_frame_equal(read(QUIET[name]), pd.DataFrame(EXPECTED))


@pytest.mark.parametrize("warning", WARNED)
def test_what_is_skipped_or_guessed_is_said(read, warning):
    with pytest.warns(ReadWarning, match=warning):
        assert_frame_equal(read(WARNED[warning]), pd.DataFrame(EXPECTED))


@pytest.mark.parametrize(
    ("content", "message", "options", "first"),
    [
        ("d,x\n01/02/2024,1\n03/04/2024,2\n", "day_first", {"day_first": True}, "2024-02-01"),
        ("d,x\n01/02/2024,1\n03/04/2024,2\n", "day_first", {"day_first": False}, "2024-01-02"),
        ('n,x\n"1,234",1\n"2,500",2\n', "decimal=", {"decimal": "."}, "1234"),
        ("n;x\n1.234;1\n2.500;2\n", "decimal=", {"decimal": "."}, "1.234"),
        ("n;x\n1.234;1\n2.500;2\n", "decimal=", {"decimal": ","}, "1234"),
        ("n;x\n1,001;1e-08\n", "decimal=", {"decimal": ","}, "1.001"),
        ("1.5,2\n3,4\n5,6\n", "header_row=", {"header_row": 0}, "1.5"),
    ],
)
def test_a_doubt_is_refused_until_an_option_settles_it(read, content, message, options, first):
    with pytest.raises(fs.DataError, match=message):
        read(content)
    assert str(read(content, **options).iloc[0, 0]).removesuffix(" 00:00:00") == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "Row 4 has 3 field"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Row 3 has 2 field"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "2 column name|look like data"),
        ('a,b\n1,"x\n2,y\n3,z\n4,w\n5,v\n6,u\n', "never to be closed"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:40], "Cannot read"),
        (b"\x00\x01\x02\xff" * 50, "Cannot decode"),
        (b"PAR1\x15\x00garbage", "Cannot read"),
        (b"PK\x03\x04garbage", "not a workbook"),
    ],
)
@pytest.mark.filterwarnings("ignore::fissure.data.reading.ReadWarning")
def test_a_broken_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(fs.DataError, match=message):
        read(content)


def test_an_all_numeric_semicolon_file_keeps_its_header(read):
    assert read("a;b\n1,5;2,5\n3,25;4\n").to_dict("list") == {"a": [1.5, 3.25], "b": [2.5, 4]}


def test_a_file_of_one_column(read):
    assert read("name\nvan Gogh\n\nde Kooning\n")["name"].tolist() == ["van Gogh", "de Kooning"]
    assert read("x\n1,5\n2,25\n", delimiter=";")["x"].tolist() == [1.5, 2.25]


@pytest.mark.parametrize(
    "cells", ["a;b c", "a;b c;d", "a;b c;d e", "a|b c d", "a;b a;c b;c", "1;2 3 4;5", "a b;c;d e;f"]
)
def test_one_column_may_hold_a_delimiter(read, cells):
    assert read("\n".join(["tags", *cells.split()])).to_dict("list") == {"tags": cells.split()}


@pytest.mark.parametrize("rows", ["1;2", "1;2\n3;4", "x;y\nz;w"])
def test_a_title_is_not_the_name_of_one_column(read, rows):
    with pytest.warns(ReadWarning, match="above the header"):
        assert list(read(f"Title\na;b\n{rows}\n")) == ["a", "b"]


def test_one_name_is_not_a_list_of_letters(read):
    assert list(read("x,y,xy\n1,2,3\n", columns="xy")) == ["xy"]


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("hills.csv", "hills.csv'."),
        ("randhi.csv", "Did you mean 'randhie.csv'?"),
        ("randhie", "Did you mean 'randhie.csv'?"),
        ("y ~ x", "it goes before the data."),
    ],
)
def test_a_missing_file_is_matched_without_its_suffix(tmp_path, name, ending):
    (tmp_path / "randhie.csv").touch()
    (tmp_path / "randhie.txt").touch()
    with pytest.raises(fs.DataError) as caught:
        fs.read(tmp_path / name)
    assert str(caught.value).endswith(ending)


def test_awkward_text_stays_as_written(read):
    cells = ["#1 choice", "O'Hare", 'say ""hi""', "two\nlines", "a,b", "F", "yes"]
    frame = read("t,x\n" + "".join(f'"{cell}",1\n' for cell in cells))
    assert frame["t"].tolist() == [cell.replace('""', '"') for cell in cells]


def test_further_markers_apply_to_numbers_and_text(read):
    frame = read("x,g\n1,a\n-99.0,refused\n3,b\n", missing=["-99", "refused"])
    assert frame.isna().sum().tolist() == [1, 1]
    assert frame["x"].sum() == 4


def test_a_marker_in_a_text_column_is_a_label_and_is_mentioned(read):
    with pytest.warns(ReadWarning, match="'NA' is kept as a label"):
        assert read("g,x\nEU,1\nNA,2\n")["g"].tolist() == ["EU", "NA"]


def test_long_codes_keep_every_digit(read):
    codes = ["12345678901234567891", "12345678901234567892"]
    assert read("id,x\n{},1\n{},2\n".format(*codes))["id"].tolist() == codes


def test_one_integer_that_a_float_would_round_keeps_the_column_exact(read):
    assert read("id,x\n5,1\n9007199254740993,2\n")["id"].tolist() == ["5", "9007199254740993"]


@pytest.mark.parametrize("last", ["key", " key ", "ke\u0301y"])
def test_text_that_differs_in_every_row_is_tidied_too(read, last):
    keys = [f"K{at}" for at in range(2000)]
    column = read("id,x\n" + "".join(f"{key},1\n" for key in [*keys, "", last]))["id"]
    assert column.dropna().tolist() == [*keys, unicodedata.normalize("NFC", last.strip())]


def test_a_late_point_among_decimal_commas_is_not_taken_for_one(read):
    assert read("x;y\n" + "1,5;1\n" * 500 + "1.250;1\n")["x"].iloc[-1] == 1250


def test_a_stray_word_among_measurements_stops_an_analysis(read):
    rows = "".join(f"{i % 7},{i}.5\n" for i in range(60))
    with pytest.warns(ReadWarning, match="apart from 'about 3'"):
        frame = read(f"y,x\n{rows}1,about 3\n")
    with pytest.raises(fs.DataError, match="'x' must hold numbers, but contains 'about 3'"):
        fs.model_tree("y ~ 1 | x", frame)


@pytest.mark.parametrize(("late", "last"), [("2.6", 2.6), ("007", "007"), ("NA", None)])
def test_a_late_change_of_type_is_read_as_if_it_came_first(read, late, last):
    column = read("x,g\n" + "3,a\n" * 300_000 + f"{late},b\n")["x"]
    assert column.iloc[0] == ("3" if late == "007" else 3)
    assert pd.isna(column.iloc[-1]) if last is None else column.iloc[-1] == last


@pytest.mark.usefixtures("small_batches")
def test_batches_add_up_to_the_whole(tmp_path):
    path = tmp_path / "long.csv"
    header, rows = EUROPEAN.split("\n", 1)
    path.write_text(f"{header}\n{rows * 200}", encoding="utf-8")
    batches = list(read_batches(path))
    assert len(batches) > 5
    assert_frame_equal(pd.concat(batches), fs.read(path), check_dtype=False)


@pytest.mark.usefixtures("small_batches")
def test_a_late_code_in_batches_says_how_to_read_again(tmp_path):
    path = tmp_path / "late.csv"
    path.write_text("x,g\n" + "3,a\n" * 2000 + "007,b\n")
    with pytest.raises(LateTypeError, match="later contains '007'") as caught:
        list(read_batches(path))
    again = pd.concat(read_batches(path, variables=[caught.value.variable]))
    assert set(again["x"]) == {"3", "007"}


def test_standard_input_may_be_gzipped(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(QUIET["gzip"])))
    assert_frame_equal(fs.read("-"), pd.DataFrame(EXPECTED))


def test_a_name_is_never_a_pattern_or_an_address(tmp_path):
    (tmp_path / "g1.csv").write_text("a\n1\n")
    (tmp_path / "g[1].csv").write_text("a\n2\n")
    assert fs.read(tmp_path / "g[1].csv")["a"].tolist() == [2]
    with pytest.raises(fs.DataError, match="only local files"):
        fs.read(f"file://{tmp_path}/g1.csv")
    with pytest.raises(fs.DataError, match="Did you mean 'g1.csv'"):
        fs.read(tmp_path / "g1.cvs")


def test_a_folder_is_read_in_natural_order(tmp_path):
    for part in (10, 2):
        (tmp_path / f"part{part}.csv").write_text(f"a,b\n{part},x\n")
    assert fs.read(tmp_path)["a"].tolist() == [2, 10]


def test_repeated_names_are_told_apart(read):
    with pytest.warns(ReadWarning, match="repeats the name 'a'"):
        assert list(read("a,a\n1,2\n").columns) == ["a", "a_2"]


def test_columns_are_described(read):
    with warnings.catch_warnings(action="ignore"):
        frame = read(QUIET["marker ?"])
    columns = columns_dict(frame)["columns"]
    assert [c["type"] for c in columns] == ["nominal", "nominal", "numeric", "numeric", "date"]
    assert columns[2]["missing"] == 1
    text = columns_text(frame)
    assert "2023-12-24 to 2024-03-15" in text
    assert "income: Read '?' as missing." in text


def test_reading_a_csv_imports_nothing_heavy(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN, encoding="utf-8")
    heavy = {"numba", "scipy", "pydantic", "formulaic", "matplotlib", "pyreadstat", "clevercsv"}
    code = f"import sys, fissure; fissure.read('t.csv'); print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "[]\n"


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_where_r_quotes_every_label_a_bare_na_is_missing(tmp_path, delimiter):
    text = '"sex","region","age"\n"m","NA",31\nNA,"",NA\nNA,NA,NA\n"f","EU",-2e-05\n'
    (path := tmp_path / "r.csv").write_text(text.replace(",", delimiter))
    with pytest.warns(ReadWarning, match="'region': 'NA' is kept") as caught:
        table = fs.read(path)
    assert len(caught) == 1
    assert table.astype(object).fillna(0).to_dict("list") == {
        "sex": ["m", 0, 0, "f"],
        "region": ["NA", 0, 0, "EU"],
        "age": [31, 0, 0, -2e-5],
    }


def test_an_empty_label_among_free_text_from_r_is_missing(tmp_path):
    rows = [f'"note {i}",{i}' for i in range(2000)]
    (path := tmp_path / "r.csv").write_text("\n".join(['"note","n"', *rows, '"",1', "NA,2"]))
    assert fs.read(path)["note"].isna().sum() == 2


def test_a_bare_na_among_bare_labels_stays_a_label_under_a_quoted_header(tmp_path):
    (path := tmp_path / "t.csv").write_text('"region","name"\nEU,"a, b"\nNA,c\n')
    with pytest.warns(ReadWarning, match="'NA' is kept"):
        assert fs.read(path)["region"].tolist() == ["EU", "NA"]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("escape", ["\\", '"'])
@pytest.mark.parametrize(
    "labels", [['5" disk', 'say "a, b"', "plain"], ['say "hi"', "plain", "b"], ['12"', '14"', "x"]]
)
def test_quotes_are_escaped_by_a_backslash_or_doubled(read, labels, escape, delimiter):
    cells = (label.replace('"', escape + '"') for label in labels)
    text = f"name{delimiter}x\n" + "".join(f'"{cell}"{delimiter}1\n' for cell in cells)
    assert read(text)["name"].tolist() == labels


def test_a_backslash_that_ends_a_cell_escapes_nothing(read):
    frame = read('dir,x,note\n"C:\\a\\",1,"b"\n"D:\\",2,"c"\n')
    assert frame["dir"].tolist() == ["C:\\a\\", "D:\\"]


@pytest.mark.parametrize(
    "years", [[1955, 1962, 1971, 1985, 1999, 2003], [1925, 1940, 1955, 1970], [1970, 2024]]
)
def test_the_column_settles_the_century(read, years):
    frame = read("born,x\n" + "".join(f"31-Jan-{year % 100:02},1\n" for year in years))
    assert frame["born"].dt.year.tolist() == years


def test_a_century_in_doubt_is_asked_for(read):
    text = "born,x\n31-Jan-55,1\n28-Feb-24,2\n"
    with pytest.raises(fs.DataError, match=r"'born'.*1955 or 2055.*first_year="):
        read(text)
    assert read(text, first_year=1930)["born"].dt.year.tolist() == [1955, 2024]
    assert read(text, first_year=2000)["born"].dt.year.tolist() == [2055, 2024]


def test_codes_that_are_no_dates_have_no_century(read):
    assert read("code,x\n12-34-56,1\n20-45-45,2\n")["code"].tolist() == ["12-34-56", "20-45-45"]


def test_the_twelve_hour_clock(read):
    frame = read("t,x\n12:15 AM,1\n12:15 pm,2\n1:30PM,3\n13:30 PM,4\n")
    assert (frame["t"].dt.total_seconds() / 3600).tolist() == [0.25, 12.25, 13.5, 13.5]


def test_a_zip_archive_of_one_table_is_read(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("data/t.csv", "__MACOSX/data/._t.csv", "README.txt"):
            archive.writestr(name, CLEAN)
    assert_frame_equal(fs.read(path), pd.DataFrame(EXPECTED))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(fs.DataError, match="name one table"):
        fs.read(path)


def test_a_dot_leaves_out_the_saved_row_labels_of_a_subset(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 2)), columns=["y", "x"])
    table.sample(60, random_state=0).to_csv(path := tmp_path / "subset.csv")
    for data in (fs.read(path), pd.read_csv(path)):
        assert "it numbers the rows" in " ".join(str(fs.forward_search("y ~ .", data)).split())
    assert "column_1" in fs.forward_search("y ~ x + column_1", path).record.source.names
