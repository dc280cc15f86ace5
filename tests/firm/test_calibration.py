"""The default rules keep their level where the manual's do not."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import fissure as fs
from benchmarks.traits import firm_trees as traits
from fissure.data.types import Variable
from fissure.firm.analyser import Analyser
from fissure.firm.grouping.analysis import LOG_P, LOG_P_SAFE
from fissure.firm.options import FirmOptions
from tests.false_splits import holds_level
from tests.firm.made import assert_same_tree

UNEVEN = [0.3, 0.2, 0.15, 0.1, 0.08, 0.06, 0.04, 0.03, 0.02, 0.02]


@pytest.mark.simulation
@pytest.mark.parametrize(
    "draw", [lambda rng: rng.lognormal(size=100), lambda rng: rng.random(100) < 0.05]
)
def test_noise_is_seldom_split(draw):
    def splits(rules):
        rng = np.random.default_rng(0)
        noise = pd.DataFrame(rng.choice(10, (100, 5), p=UNEVEN)).add_prefix("x")
        while True:
            tree = fs.firm_tree("y ~ .", noise.assign(y=draw(rng)), rules=rules, max_depth=1)
            yield len(tree.nodes) > 1

    assert holds_level(splits("calibrated"))
    assert not holds_level(splits("firm"))


def test_the_choice_of_the_number_of_groups_is_allowed_for():
    """With four ordered categories, Bonferroni's p-value is too small even for normal data."""
    n_draws, size, alpha = 150_000, 1e6, 0.01
    analyser = Analyser(
        target=Variable(name="y", kind="numeric"),
        variables=(Variable(name="x", kind="ordinal", levels=(1, 2, 3, 4)),),
        options=FirmOptions(),
    )
    tables = np.zeros((n_draws, 5, 3))
    tables[:, 1:] = size
    tables[:, 1:, 1] = np.random.default_rng(0).normal(0, math.sqrt(size), (n_draws, 4))
    shapes = np.tile([[-math.sqrt(3), 0, math.sqrt(3)], [1 / 6, 2 / 3, 1 / 6]], (n_draws, 1, 1))
    n_rejected = (analyser.analyse(tables, shapes).results[:, 0] < math.log(alpha)).sum(axis=0)
    assert n_rejected[LOG_P_SAFE] <= stats.binom.isf(0.01, n_draws, alpha) < n_rejected[LOG_P]


def cramer_deviance(x, y):
    """The cautious statistic from the rows themselves, by a general optimiser."""
    centred, total = y - y.mean(), 0.0

    def best_tilt(values, mean):
        def loss(tilt):
            return special.logsumexp(tilt * values, b=1 / len(values)) - tilt * mean

        return optimize.minimize_scalar(loss, bounds=(0, 20), options={"xatol": 1e-12})

    for group in np.unique(x):
        n, gap = (x == group).sum(), centred[x == group].mean()
        values = centred * np.sign(gap)
        tilted = special.softmax(best_tilt(values, abs(gap)).x * values)
        jump = (tilted @ values**3 - 3 * abs(gap) * y.var()) / (tilted @ values**2)
        total -= 2 * n * best_tilt(values, max(abs(gap) - max(jump, 0) / (2 * n), 0)).fun
    return total


@pytest.mark.parametrize("seed", range(3))
def test_the_binned_response_gives_the_rate_of_the_rows(seed):
    rng = np.random.default_rng(seed)
    x = rng.random(5000) < 0.03
    y = rng.lognormal(size=5000) * (1 + 1.5 * x)
    table = fs.firm_tree("y ~ x", {"x": x, "y": y}).node(1).tests.tables[0]
    # A design effect of its own keeps the guard against unequal spreads out of it.
    settings = table.analyser.settings._replace(design_effect=1 + 1e-12)
    found = table.analyser.analyse_one(table.cells, table.shape, 0, settings, table.groups)
    assert found[LOG_P_SAFE] == pytest.approx(stats.chi2.logsf(cramer_deviance(x, y), 1), 0.01)
    assert found[LOG_P] < 1.5 * found[LOG_P_SAFE]


@pytest.mark.parametrize("n_rows", [200, 20_000])
def test_one_outlier_neither_makes_a_split_nor_hides_one(n_rows):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"rare": np.arange(n_rows) < 0.1 * n_rows, "y": rng.normal(size=n_rows)})
    data["real"] = rng.random(n_rows) < 0.5
    data["y"] -= 0.5 * data["rare"] * (n_rows < 1000)  # so that the other cases add no evidence
    data.loc[0, "y"] = 10 * math.sqrt(n_rows)
    assert fs.firm_tree("y ~ rare", data, rules="firm").node(1).split.log_p < math.log(0.01)
    assert len(fs.firm_tree("y ~ rare", data).nodes) == 1
    data["y"] += (8 if n_rows < 1000 else 0.6) * data["real"]
    assert fs.firm_tree("y ~ rare + real", data).node(1).split.variable == "real"


