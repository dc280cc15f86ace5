"""Saving and loading trees."""

import contextlib
import copy
import dataclasses
import json
import pickle
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure import limits
from fissure.models.catalog import BY_NAME
from fissure.storage.model_file import json_schema
from fissure.storage.values import Stored
from tests.cases import ROOT
from tests.storage.examples import (
    MODEL_FORMULAS,
    NAMES,
    assert_close,
    example_table,
    example_tree,
    predictions,
)

NEW_ROWS = example_table(50, seed=1)
UNCHECKED = {"checksum": None}
SCHEMA = ROOT / "docs" / "model-file.schema.json"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tree.json"


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))


def document_of(name, path, **options):
    example_tree(name).save(path, **options)
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def test_every_model_has_an_example():
    assert set(MODEL_FORMULAS) == set(BY_NAME)


def test_every_field_of_every_record_is_stored():
    held = {part: set() for part in Stored.parts.values()}
    for record, part in Stored.parts.items():
        held[part] |= {field.name for field in dataclasses.fields(record)}
    for part, names in held.items():
        names -= {"coefficient_map", "single_row", "in_bag"}  # derived, or about single rows
        assert {"extras" if name == "state" else name for name in names} == set(part.model_fields)


def test_the_published_schema_is_current():
    """`python -m tests.storage.publish` writes it."""
    assert json.loads(SCHEMA.read_text()) == json_schema()


@pytest.mark.parametrize("name", NAMES)
def test_a_loaded_tree_is_the_same_bit_for_bit(name, path, validator):
    tree = example_tree(name)
    validator.validate(document_of(name, path, baseline=True))
    loaded, first = fs.load(path), path.read_bytes()
    assert len(tree.nodes) > 1
    assert type(loaded) is type(tree)
    assert (str(loaded), loaded.to_dict()) == (str(tree), tree.to_dict())
    np.testing.assert_equal(predictions(loaded, NEW_ROWS), predictions(tree, NEW_ROWS))
    pd.testing.assert_frame_equal(loaded.summary(), tree.summary(), check_exact=True)
    pickle.loads(pickle.dumps(loaded)).save(path, baseline=True)
    assert path.read_bytes() == first


@pytest.mark.parametrize("name", NAMES)
def test_a_loaded_tree_gives_the_log_likelihood_of_new_rows(name, path):
    tree = example_tree(name)
    tree.save(path)
    if name in MODEL_FORMULAS and name != "cox":  # whose partial likelihood is not by row
        assert -np.inf < fs.load(path).log_likelihood(NEW_ROWS) == tree.log_likelihood(NEW_ROWS)


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_each_format_still_predict_what_they_did(version):
    folder = Path(__file__).with_name(f"format_{version}")
    expected = json.loads((folder / "predictions.json").read_text())
    assert set(expected) >= {"firm_classes", "firm_numeric", "linear", "logistic"}
    for name, by_kind in expected.items():
        found = predictions(fs.load(folder / f"{name}.json"), fs.read(folder / "rows.csv"))
        for kind, values in by_kind.items():
            assert_close(found[kind], values)


def test_the_file_does_not_grow_with_the_rows_or_hold_their_values(path):
    sizes = []
    for n_rows in (400, 4000):
        data = example_table(n_rows)
        fs.model_tree("amount ~ poly(x, 2) | z", data, max_depth=1).save(path)
        text = path.read_text()
        sizes.append(len(text))
        assert not any(repr(value) in text for value in [*data["amount"], *data["x"]])
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.parametrize("name", MODEL_FORMULAS)
def test_no_model_stores_a_measured_value(name, path):
    def numbers(document):
        return {box[key] for box, key in places(document) if isinstance(box[key], float)}

    measured = example_table()[["amount", "x", "dose", "time", "share"]].to_numpy().ravel()
    assert not numbers(document_of(name, path)) & set(measured)


