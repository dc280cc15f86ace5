"""Sampling weights, clusters and time."""

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from benchmarks.traits import firm_trees as traits
from fissure.data.types import Variable
from fissure.firm.analyser import Analyser, Design
from fissure.firm.evidence.design_effects import design_effect
from fissure.firm.options import FirmOptions
from fissure.inference.dependence import Dependence
from fissure.inference.sandwich import mean_influences, variance_of
from tests.false_splits import holds_level
from tests.firm.made import assert_same_tree


def survey(response="amount", n_rows=3000):
    rng = np.random.default_rng(0)
    data = traits.clustered(rng, n_rows // 10, 10)
    data["y"] += data["e"] + (data["a"] > 0.6)
    data["w"] = rng.lognormal(0, 0.7, n_rows) * 300
    return data.assign(y=data["y"] > 1) if response == "bought" else data


def dated():
    data = traits.series(np.random.default_rng(0), 1500, 0.6)
    return data.assign(y=data["y"] + 2 * (data.index > 600) + (data["x"] > 0))


def assert_same_variances(tree, other):
    for node, twin in zip(tree.nodes, other.nodes, strict=True):
        np.testing.assert_allclose(node.variance.covariance, twin.variance.covariance, 1e-8, 1e-15)


@pytest.mark.parametrize("response", ["amount", "bought"])
@pytest.mark.parametrize("cluster", [None, "id"])
def test_variances_are_the_sandwiches_of_the_rows(response, cluster):
    data = survey(response)
    tree = fs.firm_tree("y ~ a + b + e", data, weights="w", cluster=cluster)
    assert "sampling weights" in str(tree)
    assert len(tree.leaves) > 2
    for node in tree.nodes:
        rows = tree.rows(node.id)
        values = pd.get_dummies(rows["y"]) if tree.classes else rows[["y"]]
        design = Dependence(clusters=cluster and pd.factorize(rows[cluster])[0])
        influences = mean_influences(values.to_numpy(float), rows["w"].to_numpy(), design)
        expected = variance_of(influences, design)
        assert node.n == len(rows)
        assert node.weight == pytest.approx(rows["w"].sum() / data["w"].mean())
        np.testing.assert_allclose(node.variance.covariance, expected.covariance)
        np.testing.assert_allclose(node.variance.df, expected.df)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_scale_of_sampling_weights_changes_nothing(factor):
    data = survey()
    tree, scaled = (
        fs.firm_tree("y ~ a + d + e", data.assign(w=data["w"] * by), weights="w")
        for by in (1, factor)
    )
    assert_same_tree(tree, scaled)
    assert_same_variances(tree, scaled)


def test_rounded_survey_weights_must_be_declared():
    data = survey().assign(w=lambda rows: rows["w"].round() + 30)
    with pytest.raises(fs.DataError, match="weight_type='sampling'"):
        fs.firm_tree("y ~ e", data, weights="w")
    assert fs.firm_tree("y ~ e", data, weights="w", weight_type="sampling").node(1).n == len(data)
    assert fs.firm_tree("y ~ e", data, weights="w", rules="chaid").node(1).n == data["w"].sum()


@pytest.mark.parametrize(
    ("data", "formula", "options"),
    [
        (survey(), "y ~ a + b + d + e", {"weights": "w"}),
        (survey("bought"), "y ~ a + b + d + e", {"weights": "w", "cluster": "id"}),
        (dated(), "y ~ day + x", {}),
        (dated().assign(day=range(1500)), "y ~ day + x", {}),
    ],
)
def test_every_source_gives_one_tree_and_it_saves(tmp_path, data, formula, options):
    frames = pytest.importorskip("dask.dataframe")
    tree = fs.firm_tree(formula, data, **options)
    assert options or tree.record.options["serial_along"] == "day"
    parts = frames.from_pandas(
        data.sample(frac=1, random_state=0, ignore_index=True), npartitions=3
    )
    parts.to_parquet(tmp_path / "rows", write_index=False)
    tree.save(tmp_path / "tree.json")
    loaded = fs.load(tmp_path / "tree.json")
    streamed = fs.firm_tree(formula, tmp_path / "rows", stream=True, **options)
    for other in (streamed, fs.firm_tree(formula, parts, **options)):
        assert_same_tree(tree, other)
        assert_same_variances(tree, other)
    assert_same_variances(tree, loaded)
    assert str(loaded.trace(data=data)) == str(tree.trace())


def test_a_design_effect_is_the_ratio_of_the_two_variances_of_a_difference():
    """With two equal groups that cross the clusters, the sandwich is that of a paired t test."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(2, 50, 4)) + rng.normal(size=(50, 1))  # by group, cluster and row
    units = np.stack([(y**power).sum(axis=2) for power in range(3)], axis=2)
    target, cells = Variable(name="y", kind="numeric"), units.sum(axis=1)
    design = Design(n_clusters=50)
    analyser = Analyser(target=target, variables=(), options=FirmOptions(), design=design)
    paired = np.diff(y.mean(axis=2), axis=0).var(ddof=1) / 50
    independent = y.var(axis=(1, 2)).sum() / 200
    effect = design_effect(analyser, cells, cells, np.arange(2), units)
    assert (effect.factor, effect.df) == pytest.approx((paired / independent, 49))


def test_a_steep_trend_is_not_taken_for_dependence():
    data = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400)})
    data["y"] = np.arange(400) ** 2 + np.random.default_rng(0).normal(size=400)
    assert len(fs.firm_tree("y ~ day", data).leaves) > 4


def test_bad_clusters_are_explained():
    data = survey()
    with pytest.raises(fs.DataError, match="all the rows in one cluster"):
        fs.firm_tree("y ~ e", data.assign(id=7), cluster="id")
    tree = fs.firm_tree("y ~ .", data.assign(id=data["id"].mask(data.index < 5)), cluster="id")
    assert tree.record.sample.dropped == {"missing id": 5}
    assert "id" not in tree.node(1).tests


@pytest.mark.simulation
@pytest.mark.parametrize(
    "splits",
    [
        lambda rng: traits.weighted("are lognormal", rng),
        lambda rng: traits.cluster_noise(60, 5, False, rng),
        lambda rng: traits.serial_noise(200, 0.6, rng),
        lambda rng: traits.noise("a tenth with three times the spread", 400, rng),
    ],
)
def test_noise_is_seldom_split(splits):
    rng = np.random.default_rng(1)
    assert holds_level(iter(lambda: splits(rng), None))
