"""Parquet, Excel, SPSS and Stata files, and the tables of other libraries."""

import datetime
import re

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

import fissure as fs
from fissure.data.encoding import learn_column
from fissure.data.reading import ReadWarning, read_batches
from fissure.data.table import as_frame, declared_types

GRADES = ["low", "mid", "high"]
DAYS = [datetime.date(2024, 1, 31), None, datetime.date(2023, 5, 2), datetime.date(2024, 2, 1)]
COLUMNS = {
    "grade": ["high", "low", None, "high"],
    "text": ["b", None, "007", "None"],
    "count": [3, None, -1, 2],
    "real": [0.1, float("nan"), None, 2.5],
    "flag": [True, None, False, True],
    "day": DAYS,
}


def in_pandas():
    return pd.DataFrame(COLUMNS).astype({"grade": pd.CategoricalDtype(GRADES, ordered=True)})


def in_arrow():
    grade = pa.DictionaryArray.from_arrays(pa.array([2, 0, None, 2]), GRADES, ordered=True)
    return pa.table(COLUMNS | {"grade": grade})


def in_polars():
    return pl.DataFrame(COLUMNS, schema_overrides={"grade": pl.Enum(GRADES)})


def assert_encoded_alike(data, expected):
    frame, types = as_frame(data), declared_types(as_frame(data), None)
    for name in expected.columns:
        ours, theirs = learn_column(frame[name], types.get(name)), learn_column(expected[name])
        assert ours.variable == theirs.variable
        np.testing.assert_array_equal(ours.values, theirs.values)


@pytest.mark.parametrize(
    "make",
    [
        in_arrow,
        in_polars,
        lambda: in_polars().lazy(),
        lambda: in_pandas().convert_dtypes(),
        lambda: in_pandas().convert_dtypes(dtype_backend="pyarrow"),
        lambda: in_arrow().to_pandas(types_mapper=pd.ArrowDtype),
        lambda: dict(in_pandas().items()),
    ],
)
def test_every_library_gives_the_same_encoding(make):
    assert_encoded_alike(make(), in_pandas())


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_parquet_keeps_level_order(tmp_path, writer):
    path = tmp_path / "no extension"
    in_pandas().to_parquet(path) if writer == "pandas" else in_polars().write_parquet(path)
    assert_encoded_alike(path, in_pandas())
    assert_encoded_alike(next(read_batches(path)), in_pandas())


def test_partition_folders_become_columns(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5], "year": [2023, 2024], "site": ["a/b", "007"]})
    frame.to_parquet(tmp_path, partition_cols=["year", "site"])
    assert_frame_equal(fs.read(tmp_path), frame)