def test_a_cox_tree_keeps_its_baseline_only_if_asked(path):
    rows = example_table().assign(arm=lambda rows: np.where(rows["x"] > 0, "new", "old"))
    tree = fs.model_tree("Surv(time, event) ~ arm | z", rows, model="cox")
    tree.save(path)
    loaded = fs.load(path)
    np.testing.assert_equal(loaded.predict(rows), tree.predict(rows))
    assert loaded.plot()
    with pytest.raises(fs.OptionError, match="baseline=True"):
        loaded.predict(rows, kind="survival", at=[1])


def test_a_leaf_that_was_never_asked_an_item_loads(path):
    data = example_table().assign(side=lambda rows: rows["z"] > 0)
    data["i4"] = data["i4"].mask(data["side"])
    tree = fs.model_tree("cbind(i1:i4) ~ side", data, model="partial_credit", calibrate=False)
    assert {node.fit.state.untouched is None for node in tree.nodes} == {True, False}
    tree.save(path)
    assert str(fs.load(path)) == str(tree)


@pytest.mark.parametrize("name", ["rasch", "rating_scale", "bradley_terry", "cox"])
def test_a_stored_array_of_the_wrong_size_is_refused(name, path):
    whole = document_of(name, path, baseline=True) | UNCHECKED
    for extra in set(whole["tree"]["nodes"][1]["fit"]["extras"]) - {"origin"}:
        document = copy.deepcopy(whole)
        document["tree"]["nodes"][1]["fit"]["extras"][extra] = {"shape": [1], "values": [1.0]}
        path.write_text(json.dumps(document))
        with pytest.raises(fs.ModelFileError, match="node 2 does not suit"):
            fs.load(path)


def test_a_setting_that_the_file_lacks_has_its_default(path):
    document = document_of("cox", path) | UNCHECKED
    expected = fs.load(path).record.model
    assert document["tree"]["specification"]["model"]["settings"].pop("ties") == "efron"
    path.write_text(json.dumps(document))
    assert fs.load(path).record.model == expected


def least_squares(y, X, weights, offset, start):
    coefficients = np.linalg.lstsq(X, y)[0]
    errors = y - X @ coefficients
    return {
        "coefficients": coefficients,
        "objective": errors @ errors,
        "scores": X * errors[:, None],
    }


@pytest.mark.parametrize(
    "model",
    [
        fs.models.Custom(least_squares, lambda coefficients, X, offset: X @ coefficients),
        fs.models.Nonlinear(lambda X, beta: beta[0] + beta[1] * X[:, 0], {"a": 0.0, "b": 1.0}),
    ],
    ids=["custom", "nonlinear"],
)
def test_a_model_of_ones_own_routes_without_its_code_and_predicts_with_it(model, path):
    tree = fs.model_tree("amount ~ x | z", example_table(), model=model, max_depth=1)
    tree.save(path)
    fs.load(path).save(path)
    bare = fs.load(path)
    assert str(bare) == str(tree)
    assert bare.coefficients().equals(tree.coefficients())
    assert bare.apply(NEW_ROWS).tolist() == tree.apply(NEW_ROWS).tolist()
    with pytest.raises(fs.OptionError, match="model= to fs.load"):
        bare.predict(NEW_ROWS)
    assert fs.load(path, model).predict(NEW_ROWS).tolist() == tree.predict(NEW_ROWS).tolist()
    with pytest.raises(fs.OptionError, match="model is a Linear"):
        fs.load(path, "linear")


