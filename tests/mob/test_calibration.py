"""The default rules hold their level where large-sample theory does not."""

import itertools

import numpy as np
import pytest

import fissure as fs
from benchmarks.harness import simulation_margin
from benchmarks.study_mob import STUDIES
from fissure.mob.evidence import resampling
from fissure.mob.evidence.statistics import BETWEEN_LEVELS, LARGEST_LENGTH, Cells, cell_statistics
from fissure.mob.options import ModelTreeOptions
from fissure.mob.refit import rows_of
from fissure.mob.scores import information_proportions, standardized_scores
from tests.false_splits import holds_level
from tests.mob.samples import outline, p_values, subgroups


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("study", "name"),
    [
        ("hard", "tied values, rows sorted by the response"),
        ("hard", "rare levels, lognormal errors"),
        ("hard", "errors three times as wide where z1 > 0.8"),
        ("treatment", "linear, intercept + 1.5, coded 0/1"),
    ],
)
def test_false_splits(study, name):
    design = STUDIES[study][name]
    assert holds_level(design.splits("calibrated"))
    assert not holds_level(design.splits("partykit"))


@pytest.mark.simulation
def test_calibration_costs_little_power():
    calibrated, uncalibrated = STUDIES["power"]["effect + 0.6 where z1 > 0.5"].rates(120)
    assert calibrated > uncalibrated - 0.05 > 0.5


def test_information_by_cell_is_the_designs_cross_product():
    rows = subgroups()
    tree = fs.model_tree("y ~ x | age", rows, max_depth=0).record
    model, node, fit = tree.specification.model, rows_of(tree, rows), tree.nodes[0].fit
    scores = standardized_scores(model, node, fit, ModelTreeOptions())
    high = (rows["x"] > 1).to_numpy()
    cells = Cells(high.astype(np.int32), np.bincount(high).astype(float))
    found = information_proportions(model, node, fit, scores, cells.sums)
    X = node.data.X @ scores.transform
    np.testing.assert_allclose(found[1], np.linalg.solve(X.T @ X, X[high].T @ X[high]), atol=1e-8)


def test_a_treatment_test_does_not_depend_on_coding():
    frame = STUDIES["treatment"]["linear, effect + 1, coded 0/1"].table(np.random.default_rng(0))
    first, second = (
        fs.model_tree("y ~ x1 + x2 | z1 + z2 + z5", rows, test_coefficients="x2")
        for rows in (frame, frame.assign(x2=frame["x2"] - 0.5, x1=frame["x1"] + 10))
    )
    assert first.node(1).split.variable == "z1"
    assert outline(first) == outline(second)
    np.testing.assert_allclose(p_values(first), p_values(second), rtol=1e-7)


@pytest.mark.parametrize("form", [BETWEEN_LEVELS, LARGEST_LENGTH])
@pytest.mark.parametrize("counts", [[2, 8, 30, 60, 200], [3, 20, 100, 400, 900, 577]])
def test_the_sampler_has_the_tail_of_true_permutations(form, counts):
    rng, sizes, n = np.random.default_rng(0), np.array(counts, dtype=float), sum(counts)
    scores = rng.lognormal(size=(n, 1)) * np.column_stack([np.ones(n), rng.normal(size=n)])
    scores -= scores.mean(axis=0)
    starts = [0, *itertools.accumulate(counts[:-1])]
    shuffled = np.array([np.add.reduceat(scores[rng.permutation(n)], starts) for _ in range(6000)])
    sampler = resampling.permutations(scores, None, sizes, ordered=form == LARGEST_LENGTH)
    true, drawn = (
        cell_statistics(sums, sizes / n, form, 0.0) for sums in (shuffled, sampler.draw(rng, 30000))
    )
    for tail in (0.1, 0.05, 0.01):
        share = np.mean(drawn > np.quantile(true, 1 - tail))
        assert share == pytest.approx(tail, abs=simulation_margin(tail, 5000))
