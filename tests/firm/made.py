"""Tables to grow trees on, and a way to compare the trees."""

import numpy as np
import pandas as pd
import pytest


def mixed_table(n_rows, seed=0):
    """Every kind of predictor, with gaps, and three responses that depend on most of them."""
    rng = np.random.default_rng(seed)
    grades = ["low", "mid", "high"]
    data = pd.DataFrame(
        {
            "income": rng.lognormal(size=n_rows),
            "age": rng.integers(18, 90, n_rows),
            "visits": np.where(rng.random(n_rows) < 0.1, np.nan, rng.poisson(2, n_rows)),
            "region": rng.choice(["north", "south", "east", "west", "isles"], n_rows),
            "grade": pd.Categorical(rng.choice(grades, n_rows), grades, ordered=True),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 999, n_rows), "D"),
            "w": rng.integers(0, 4, n_rows),
        }
    )
    signal = (
        0.5 * (data["income"] > 1)
        + 0.01 * data["age"]
        + 0.4 * data["visits"].isna()
        + 0.3 * data["region"].isin(["east", "isles"])
        + 0.2 * data["grade"].cat.codes
    )
    data["amount"] = np.exp(signal + rng.normal(size=n_rows))
    data["bought"] = (signal + rng.logistic(size=n_rows) / 2 > 2) * 1.5
    data["brand"] = np.array(["a", "b", "c"])[np.digitize(signal + rng.normal(size=n_rows), [1, 2])]
    data.loc[rng.random(n_rows) < 0.02, ["amount", "brand", "region"]] = np.nan
    return data


def formula_of(response):
    return f"{response} ~ income + age + visits + region + grade + joined"


def assert_same_tree(tree, other):
    assert tree.record.variables == other.record.variables
    assert tree.record.target == other.record.target
    assert len(tree.nodes) > 1
    for node, twin in zip(tree.nodes, other.nodes, strict=True):
        assert (node.id, node.children, node.n) == (twin.id, twin.children, twin.n)
        assert node.stop_reason == twin.stop_reason
        assert (node.outcome.counts or 0) == pytest.approx(twin.outcome.counts or 0, rel=1e-10)
        assert (node.outcome.mean or 0) == pytest.approx(twin.outcome.mean or 0, rel=1e-10)
        assert (node.outcome.sd or 0) == pytest.approx(twin.outcome.sd or 0, rel=1e-10)
        assert (node.split and node.split.variable) == (twin.split and twin.split.variable)
        assert list(node.tests) == list(twin.tests)
        for name, test in node.tests.items():
            assert test.groups == twin.tests[name].groups
            assert test.log_p_adjusted == pytest.approx(
                twin.tests[name].log_p_adjusted, 1e-6, 1e-6, nan_ok=True
            )