def test_loading_and_predicting_execute_nothing(path):
    example_tree("linear").save(path)
    fs.load(path).predict(NEW_ROWS)  # imports run code, so they come first
    events, watched = [], ("exec", "import", "pickle.find_class")
    sys.addaudithook(lambda event, _: event in watched and events.append(event))
    fs.load(path).predict(NEW_ROWS)
    assert not events


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version":2', '"format_version":3', "newer than fissure .* Upgrade"),
        ('"format":"fissure-tree"', '"format":"other"', "not a model file"),
        ('"depth":1', '"depth":"1"', r"at tree\.nodes\.1\.depth"),
        ('"depth":1', '"depth":1,"depth":1', "one member twice"),
        ('"children":[2,3]', '"children":[1,3]', "node 2 and its parent disagree"),
        ('"kind":"Linear"', '"kind":"Fit"', "no built-in model 'Fit'"),
        ('"variable":"z"', '"variable":"q"', "node 1 has an unknown variable"),
        ("I(arm == 'b')", "print(x)", "print is not a function that can be used"),
        ("}}\n", "", "not whole JSON"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_error(old, new, message, path):
    text = json.dumps(document_of("linear", path) | UNCHECKED, separators=(",", ":")) + "\n"
    assert old in text
    path.write_text(text.replace(old, new))
    with pytest.raises(fs.ModelFileError, match=message):
        fs.load(path)


@pytest.mark.parametrize("content", [b"", b"\x80\x04\x95", b"[" * 10**5, b"[]"], ids=range(4))
def test_other_files_are_not_taken_for_models(content, path):
    with pytest.raises(fs.ModelFileError, match="No such file"):
        fs.load(path)
    path.write_bytes(content)
    with pytest.raises(fs.ModelFileError, match="not a model file"):
        fs.load(path)


def test_a_file_past_the_limit_is_refused_and_a_failed_save_leaves_the_old_one(path, monkeypatch):
    example_tree("logistic").save(path)
    before = path.read_bytes()
    monkeypatch.setattr(limits, "MODEL_FILE_BYTES", limits.MODEL_FILE_BYTES._replace(most=100))
    for action in (example_tree("linear").save, fs.load):
        with pytest.raises(fs.LimitError, match="bytes, and the limit is 100"):
            action(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_file_may_be_laid_out_afresh(path):
    path.write_text(json.dumps(document_of("linear", path), indent=2, sort_keys=True), "utf-16")
    np.testing.assert_equal(
        fs.load(path).predict(NEW_ROWS), example_tree("linear").predict(NEW_ROWS)
    )


@pytest.mark.parametrize("name", ["firm_numeric", "linear", "bradley_terry"])
def test_a_changed_byte_is_never_silently_misread(name, path):
    rng, tree = np.random.default_rng(0), example_tree(name)
    tree.save(path)
    whole = np.fromfile(path, np.uint8)
    for _ in range(100):
        damaged = whole.copy()
        damaged[rng.integers(len(whole))] ^= 1 << rng.integers(8)
        damaged.tofile(path)
        with contextlib.suppress(fs.ModelFileError):
            assert fs.load(path).to_dict() == tree.to_dict()


def places(value):
    """Yield every container in a document with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


WRONG = [None, True, -1, 0, 2, 10**6, 1e308, 0.5, "", "z", [], [1], [[]], {}, {"$float": "NaN"}]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["firm_classes", "firm_numeric", "linear", "weibull", "rasch"])
def test_a_file_edited_without_its_checksum_works_or_is_refused(name, path):
    rng, whole, n_refused = np.random.default_rng(0), document_of(name, path) | UNCHECKED, 0
    for _ in range(100):
        document = copy.deepcopy(whole)
        found = list(places(document))
        container, key = found[rng.integers(len(found))]
        container[key] = WRONG[rng.integers(len(WRONG))]
        if rng.random() < 0.2:
            del container[key]
        path.write_text(json.dumps(document))
        try:
            tree = fs.load(path)
        except (fs.ModelFileError, fs.LimitError):
            n_refused += 1
            continue
        for use in (tree.to_text, tree.summary, tree.rules, tree.to_sql, tree.to_dict):
            with contextlib.suppress(fs.FissureError):
                use()
        with contextlib.suppress(fs.FissureError):
            assert set(predictions(tree, NEW_ROWS)["node"]) <= {node.id for node in tree.nodes}
    assert n_refused > 50
