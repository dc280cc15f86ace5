"""Tables and arguments in the less usual forms that people pass."""

import numpy as np
import pandas as pd
import pytest

import fissure as fs

DAYS = np.tile(np.arange(10), 20)
NOISE = np.random.default_rng(0).normal(size=len(DAYS))
DATA = pd.DataFrame({"z": DAYS, "y": 9 * (DAYS > 3) + NOISE})


@pytest.fixture(scope="module")
def tree():
    return fs.firm_tree("y ~ z", DATA, max_depth=1, max_children=2)


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "duration[ms][pyarrow]", object])
@pytest.mark.parametrize("grow", [fs.firm_tree, fs.model_tree])
def test_a_duration_is_a_number_of_days(grow, dtype, tmp_path):
    numbers = DATA.assign(z=DATA["z"].mask(DATA.index == 0))
    data = DATA.assign(z=pd.to_timedelta(numbers["z"], unit="D").astype(dtype))
    grow("y ~ z", data, max_depth=1).save(tmp_path / "tree.json")
    loaded = fs.load(tmp_path / "tree.json")
    assert "z <= 3 days" in str(loaded)
    np.testing.assert_equal(loaded.apply(data), grow("y ~ z", numbers, max_depth=1).apply(numbers))


def test_filled_durations_stay_durations():
    data = DATA.assign(z=pd.to_timedelta(DATA["z"].mask(DATA.index % 7 == 0) / 3, unit="h"))
    data = data.assign(z=data["z"].dt.round("s"), y=DATA["y"].mask(DATA.index % 7 == 0, NOISE))
    filled, present = fs.firm_tree("y ~ z", data).fill_missing(data)["z"], data["z"].notna()
    assert filled.notna().all()
    assert filled[present].tolist() == data["z"][present].tolist()


def test_a_period_is_the_date_that_it_starts():
    data = DATA.assign(z=pd.period_range("2024-01", periods=10, freq="M")[DAYS])
    assert "z <= 2024-04-01" in str(fs.firm_tree("y ~ z", data))


def test_records_and_a_single_row_are_tables(tree):
    expected = tree.apply(DATA).tolist()
    assert tree.apply(DATA.to_records()).tolist() == expected
    assert tree.apply(DATA.to_dict("records")).tolist() == expected
    assert tree.apply({"z": 9}).tolist() == [expected[9]]


def test_series_with_different_labels_are_refused():
    with pytest.raises(fs.DataError, match="do not line up"):
        fs.firm_tree("y ~ z", {"y": DATA["y"], "z": DATA["z"].set_axis(DATA.index + 1)})


def test_remainder_rules_come_last_and_count_no_case_twice(tree):
    rules = tree.rules()
    assert rules["node"].tolist() == [2, 3, 1]
    assert rules["n"].tolist() == [80, 120, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tree: tree.node([1]), "no node"),
        (lambda tree: tree.summary(digits="all"), "digits is"),
        (lambda tree: tree.save(None), "path of a file"),
        (lambda tree: tree.plot("gain"), "'importance', 'gains'"),
        (lambda tree: tree.plot("gains", depth=1), "takes 'data', 'target'"),
        (lambda _: fs.forward_search("y ~ z", DATA, start=[[1], [2, 3]]), "row positions"),
        (lambda _: fs.firm_tree("y ~ z", "rows.csv", read_options=";"), "Give a dict"),
        (lambda _: fs.cluster_search("y ~ z", DATA, starts=3), "row positions"),
    ],
)
def test_a_mistaken_argument_is_named(tree, call, message):
    with pytest.raises(fs.FissureError, match=message):
        call(tree)
