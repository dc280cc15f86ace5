"""Searches of GLMs and nonlinear models, as users meet them."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fissure as fs
from fissure.forward.core.records import Flag
from tests.cases import table
from tests.forward.kinds import calcium_model, glm_table, saturation, uptake_table

VASO = "y ~ log(volume) + log(rate)"


def counts(n_rows=120, intercept=2.0, seed=0):
    return glm_table(np.random.default_rng(seed), n_rows, "poisson", "log", intercept, 0.5)


@pytest.mark.parametrize(
    ("family", "link", "intercept", "wrong"),
    [
        ("poisson", "log", 2, 60),
        ("poisson", "log", -1, 12),
        ("poisson", "sqrt", 4, 80),
        ("gamma", "inverse", 2, 5),
        ("inverse_gaussian", "log", 0, 10**4),
    ],
)
def test_a_masked_cluster_is_found(family, link, intercept, wrong):
    data = glm_table(np.random.default_rng(0), 120, family, link, intercept, 0.4)
    model = fs.models.GLM(family, link)
    assert len(fs.forward_search("y ~ .", data, model=model).outliers) == 0
    data.loc[:9, ["x1", "x2"]] = data[["x1", "x2"]] / 4 - 1
    data.loc[:9, "y"] = wrong
    search = fs.forward_search("y ~ .", data, model=model)
    assert list(search.outliers) == list(range(10))
    assert json.dumps(search.to_dict(), allow_nan=False)


def test_the_text_says_which_conclusions_change():
    data = counts()
    data.loc[:9, ["x1", "y"]] = -2.5, 90
    text = " ".join(str(fs.forward_search("y ~ .", data, model="poisson")).split())
    assert "The outliers reverse the sign of x1" in text
    assert "The log link is rejected only when the outliers are in" in text


def test_mislabelled_binary_rows_are_found_and_those_waiting_for_balance_are_not():
    data = glm_table(np.random.default_rng(1), 300, "binomial", "logit", -1, 2)
    data.loc[:3, ["x1", "x2", "y"]] = -4, -4, 1
    assert list(fs.forward_search("y ~ .", data, model="logistic").outliers) == [0, 1, 2, 3]


def test_overdispersed_counts_are_not_outliers_to_a_quasi_family():
    data = counts(300)
    data["y"] = np.random.default_rng(1).negative_binomial(2 * np.exp(data["x1"] / 2), 0.2)
    assert len(fs.forward_search("y ~ .", data, model="poisson", rules="fsda").outliers) > 10
    assert len(fs.forward_search("y ~ .", data, model=fs.models.GLM("quasipoisson")).outliers) == 0


def test_the_verdict_does_not_depend_on_threads():
    one, two = (
        fs.forward_search("y ~ .", counts(60), model="poisson", n_threads=n) for n in (1, 2)
    )
    assert one.verdict.threshold == two.verdict.threshold


def test_simulated_envelopes_hold_a_clean_search():
    envelopes = fs.forward_search("y ~ .", counts(200, 0.5), model="poisson").envelopes(
        [0.001, 0.999]
    )
    statistic, _, lower, upper = envelopes.dropna().to_numpy().T
    assert len(statistic) > 60
    assert ((lower < statistic) & (statistic < upper) & (upper < 2 * statistic)).all()


def test_vaso_is_balanced_separated_and_ends_alike_from_any_start():
    data = table("vaso.csv")
    for start in (None, [8, 15, 27], [0, 6, 20]):
        search = fs.forward_search(VASO, data, model="logistic", start=start)
        assert set(search.entry_order[-2:]) == {3, 23}
        assert search.t_values().loc[:36].isna().all(axis=None)
        assert search.curves.loc[:36, "link_test"].isna().all()
        for m in range(4, 40):
            assert data["y"].iloc[search.subset(m)].sum() == round(m * 20 / 39)


def test_a_start_is_used_whole():
    search = fs.forward_search("y ~ .", counts(), model="poisson", start=range(15))
    assert list(search.subset(15)) == list(range(15))
    assert search.curves.index[0] == 15
    assert "No verdict" in str(
        fs.forward_search("y ~ .", counts(), model="poisson", start=range(120), rules="fsda")
    )


def test_data_that_are_separated_throughout():
    data = counts(60).assign(y=lambda d: d["x1"] > 0)
    search = fs.forward_search("y ~ .", data, model="logistic")
    assert (search.record.trace.flags == Flag.SEPARATED).all()
    assert len(search.outliers) == 0
    assert "separated" in str(search)


def test_rare_levels_and_a_level_of_zeros():
    data = counts(100).assign(level=["rare"] * 3 + ["zeros"] * 4 + ["usual"] * 93)
    data.loc[3:6, "y"], data.loc[50:55, "y"] = 0, 150
    search = fs.forward_search("y ~ .", data, model="poisson")
    assert list(search.outliers) == list(range(50, 56))


def test_a_row_whose_mean_is_not_valid_enters_last():
    data = glm_table(np.random.default_rng(0), 80, "gamma", "inverse", 2, 0.5)
    data.loc[0, ["x1", "x2", "y"]] = -8, -8, 1
    search = fs.forward_search("y ~ .", data, model=fs.models.GLM("gamma"))
    assert np.isinf(search.residuals(79)[0])
    assert search.entry_order[-1] == 0
    everything = search.summary().query("fit == 'all'")["estimate"]
    assert_allclose(search.coefficients().loc[80], everything, rtol=1e-6)


def test_an_exact_fit():
    data = counts(60).assign(y=lambda d: np.exp(d["x1"]))
    data.loc[:2, "y"] *= 1.5
    search = fs.forward_search("y ~ .", data, model=fs.models.GLM("gamma", "log"))
    assert list(search.outliers) == [0, 1, 2]
    assert "fits 57 rows exactly" in str(search)


def test_other_models_are_refused():
    with pytest.raises(fs.OptionError, match="no forward search for the beta"):
        fs.forward_search("y ~ .", counts().assign(y=lambda d: (d.y + 1) / 99), model="beta")


def test_nonlinear_outliers():
    data = uptake_table(np.random.default_rng(0), 70)
    options = {"model": calcium_model(), "n_subsets": 60}
    assert len(fs.forward_search("y ~ x1", data, **options).outliers) == 0
    data.loc[:9, ["x1", "y"]] = np.column_stack([np.linspace(13, 15, 10), np.full(10, 7)])
    search = fs.forward_search("y ~ x1", data, **options)
    assert list(search.outliers) == list(range(10))
    assert "The outliers move b0" in str(search)
    replayed = fs.forward_search("y ~ x1", data, model=calcium_model(), start=search.start)
    assert_array_equal(replayed.entry_order, search.entry_order)


def test_a_nonlinear_step_that_cannot_be_fitted_is_flagged():
    def jacobian(X, beta):
        decay = np.exp(-beta[1] * X[:, 0])
        return np.column_stack([1 - decay, beta[0] * X[:, 0] * decay])

    def mean(X, beta):
        return saturation(X, beta) * (np.nan if len(X) == 12 else 1)

    model = fs.models.Nonlinear(mean, [4, 0.2], jacobian)
    search = fs.forward_search("cal ~ time", table("calcium.csv"), model=model, n_subsets=30)
    assert list(search.curves.index[search.record.trace.flags == Flag.RANK_DEFICIENT]) == [12]
    assert_array_equal(search.residuals(12), search.residuals(11))


def test_a_linear_mean_gives_the_linear_search():
    data = counts(50).astype(float).assign(y=lambda d: d["y"] + d["x2"])
    model = fs.models.Nonlinear(lambda X, b: b[0] + b[1] * X[:, 0], [1, 1])
    curves = fs.forward_search("y ~ x1", data, model=model, start=range(5)).curves
    expected = fs.forward_search("y ~ x1", data, start=range(5), spread="constant").curves
    assert_allclose(curves, expected[curves.columns], rtol=1e-5)


def test_a_mean_that_ignores_a_parameter():
    model = fs.models.Nonlinear(lambda X, b: b[0] * X[:, 0], [1, 1])
    with pytest.raises(fs.FitError, match="does not depend on 'b1'"):
        fs.forward_search("cal ~ time", table("calcium.csv"), model=model, n_subsets=10)


@pytest.mark.parametrize("n_levels", [3, 6, 11])
@pytest.mark.parametrize("model", ["poisson", "logistic", "gamma"])
def test_a_factor_gets_a_robust_start(model, n_levels):
    rng = np.random.default_rng(n_levels)
    data = {"g": [f"g{i % n_levels}" for i in range(12 * n_levels)]}
    size = len(data["g"])
    y = {"poisson": rng.poisson(30, size), "logistic": rng.integers(2, size=size)}
    search = fs.forward_search(
        "y ~ g", data | {"y": y.get(model, rng.gamma(9, size=size))}, model=model
    )
    assert len({data["g"][row] for row in search.start}) == n_levels
    assert len(search.outliers) == 0


def test_outlying_counts_are_found_under_a_factor():
    data = {"g": list("abcdef") * 20, "y": np.random.default_rng(0).poisson(20, 120)}
    data["y"][[3, 40]] = 90
    assert fs.forward_search("y ~ g", data, model="poisson").outliers.tolist() == [3, 40]
    assert fs.diagnose("y ~ g", data, model="poisson").outliers.tolist() == [3, 40]
