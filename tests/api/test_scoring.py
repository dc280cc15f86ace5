"""Scoring a file batch by batch."""

import io
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fissure as fs
from fissure.api.trees.scoring import save_scores, write_scores
from fissure.data.reading import ReadWarning, delimited
from tests.storage.examples import NAMES, assert_close, example_table, example_tree

ROWS = example_table(300, seed=2)


def scores(tree, path, **options):
    stream = io.BytesIO()
    n_rows = write_scores(tree, path, stream, **options)
    stream.seek(0)
    frame = pd.read_csv(stream, dtype={"id": str})
    assert len(frame) == n_rows
    return frame


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.csv"


@pytest.mark.parametrize("name", NAMES)
def test_batches_of_a_european_file_give_what_predict_does(name, path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**14)
    monkeypatch.setattr(delimited, "_BATCH_BYTES", 2**14)
    tree = example_tree(name)
    ROWS.to_csv(path, index=False, sep=";", decimal=",")
    assert len(list(fs.score_batches(tree, path))) > 2
    found, expected = scores(tree, path), tree.predict(ROWS)
    assert found["node"].tolist() == tree.apply(ROWS).tolist()
    assert_close(found.filter(regex="^(?!node|probability)").to_numpy(), expected)
    if tree.classes:
        shares = found[[f"probability_{label}" for label in tree.classes]]
        np.testing.assert_allclose(shares, tree.predict_proba(ROWS), rtol=1e-12)


def test_parquet_scores_as_text_does(path):
    ROWS.to_csv(path, index=False)
    ROWS.to_parquet(path.with_suffix(".parquet"))
    tree = example_tree("firm_classes")
    assert scores(tree, path).equals(scores(tree, path.with_suffix(".parquet")))


@pytest.fixture(scope="module")
def by_code():
    codes = ["007", "7", "x"] * 40
    return fs.firm_tree("y ~ code", {"code": codes, "y": np.tile([0.0, 5, 9], 40)})


def test_columns_are_read_as_in_training_and_every_row_is_answered(by_code, path):
    path.write_text("id,code,unused\n001,7,01/02/2024\n1.50,007,\n,,\n3,8,\n")
    with pytest.warns(ReadWarning, match="Column 'code': Training never met '8'"):
        found = scores(by_code, path, keep=["id"])
    assert found["id"].fillna("").tolist() == ["001", "1.50", "", "3"]
    assert found["prediction"].tolist() == pytest.approx([5, 0, 14 / 3, 14 / 3])
    with (
        pytest.raises(fs.DataError, match="Row 2 has .* never met"),
        warnings.catch_warnings(action="ignore"),
    ):
        scores(by_code, path, unseen="error")


@pytest.mark.parametrize(
    "levels",
    [[" State", " Private"], [1, 2.5], [False, True], ["1.50", "1.5"], ["2024-01-02", "x"]],
)
def test_a_file_meets_the_levels_of_the_table_that_it_was_written_from(levels, path):
    data = pd.DataFrame({"g": [*levels, None] * 40, "y": np.tile([0.0, 5, 9], 40)})
    tree = fs.firm_tree("y ~ g", data, types={"g": "nominal"})
    data.to_csv(path, index=False)
    assert scores(tree, path)["prediction"].tolist() == data["y"].tolist()
    assert tree.predict(path).tolist() == data["y"].tolist()


def test_a_file_without_rows_gives_the_header(by_code, path):
    path.write_text("code,other\n")
    assert list(scores(by_code, path).columns) == ["node", "prediction"]


def test_a_lone_root_scores_every_row(path):
    path.write_text("a,b\n1,2\n3,4\n")
    tree = fs.firm_tree("y ~ x", {"y": [1.0, 2, 6], "x": [1, 2, 3]})
    assert scores(tree, path).to_dict("list") == {"node": [1, 1], "prediction": [3, 3]}


def test_a_curve_has_a_column_for_each_time(path):
    ROWS.to_csv(path, index=False)
    found = scores(example_tree("weibull"), path, kind="survival", at=[1, 2.5])
    assert list(found.columns) == ["node", "prediction_1", "prediction_2.5"]


def test_worths_are_named_by_their_objects(path):
    ROWS.to_csv(path, index=False)
    found = scores(example_tree("bradley_terry"), path)
    assert list(found.columns) == ["node", "worth_A", "worth_B", "worth_C"]


def test_a_missing_column_or_a_word_among_numbers_is_named(path):
    path.write_text("z,other\n1,2\n")
    with pytest.raises(fs.DataError, match="no column 'x'"):
        scores(example_tree("logistic"), path)
    assert list(scores(example_tree("logistic"), path, kind="node").columns) == ["node"]
    path.write_text("z,x\n1,2\n3,high\n4,5\n")
    with pytest.raises(fs.DataError, match="'x' must hold numbers, but contains 'high'"):
        scores(example_tree("logistic"), path)


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_header_in_another_letter_case_scores_alike(write, tmp_path):
    rows = pd.DataFrame({"Age": np.arange(200.0), "y": np.arange(200) // 100, "other": 1})
    tree, path = fs.firm_tree("y ~ Age", rows), tmp_path / f"rows.{write[3:]}"
    getattr(rows.rename(columns=str.upper), write)(path, index=False)
    with pytest.warns(ReadWarning, match="'Age': It was taken from the column 'AGE'"):
        assert scores(tree, path)["node"].tolist() == tree.apply(rows).tolist()
    getattr(rows.rename(columns={"Age": "AGE", "other": "age"}), write)(path, index=False)
    with pytest.raises(fs.FissureError, match="There is no column 'Age'"):
        tree.predict(path)


def test_a_label_like_a_formula_stays_text_in_a_spreadsheet(path, tmp_path):
    notes = ["@SUM(A1)", "-2+3", "-1.5", "-", "a=b", "+cmd"]
    rows = pd.DataFrame({"x": [0, 1] * 30, "y": ["=1+1", "b"] * 30, "=note": notes * 10})
    rows.to_csv(path, index=False)
    tree = fs.firm_tree("y ~ x", rows)
    found = scores(tree, path, keep=["=note"])
    assert found["'=note"].tolist()[:6] == ["'@SUM(A1)", "'-2+3", "-1.5", "-", "a=b", "'+cmd"]
    assert found["prediction"].tolist()[:2] == ["'=1+1", "b"]
    save_scores(tree, path, tmp_path / "scores.xlsx", keep=["=note"])
    cell = openpyxl.load_workbook(tmp_path / "scores.xlsx").active["C2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    with pytest.raises(fs.OptionError, match="cannot be written as"):
        save_scores(tree, path, tmp_path / "scores.xls")
