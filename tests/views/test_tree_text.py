import numpy as np
import pandas as pd
import pytest

import fissure as fs


def test_a_long_list_of_levels_is_cut_in_print_and_whole_in_the_rules():
    codes = np.arange(2000) % 100
    data = {"g": [f"g{code:02}" for code in codes], "y": codes // 50 + np.arange(2000) % 7 / 100}
    tree = fs.firm_tree("y ~ g", data, max_depth=1, max_children=2)
    assert "g29, and 20 more}" in str(tree)
    assert "g49" in tree.rules()["rule"][0]


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"sex": rng.integers(2, size=3000), "orders": rng.integers(9, size=3000)})
    steps = np.array([0, 5, 5, 10, 15, 15, 15, 20, 20])[data["orders"]]
    return data.assign(y=steps + 50 * data["sex"] + rng.normal(size=3000))


@pytest.mark.parametrize("kind", ["firm", "model", "streamed", "loaded"])
def test_whole_numbers_read_as_values_and_rules_stay_exact(kind, counts, tmp_path):
    tree = fs.firm_tree("y ~ .", counts)
    if kind == "model":
        tree = fs.model_tree("y ~ 1 | sex + orders", counts)
    elif kind == "streamed":
        counts.to_csv(tmp_path / "counts.csv", index=False)
        tree = fs.firm_tree("y ~ .", tmp_path / "counts.csv", stream=True)
    elif kind == "loaded":
        tree.save(tmp_path / "tree.json")
        tree = fs.load(tmp_path / "tree.json")
    orders = ["= 0", "= 1 to 2", "= 3", "= 4 to 6", "> 6"]
    wanted = {f"sex = {sex} and orders {words}" for sex in (0, 1) for words in orders}
    assert set(tree.summary()["rule"]) == wanted
    assert not tree.rules()["rule"].str.contains(" = ").any()


def test_one_fraction_keeps_the_inequalities(counts):
    data = counts.astype(float)
    data.loc[2999, ["sex", "orders"]] += 0.25
    assert not fs.firm_tree("y ~ .", data).summary()["rule"].str.contains(" = ").any()


def test_the_mean_of_dates_reads_as_a_date(counts):
    data = counts.assign(when=pd.Timestamp("2020-01-01") + pd.to_timedelta(counts["y"], "D"))
    tree = fs.firm_tree("when ~ sex", data)
    assert f"mean {data['when'].mean():%Y-%m-%d}" in str(tree)
    assert f"sd {data['y'].std():.4g} days" in str(tree)
