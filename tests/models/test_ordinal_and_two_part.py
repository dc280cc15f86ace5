"""Nodes on the edge of the ordinal, zero-inflated and hurdle models, and what those refuse."""

import numpy as np
import pytest

import fissure as fs
from tests.models import simulate


def rows_of(name, n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    return simulate.table(name, rng, np.zeros(n_rows)).assign(z=rng.random(n_rows))


@pytest.mark.parametrize("absent", [[0], [1], [3], [0, 1], [1, 2], [2, 3]])
def test_a_node_without_some_classes_is_the_model_of_the_others(absent):
    rows = rows_of("ordinal")
    model, data = simulate.bind("ordinal", rows)
    data = data.take(~rows.y.isin(absent).to_numpy())
    smaller, own = simulate.bind("ordinal", rows[~rows.y.isin(absent)])
    fit, expected = model.fit(data), smaller.fit(own)
    assert not fit.separated
    assert bool(fit.unbounded) == (0 in absent or 3 in absent)
    assert fit.objective == pytest.approx(expected.objective, rel=1e-9)
    np.testing.assert_allclose(fit.covariance[:2, :2], expected.covariance[:2, :2], rtol=1e-4)
    shares = model.predict(fit, data, "proba")
    np.testing.assert_allclose(shares[:, absent], 0, atol=1e-12)
    present = np.delete(shares, absent, axis=1)
    np.testing.assert_allclose(present, smaller.predict(expected, own, "proba"), atol=1e-7)
    scores, others = model.scores(data, fit), smaller.scores(own, expected)
    np.testing.assert_allclose(scores[:, np.abs(scores).max(axis=0) > 1e-9], others, atol=1e-6)


def test_without_extra_zeros_the_count_is_fitted_and_split_alone():
    rng = np.random.default_rng(1)
    z = rng.random(600)
    rows = simulate.table("poisson", rng, 0.6 * (z > 0.5)).assign(z=z)
    rows.loc[rows.index[rows.y == 0][20:], "y"] = 1
    tree = fs.model_tree("y ~ x1 | 1 | z", rows, model="zero_inflated_poisson", max_depth=1)
    plain = fs.model_tree("y ~ x1 | z", rows, model="poisson", max_depth=1)
    assert tree.nodes[0].fit.unbounded == ("(zero)_(Intercept)",)
    assert tree.nodes[0].split.log_p == pytest.approx(plain.nodes[0].split.log_p, rel=1e-3)
    found, expected = (t.coefficients([1])[["estimate", "std_error"]][:2] for t in (tree, plain))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_hurdles_logit_is_the_logistic_fit_even_where_the_count_has_no_rows():
    rows = rows_of("hurdle_poisson").assign(arm=lambda t: 1.0 * (t.x2 > 1))
    model, data = simulate.bind(
        "hurdle_poisson", rows.assign(y=rows.y * (1 - rows.arm)), "x1 + arm"
    )
    fit = model.fit(data)
    assert np.isnan(fit.coefficients[2])
    assert fit.unbounded == ("(zero)_arm",)
    logistic, own = simulate.bind("logistic", rows[rows.arm == 0].assign(y=lambda t: t.y > 0), "x1")
    np.testing.assert_allclose(fit.coefficients[3:5], logistic.fit(own).coefficients, rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in simulate.MODELS if name[:4] in ("zero", "hurd")])
def test_the_mean_and_the_chance_of_zero_are_those_of_the_likelihood(name):
    rows = rows_of(name)
    node = fs.FittedModel.of(fs.model_tree("y ~ x1 | z", rows, model=name, max_depth=0).record, 1)
    one, counts = rows.head(1), np.arange(400)
    shares = np.exp(node.log_likelihoods(one.loc[[0] * 400].assign(y=counts)))
    assert shares.sum() == pytest.approx(1)
    assert node.predict(one)[0] == pytest.approx(shares @ counts)
    assert node.predict(one, kind="zero")[0] == pytest.approx(shares[0])


@pytest.mark.parametrize(
    ("formula", "model", "message"),
    [
        ("text ~ x1 | z", "ordinal", "no declared order"),
        ("y ~ 0 + x1 | z", "ordinal", "cannot be left out"),
        ("I(y + 1) ~ x1 | z", "hurdle_poisson", "has no zeros"),
        ("x2 ~ x1 | z", "zero_inflated_poisson", "must be a count"),
    ],
)
def test_refusals(formula, model, message):
    rows = rows_of("ordinal").assign(text=lambda t: np.array(["no", "low", "mid", "high"])[t.y])
    with pytest.raises(fs.FissureError, match=message):
        fs.model_tree(formula, rows, model=model)