DOUBTFUL = pd.DataFrame({"x": [0, 0, 1, 1], "y": list("abab"), "w": [95, 5, 7, 3]})


def test_permutations_settle_a_doubtful_split_as_the_exact_test_would():
    split = fs.firm_tree("y ~ x", DOUBTFUL, weights="w", alpha_split=0.04).node(1).split
    exact = stats.fisher_exact([[95, 5], [7, 3]]).pvalue
    assert math.exp(split.log_p) < exact / 5
    assert math.exp(split.log_p_adjusted) == pytest.approx(exact, rel=0.6)


def doubtful_table():
    for seed in itertools.count():
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.choice(10, (60, 3), p=UNEVEN)).add_prefix("x")
        data["w"] = rng.integers(1, 3, 60)
        data["y"] = rng.lognormal(size=60) + data["x0"] / 4
        tree = fs.firm_tree("y ~ .", data, weights="w")
        if tree.node(1).split and tree.node(1).split.permuted:
            return data, tree
    return None


def test_a_permuted_split_depends_on_neither_order_nor_weights_nor_source(tmp_path):
    data, tree = doubtful_table()
    repeated = data.loc[data.index.repeat(data["w"])].drop(columns="w")
    shuffled = repeated.sample(frac=1, random_state=0)
    assert_same_tree(tree, fs.firm_tree("y ~ .", shuffled, n_threads=1))
    shuffled[:30].to_parquet(tmp_path / "a.parquet")
    shuffled[30:].to_parquet(tmp_path / "b.parquet")
    assert_same_tree(tree, fs.firm_tree("y ~ .", tmp_path, stream=True))
    assert "(by permutation)" in str(tree)


@pytest.mark.parametrize(("sigma", "ratio"), [(1, 4), (1, 1.3), (2, 4), (2, 1.15)])
def test_clipping_a_wider_skewed_group_makes_no_split(sigma, ratio):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"wide": np.arange(4000) < 600})
    errors = rng.lognormal(0, sigma, 4000) * pd.Series(np.where(data["wide"], ratio, 1))
    data["y"] = errors - errors.groupby(data["wide"]).transform("mean")
    assert len(fs.firm_tree("y ~ wide", data).nodes) == 1
    assert fs.firm_tree("y ~ wide", data.assign(y=errors * (1 + data["wide"]))).node(1).split


@pytest.mark.parametrize("rates", [(0.3, 0.1), (0.9, 0.5)])
def test_amounts_of_one_mean_are_not_split_by_their_share_of_zeros(rates):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"rare": np.arange(4000) < 1000})
    amounts = rng.lognormal(0, 1.5, 4000) * (rng.random(4000) < np.take(rates, data["rare"] * 1))
    data["y"] = amounts / pd.Series(amounts).groupby(data["rare"]).transform("mean")
    assert len(fs.firm_tree("y ~ rare", data).nodes) == 1


@pytest.mark.simulation
def test_shocks_that_a_date_shares_are_no_segments():
    rng, weeks = np.random.default_rng(0), np.arange(600) % 30
    data = pd.DataFrame({"week": pd.date_range("2020-01-01", periods=30, freq="W")[weeks]})
    samples = (rng.normal(size=600) + rng.normal(0, 0.4, 30)[weeks] for _ in range(200))
    trees = (fs.firm_tree("y ~ week", data.assign(y=y), max_depth=1) for y in samples)
    assert np.mean([len(tree.nodes) > 1 for tree in trees]) <= 0.08  # 5%, and two standard errors


@pytest.mark.simulation
def test_a_short_series_is_not_cut_into_its_runs():
    rng = np.random.default_rng(0)
    assert np.mean([traits.serial_noise(40, 0.5, rng) for _ in range(200)]) <= 0.1  # 7% is the aim


def test_an_episode_in_independent_days_is_not_called_correlation():
    data = traits.series(np.random.default_rng(0), 300, 0.0)
    data["y"] += 3 * ((data.index >= 120) & (data.index < 180))
    tree = fs.firm_tree("y ~ day", data)
    assert len(tree.leaves) == 3
    assert tree.record.options["serial_along"] is None
