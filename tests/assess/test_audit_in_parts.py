import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import fissure as fs

CALLS = {
    "every column": ("y ~ . - count - second - row", {}),
    "two models, in time": ("y ~ a + region + day", {"compare": "second"}),
    "a survey": ("y ~ a + region", {"weights": "years", "cluster": "town"}),
    "counts": ("count ~ a + region + row", {"exposure": "years"}),
    "a classifier": ("y ~ a + region", {"predicted": "model"}),
}


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(0), 3000
    data = pd.DataFrame({"a": random.normal(size=n), "b": random.normal(size=n), "row": range(n)})
    data["region"], data["town"] = random.choice(list("NESW"), n), random.integers(50, size=n)
    data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(data["row"] // 10, "D")
    data["years"], data["score"] = random.uniform(0.2, 2, n), special.expit(data["b"])
    data["second"] = special.expit(data["b"] + (data["region"] == "N") + (data["a"] > 0.3))
    data["y"] = np.where(random.random(n) < data["second"], "yes", "no")
    data["count"] = random.poisson(data["second"] * data["years"])
    data.loc[::41, "a"] = data.loc[::53, "score"] = np.nan
    return data.sort_values("y", kind="stable", ignore_index=True)  # the first part has one class


@pytest.mark.filterwarnings("ignore:The predictions look too good")
@pytest.mark.parametrize("source", ["csv", "folder", "dask"])
@pytest.mark.parametrize("call", CALLS)
def test_an_audit_in_parts_is_that_of_the_whole_table(data, call, source, tmp_path):
    formula, options = CALLS[call]
    options = {"predicted": "score", **options}
    if options["predicted"] == "model":
        options["predicted"] = LogisticRegression().fit(data[["b"]], data["y"])
    whole = fs.audit(formula, data, **options)
    if source == "dask":
        parts = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=4)
        found = fs.audit(formula, parts, **options)
    else:
        for at in range(4):
            part = data[750 * at : 750 * (at + 1)]
            if source == "csv":
                part.to_csv(tmp_path / f"{at}.csv", index=False)
            else:
                part.to_parquet(tmp_path / f"{at}.parquet", index=False)
        found = fs.audit(formula, tmp_path, stream=True, **options)
    assert len(whole.segments()) > 1
    assert str(found) == str(whole)
    pd.testing.assert_frame_equal(found.segments(), whole.segments())
    pd.testing.assert_frame_equal(found.calibration(), whole.calibration())


def test_a_stream_refuses_an_array(data, tmp_path):
    data.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(fs.OptionError, match="as a column or a model"):
        fs.audit("y ~ a", tmp_path / "rows.parquet", predicted=data["score"], stream=True)


def test_a_cluster_audits_shuffled_partitions(data):
    import dask.dataframe as dd
    from distributed import Client

    whole = fs.audit("y ~ a + region", data, predicted="score")
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None):
        parts = dd.from_pandas(data, npartitions=4).shuffle("town")
        found = fs.audit("y ~ a + region", parts, predicted="score")
    pd.testing.assert_frame_equal(found.segments(), whole.segments())
