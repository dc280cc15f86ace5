import numpy as np
import pandas as pd
import pytest

import fissure as fs


def table(seed, n, mean):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"a": random.normal(mean, size=n), "g": random.choice(list("xyz"), n)})
    data["w"] = random.uniform(1, 2, n) * np.linspace(1, 9, n)
    return data.assign(y=(data["a"] > 0) + (data["g"] == "x") * 1.0 + random.normal(size=n))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("source", ["folder", "dask"])
def test_drift_in_parts_is_that_of_the_whole_table(source, weights, tmp_path, monkeypatch):
    monkeypatch.setattr("fissure.api.trees.tree.STREAMED_BYTES", 0)
    tree = fs.firm_tree("y ~ a + g", table(0, 2000, 0), weights=weights)
    new = table(1, 3000, 0.5).drop(columns="y")
    new.loc[2900:, ["a", "g"]] = np.nan, "new"
    if source == "dask":
        parts = pytest.importorskip("dask.dataframe").from_pandas(new, npartitions=4)
    else:
        parts = tmp_path
        for at in range(3):
            new[1000 * at : 1000 * (at + 1)].to_parquet(tmp_path / f"{at}.parquet", index=False)
    found, whole = tree.drift(parts).record, tree.drift(new).record
    assert found.n == 3000
    assert found.psi == pytest.approx(whole.psi)
    pd.testing.assert_frame_equal(found.leaves, whole.leaves)
    pd.testing.assert_frame_equal(found.variables, whole.variables)
