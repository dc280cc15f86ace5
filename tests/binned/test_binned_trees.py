"""Model trees grown on bins: from a file, on Dask and in memory."""

import json

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.binned.cuts import Bins, variable_test
from fissure.binned.passes import tabulate
from fissure.data.types import Variable
from fissure.errors import OptionError
from fissure.mob.options import ModelTreeOptions
from fissure.models import GLM

N_ROWS = 4000
VARIABLES = "age + region + noise"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x, age = rng.normal(size=N_ROWS), rng.integers(18, 80, N_ROWS).astype(float)
    region = rng.choice(["north", "south", "east", "west"], N_ROWS)
    eta = np.where(age > 50, 0.7, np.where(np.isin(region, ["north", "east"]), -0.7, 0.0)) * x
    exposure = rng.uniform(0.5, 2, N_ROWS)
    wins = rng.binomial(5, 1 / (1 + np.exp(-eta)))
    frame = pd.DataFrame(
        {
            "x": x,
            "far": 1e9 + rng.normal(size=N_ROWS),
            "arm": np.where(np.arange(N_ROWS) < 3900, rng.choice(["b", "c"], N_ROWS), "a"),
            "age": age,
            "region": region,
            "noise": np.where(rng.random(N_ROWS) < 0.1, np.nan, rng.normal(size=N_ROWS)),
            "y": eta + rng.normal(size=N_ROWS),
            "yes": np.where(2 * eta + rng.logistic(size=N_ROWS) > 0, "yes", "no"),
            "count": rng.poisson(exposure * np.exp(eta)),
            "amount": rng.gamma(3, np.exp(eta)),
            "wins": wins,
            "losses": 5 - wins,
            "exposure": exposure,
            "times": rng.integers(0, 4, N_ROWS),
        }
    )
    frame.loc[::97, "x"] = np.nan
    return frame


CALLS = {
    "linear": ("y ~ x + arm + far", {}),
    "mean": ("y ~ 1", {}),
    "frequencies": ("y ~ x", {"weights": "times"}),
    "sampling": ("y ~ x", {"weights": "exposure"}),
    "precisions": ("y ~ x", {"precision_weights": "exposure", "offset": "exposure"}),
    "aliased": ("y ~ x + I(age > 50)", {}),
    "logistic": ("yes ~ x + arm", {"model": "logistic"}),
    "trials": ("cbind(wins, losses) ~ x", {"model": GLM("binomial", "probit")}),
    "poisson": ("count ~ x", {"model": "poisson", "offset": "log(exposure)"}),
    "quasi": ("count ~ x", {"model": GLM("quasipoisson"), "weights": "times"}),
    "gamma": ("amount ~ x", {"model": GLM("gamma", "log")}),
}