def test_data_without_names_are_refused():
    with pytest.raises(fs.DataError, match="no column names"):
        as_frame(np.eye(3))
    with pytest.raises(fs.DataError, match="Several columns are named 'a'"):
        as_frame(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_is_chosen_by_name_or_position(tmp_path):
    sheets = {"About": [["Read me"]], "A": [["x", "y"], [1, 2]], "B": [["x", "y"], [3, 4]]}
    path = workbook(tmp_path / "book.xlsx", **sheets)
    with pytest.warns(ReadWarning, match="Read the sheet 'A'"):
        assert fs.read(path)["x"].tolist() == [1]
    assert fs.read(path, sheet="B")["x"].tolist() == fs.read(path, sheet=3)["x"].tolist() == [3]
    with pytest.raises(fs.OptionError, match="no sheet 'C'"):
        fs.read(path, sheet="C")


def test_a_sheet_keeps_codes_dates_and_every_digit(tmp_path):
    reals = [1 / 3, 1.25e-12, 123456.789012345]
    moment = datetime.datetime(2024, 2, 1, 13, 30)
    rows = [["007", real, moment, at, at > 0] for at, real in enumerate(reals)]
    path = workbook(tmp_path / "book.xlsx", S=[["A title"], [], list("abcde"), *rows])
    with pytest.warns(ReadWarning, match="A title"):
        frame = fs.read(path)
    assert frame.to_numpy().tolist() == rows
    assert [dtype.kind for dtype in frame.dtypes] == ["O", "f", "M", "i", "b"]


def test_late_text_in_a_sheet_is_not_lost(tmp_path):
    path = workbook(tmp_path / "book.xlsx", S=[["x", "y"], *[[1, 2]] * 1200, ["other", 2]])
    assert fs.read(path)["x"].iloc[-1] == "other"


CODES = pd.DataFrame(
    {"grade": [3.0, 1, 2, np.nan], "answer": [1.0, 2, 3, 1], "age": [30.0, 99, 41, 52]}
)
LABELS = {
    "grade": {1: "low", 2: "mid", 3: "high"},
    "answer": {1: "yes", 2: "other", 3: "other"},
    "age": {99: "refused"},
}


def test_spss_labels_order_and_measurement_level(tmp_path):
    path = tmp_path / "survey.sav"
    measures = {"grade": "ordinal", "answer": "nominal", "age": "scale"}
    pyreadstat.write_sav(CODES, path, variable_value_labels=LABELS, variable_measure=measures)
    with pytest.warns(ReadWarning, match="99 = refused"):
        frame = fs.read(path)
    types = declared_types(frame, None)
    assert types["grade"] == fs.Ordinal(GRADES)
    assert types["answer"] == fs.Nominal(["yes", "other (2)", "other (3)"])
    assert frame["grade"].tolist()[:3] == ["high", "low", "mid"]
    assert frame["age"].tolist() == [30, 99, 41, 52]
    assert fs.read(path, missing=[99])["age"].isna().tolist() == [False, True, False, False]


def test_spss_user_missing_codes_are_missing(tmp_path):
    path = tmp_path / "survey.sav"
    labels = {"age": LABELS["age"], "grade": LABELS["grade"] | {9: "no answer"}}
    ranges = {"age": [99], "grade": [9]}
    pyreadstat.write_sav(CODES.fillna(9), path, variable_value_labels=labels, missing_ranges=ranges)
    frame = fs.read(path)
    assert frame.isna().sum().to_dict() == {"grade": 1, "answer": 0, "age": 1}
    assert list(frame["grade"].cat.categories) == GRADES


def test_stata_labels_keep_the_order_of_their_codes(tmp_path):
    path = tmp_path / "survey.dta"
    pyreadstat.write_dta(CODES[["grade"]], path, variable_value_labels={"grade": LABELS["grade"]})
    frame = fs.read(path)
    assert declared_types(frame, None)["grade"] == fs.Nominal(GRADES)
    ordinal = learn_column(frame["grade"], declared_types(frame, {"grade": "ordinal"})["grade"])
    assert list(ordinal.variable.levels) == GRADES


HOURS = [1, 25, 49, 1441]
SPSS_2024 = (datetime.date(2024, 1, 1) - datetime.date(1582, 10, 14)).days * 86400.0


@pytest.mark.parametrize("form", ["ADATE10", "DATETIME20", "MOYR8", "QYR8", "WKYR10"])
@pytest.mark.parametrize("labels", [{9.0: "unknown"}, {SPSS_2024: "opening day"}])
def test_spss_dates_are_dates_whatever_their_format_and_labels(tmp_path, form, labels):
    pyreadstat.write_sav(
        pd.DataFrame({"d": [SPSS_2024, 9]}),
        tmp_path / "t.sav",
        variable_format={"d": form},
        variable_value_labels={"d": labels},
        missing_ranges={"d": [9]},
    )
    assert fs.read(tmp_path / "t.sav")["d"].tolist() == [pd.Timestamp("2024-01-01"), pd.NaT]


@pytest.mark.parametrize(
    ("form", "count"),
    [
        ("%tdDD/NN/CCYY", 23376),
        ("%tm", 768),
        ("%tq", 256),
        ("%tw", 3328),
        ("%-td", 23376),
        ("%tcCCYY.NN.DD_HH:MM", 23376 * 86400000),
        ("%th", 128),
        ("%d", 23376),
    ],
)
def test_stata_dates_are_dates_whatever_their_format(tmp_path, form, count):
    table = pd.DataFrame({"d": [count, np.nan], "x": 1.0})
    pyreadstat.write_dta(table, tmp_path / "t.dta", variable_format={"d": form})
    assert fs.read(tmp_path / "t.dta")["d"].tolist() == [pd.Timestamp("2024-01-01"), pd.NaT]


@pytest.mark.parametrize("form", ["TIME10", "DTIME12", "workbook", "text", "pandas"])
def test_elapsed_times_are_durations(tmp_path, form):
    spans, path = [datetime.timedelta(hours=h) for h in HOURS], tmp_path / "t.xlsx"
    if form == "workbook":
        workbook(path, S=[["t", "x"], *([span, 1] for span in spans)])
    elif form == "text":
        path.write_text("t,x\n" + "".join(f"{h}:00:00,1\n" for h in HOURS))
    elif form == "pandas":
        pd.DataFrame({"t": spans, "x": 1}).to_csv(path, index=False)
    else:
        seconds = pd.DataFrame({"t": np.multiply(HOURS, 3600.0)})
        pyreadstat.write_sav(seconds, path, variable_format={"t": form})
    assert fs.read(path)["t"].tolist() == spans


@pytest.mark.parametrize(
    "form", ["frame", "parquet", "workbook", "sav", "dta", "%H:%M", "%I:%M:%S %p"]
)
def test_times_of_day_are_numeric(tmp_path, form):
    times = [datetime.time(*divmod(minute, 60)) for minute in range(0, 1440, 12)]
    table = pd.DataFrame({"t": times, "y": [t.hour >= 9 for t in times]})
    data = tmp_path / "t.xlsx"
    if form == "frame":
        data = table
    elif form == "parquet":
        table.to_parquet(data)
    elif form in ("sav", "dta"):
        getattr(pyreadstat, f"write_{form}")(table.astype({"y": int}), data)
    elif form == "workbook":
        workbook(data, S=[["t", "y"], *table.to_numpy().tolist()])
    else:
        table.assign(t=[t.strftime(form) for t in times]).to_csv(data, index=False)
    days = learn_column(as_frame(data)["t"]).values
    np.testing.assert_allclose(days, np.arange(120) / 120, rtol=1e-14)
    tree = fs.firm_tree("y ~ t", data)
    assert re.search(r"t <= [89]:\d\d:\d\d", str(tree))
    assert (tree.apply(data) == tree.apply(table)).all()


def test_a_merged_label_belongs_to_each_of_its_rows(tmp_path):
    rows = [["Title"], ["g", "x"], ["a", 1], [None, 2], [None, 3], [None, 4], ["b", 5]]
    book = openpyxl.load_workbook(workbook(path := tmp_path / "book.xlsx", S=rows))
    book["S"].merge_cells("A1:B1")
    book["S"].merge_cells("A3:A5")
    book.save(path)
    with pytest.warns(ReadWarning, match="Title"):
        assert fs.read(path)["g"].fillna("").tolist() == ["a", "a", "a", "", "b"]


def test_long_integer_codes_with_a_gap_stay_distinct(tmp_path):
    codes = [2**53, 2**53 + 1, 2**53 + 2]
    table = pl.DataFrame({"code": [*codes, None]})
    table.write_parquet(path := tmp_path / "t.parquet")
    for data in (table, table.to_arrow(), path, next(read_batches(path))):
        assert list(learn_column(as_frame(data)["code"], fs.Nominal()).variable.levels) == codes