def assert_same(a, b):
    assert a.record.sample == b.record.sample
    for one, other in zip(a.record.nodes, b.record.nodes, strict=True):
        assert (one.n, one.stop_reason) == (other.n, other.stop_reason)
        assert one.coefficients == pytest.approx(other.coefficients, rel=1e-5, nan_ok=True)
        if one.split:
            assert one.split.threshold == other.split.threshold
            assert one.split.groups == other.split.groups
            assert one.split.log_p_adjusted == pytest.approx(other.split.log_p_adjusted, rel=1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_each_node_is_the_fit_to_its_rows(table, name):
    model, options = CALLS[name]
    tree = fs.model_tree(f"{model} | {VARIABLES}", table, binned=True, max_depth=2, **options)
    assert name == "mean" or tree.record.nodes[0].split.variable == "age"
    for node in tree.record.nodes:
        rows = tree.rows(node.id) if node.parent else table
        if name == "sampling" and node.parent:
            continue  # the weights would be scaled anew
        exact = fs.model_tree(f"{model} | noise", rows, max_depth=0, **options).record.nodes[0]
        assert (node.n, node.events) == (exact.n, exact.events)
        assert node.fit.residual_df == exact.fit.residual_df
        assert node.fit.n_parameters == exact.fit.n_parameters
        assert node.fit.objective == pytest.approx(exact.fit.objective)
        assert node.fit.log_likelihood == pytest.approx(exact.fit.log_likelihood)
        assert node.coefficients == pytest.approx(exact.coefficients, 1e-5, 1e-7, nan_ok=True)
        for field, value in exact.fit.state.arrays().items():
            assert node.fit.state.arrays()[field] == pytest.approx(value, rel=1e-5)
        own = np.s_[1:, 1:] if "far" in model else np.s_[:, :]  # the centres differ
        for ours, theirs in ((node.fit, exact.fit), (node.variance, exact.variance)):
            np.testing.assert_allclose(ours.covariance[own], theirs.covariance[own], 1e-4, 1e-9)
        np.testing.assert_allclose(node.variance.df[1:], exact.variance.df[1:], 1e-3)


@pytest.mark.parametrize("name", ["linear", "sampling", "logistic"])
def test_every_source_gives_the_same_tree(table, tmp_path, name):
    dd = pytest.importorskip("dask.dataframe")
    model, options = CALLS[name]
    formula, table = f"{model} | {VARIABLES}", table.sort_values("yes", kind="stable")
    for at, start in enumerate(range(0, N_ROWS, 1500)):  # the first part lacks a class and a level
        table.iloc[start : start + 1500].to_parquet(tmp_path / f"{at}.parquet", index=False)
    expected = fs.model_tree(formula, table, binned=True, **options)
    assert_same(fs.model_tree(formula, tmp_path, stream=True, **options), expected)
    parts = dd.from_pandas(table.reset_index(drop=True), npartitions=3)
    parts = dd.concat([parts[parts.age < 0].repartition(npartitions=1), parts])
    assert_same(fs.model_tree(formula, parts, **options), expected)


def test_frequencies_are_repeated_rows(table):
    formula, repeated = f"y ~ x | {VARIABLES}", table.loc[table.index.repeat(table.times)]
    weighted = fs.model_tree(formula, table, weights="times", binned=True)
    expanded = fs.model_tree(formula, repeated, binned=True)
    for one, other in zip(weighted.record.nodes, expanded.record.nodes, strict=True):
        assert one.n == other.n
        for name, test in one.tests.items():
            assert test.log_p == pytest.approx(other.tests[name].log_p, nan_ok=True)


def test_a_large_file_is_streamed_unless_the_call_needs_rows(table, tmp_path, monkeypatch):
    path, formula = tmp_path / "rows.csv", f"y ~ x | {VARIABLES}"
    table.to_csv(path, sep=";", index=False)
    options = {"read_options": {"delimiter": ";"}}
    assert "binned" not in fs.model_tree(formula, path, **options).record.options
    monkeypatch.setattr("fissure.api.trees.large_data.STREAMED_BYTES", 0)
    assert_same(fs.model_tree(formula, path, **options), fs.model_tree(formula, table, binned=True))
    assert fs.model_tree(formula, path, honest=True, **options).record.honest
    assert "binned" not in fs.model_tree("y ~ poly(x, 2) | age", path, **options).record.options


def test_the_result_is_an_ordinary_tree(table, tmp_path):
    table.to_parquet(path := tmp_path / "rows.parquet")
    tree = fs.model_tree(f"yes ~ x | {VARIABLES}", path, model="logistic", stream=True)
    assert tree.record.nodes[0].split.threshold == 50
    tree.save(tmp_path / "tree.json")
    loaded, complete = fs.load(tmp_path / "tree.json"), table.dropna(subset="x")
    assert str(loaded) == str(tree)
    json.dumps(tree.to_dict(), allow_nan=False)
    sizes = pd.Series(loaded.apply(complete)).value_counts().to_dict()
    assert sizes == {leaf.id: leaf.n for leaf in tree.record.leaves}
    assert loaded.log_likelihood(complete) == pytest.approx(tree.log_likelihood())


@pytest.mark.parametrize(
    ("options", "n_leaves"),
    [
        ({"max_depth": 1}, 2),
        ({"max_leaves": 2}, 2),
        ({"min_effect": 0.1}, 2),
        ({"min_child_size": 1500}, 2),
        ({"alpha": 1, "max_depth": 3, "prune": "bic", "split_df": 3}, 3),
    ],
)
def test_limits_on_the_size(table, options, n_leaves):
    tree = fs.model_tree(f"y ~ x | {VARIABLES}", table, binned=True, **options)
    assert len(tree.leaves) == n_leaves


@pytest.mark.parametrize("kind", ["missing", "ordinal", "many levels"])
def test_rows_are_routed_as_they_were_counted(kind):
    rng = np.random.default_rng(2)
    z = rng.integers(0, 30, 3000).astype(float)
    z[:300] = np.nan
    differs = z % 3 == 0 if kind == "many levels" else ~(z > 11)
    frame = pd.DataFrame({"z": z, "y": 2 * differs + rng.normal(size=3000)})
    types = {"missing": None, "ordinal": {"z": fs.Ordinal()}, "many levels": {"z": fs.Nominal()}}
    tree = fs.model_tree("y ~ z", frame, types=types[kind], binned=True, max_depth=1)
    leaves = tree.apply(frame)
    assert np.array_equal(leaves == leaves[differs][0], differs)
    assert [leaf.n for leaf in tree.record.leaves] == np.bincount(leaves)[2:].tolist()


def test_separation_and_exact_fits(table):
    frame = table.assign(yes=table.yes.where(table.arm != "a", "no"), line=1 + 2 * table.x)
    formula = f"yes ~ x + I(arm == 'a') | {VARIABLES}"
    tree = fs.model_tree(formula, frame, model="logistic", binned=True)
    assert len(tree.record.nodes[0].fit.unbounded) == 1
    assert len(tree.leaves) == 3
    tree = fs.model_tree("I(x > 0) ~ x | age", frame, model="logistic", binned=True)
    assert tree.record.nodes[0].stop_reason == "separation"
    (root,) = fs.model_tree("line ~ x | age", frame, binned=True).record.nodes
    assert root.fit.objective == 0


def test_a_cut_has_the_robust_score_statistic():
    rng = np.random.default_rng(3)
    left = np.arange(500) < 150
    X = np.column_stack([np.ones(500), rng.normal(size=500) + left])
    y = rng.normal(size=500) * np.where(left, 5, 1)
    residuals, ones, table = y - X @ np.linalg.lstsq(X, y)[0], np.ones(500), np.zeros((3, 9))
    tabulate(
        2 - left[np.newaxis].astype(np.uint8), np.array([0, 3]), X, ones, residuals, ones, table
    )
    extra = X * left[:, np.newaxis]
    terms = (extra - X @ np.linalg.lstsq(X, extra)[0]) * residuals[:, np.newaxis]
    expected = terms.sum(axis=0) @ np.linalg.solve(terms.T @ terms, terms.sum(axis=0))
    bins, variable = Bins.of(table, np.ones(2, bool)), Variable(name="z", kind="numeric")
    assert variable_test(variable, bins, ModelTreeOptions()) == pytest.approx(
        (expected, -expected / 2)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "region"},
        {"honest": True},
        {"robust": True},
        {"treatment": "x"},
        {"global_terms": "far"},
        {"rules": "partykit"},
        {"test_coefficients": ["x"]},
        {"multiway": True},
        {"model": "beta"},
        {"model": "negative_binomial"},
    ],
)
def test_what_needs_the_rows_is_refused(table, options):
    with pytest.raises(OptionError, match=f"cannot take .*{next(iter(options))}"):
        fs.model_tree("y ~ x | age", table, binned=True, **options)


def test_terms_that_learn_from_the_rows_are_refused(table):
    with pytest.raises(OptionError, match="learns from all the rows"):
        fs.model_tree("y ~ poly(x, 2) | age", table, binned=True)


def test_time_is_refused(table):
    frame = table.assign(day=pd.date_range("2000", periods=N_ROWS))
    with pytest.raises(OptionError, match="'day' puts the rows in time order"):
        fs.model_tree("y ~ x | age + day", frame, binned=True)
    assert len(fs.model_tree("y ~ x | age + day", frame, binned=True, calibrate=False).leaves) == 2
