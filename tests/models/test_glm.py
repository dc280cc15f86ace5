import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize
from statsmodels.genmod.families import links

import fissure as fs
from fissure.models import GLM
from tests.models import simulate

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")

families = sm.families
PEERS = [
    ("gaussian", GLM("gaussian"), lambda: families.Gaussian()),
    ("gaussian_log", GLM("gaussian", "log"), lambda: families.Gaussian(links.Log())),
    ("logistic", GLM("binomial"), lambda: families.Binomial()),
    ("logistic", GLM("binomial", "cauchit"), lambda: families.Binomial(links.Cauchy())),
    ("probit", GLM("binomial", "probit"), lambda: families.Binomial(links.Probit())),
    ("cloglog", GLM("binomial", "cloglog"), lambda: families.Binomial(links.CLogLog())),
    ("logistic", GLM("binomial", "loglog"), lambda: families.Binomial(links.LogLog())),
    ("binomial_counts", GLM("binomial"), lambda: families.Binomial()),
    ("poisson", GLM("poisson"), lambda: families.Poisson()),
    ("quasipoisson", GLM("quasipoisson"), lambda: families.Poisson()),
    ("gaussian_log", GLM("quasi", "sqrt", "mu"), lambda: families.Poisson(links.Sqrt())),
    ("gamma", GLM("gamma"), lambda: families.Gamma()),
    ("gamma", GLM("gamma", "identity"), lambda: families.Gamma(links.Identity())),
    ("gamma_log", GLM("gamma", "log"), lambda: families.Gamma(links.Log())),
    ("inverse_gaussian", GLM("inverse_gaussian"), lambda: families.InverseGaussian()),
]


@pytest.mark.parametrize(
    ("name", "model", "family"), PEERS, ids=lambda value: getattr(value, "title", "")
)
def test_leaves_match_statsmodels(name, model, family):
    rng = np.random.default_rng(2)
    z = rng.random(900)
    frame = simulate.table(name, rng, np.where(z > 0.4, 0.3, -0.6))
    frame = frame.assign(z=z, w=rng.integers(1, 3, 900), o=rng.normal(0, 0.02, 900))
    formula = f"{simulate.left_side(frame)} ~ x1 + x2 | z"
    tree = fs.model_tree(formula, frame, model=model, weights="w", offset="o", max_depth=1)
    assert len(tree.leaves) == 2
    for leaf in tree.leaves:
        rows = frame[tree.apply(frame) == leaf.id]
        cases = rows.loc[rows.index.repeat(rows["w"])]
        y = cases["y"] if "y" in cases else cases[["successes", "failures"]]
        peer = sm.GLM(y, sm.add_constant(cases[["x1", "x2"]]), family(), offset=cases["o"])
        peer = peer.fit(tol=1e-13, scale="X2" if model.has_dispersion else None)
        np.testing.assert_allclose(leaf.fit.coefficients, peer.params, atol=1e-5)
        np.testing.assert_allclose(leaf.fit.covariance, peer.cov_params(), rtol=1e-4, atol=1e-8)
        np.testing.assert_allclose(tree.predict(cases, kind="mean"), peer.mu, rtol=1e-4)
        dispersion = peer.deviance / len(cases) if model.has_dispersion else 1.0
        expected = peer.deviance if model.is_quasi else -peer.model.loglike(peer.params, dispersion)
        assert leaf.objective == pytest.approx(expected, rel=1e-8)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=200), rng.poisson(2, 200)
    return pd.DataFrame(
        {"x": x, "z": rng.random(200), "dose": rng.integers(2, size=200), "k": counts}
    )


@pytest.mark.parametrize(
    ("model", "formula", "response"),
    [
        ("logistic", "y ~ x | z", lambda f: f.x > 0),
        (GLM("binomial", "probit"), "y ~ dose | z", lambda f: (f.dose == 1) | (f.k > 2)),
        ("poisson", "y ~ dose | z", lambda f: f.k * f.dose),
        ("negative_binomial", "y ~ dose | z", lambda f: f.k**2 * f.dose),
        ("multinomial", "y ~ dose | z", lambda f: (f.k % 3) * f.dose),
    ],
)
def test_separation_stops_with_finite_predictions_and_no_errors(frame, model, formula, response):
    tree = fs.model_tree(formula, frame.assign(y=response(frame)), model=model)
    assert [node.stop_reason for node in tree.nodes] == ["separation"]
    assert tree.coefficients()["std_error"].isna().all()
    assert np.isfinite(tree.predict(frame, kind="proba" if tree.classes else "mean")).all()


def test_nearly_separated_rows_are_not_flagged(frame):
    y = (frame.x > 0) ^ (frame.x == frame.x[frame.x > 0.05].min())
    assert (
        not fs.model_tree("y ~ x | z", frame.assign(y=y), model="logistic").nodes[0].fit.separated
    )


def test_aliased_columns_have_no_coefficient_and_change_nothing(frame):
    plain, padded = (
        fs.model_tree(f"k ~ {terms} | z", frame, model="poisson").nodes[0]
        for terms in ("x + dose", "x + I(1e9 * x + 3) + dose")
    )
    assert np.isnan(padded.fit.coefficients[2])
    np.testing.assert_allclose(np.delete(padded.fit.coefficients, 2), plain.fit.coefficients)


def test_an_optimum_on_the_edge_of_the_valid_means_is_reached(frame):
    y = 1.0 * (frame.x + frame.z > 0.8)
    model, data = simulate.bind(GLM("binomial", "log"), frame.assign(y=y), "x")
    fit = model.fit(data)

    def loss(b):
        eta = np.minimum(data.X @ b, -1e-12)
        return -np.sum(y * eta + (1 - y) * np.log(-np.expm1(eta)))

    inside = optimize.LinearConstraint(data.X, ub=0)
    peer = optimize.minimize(loss, [-2.0, 0.0], method="SLSQP", constraints=inside, tol=1e-12)
    assert fit.objective == pytest.approx(peer.fun, rel=1e-7)
    assert "edge of the valid means" in fit.notes[0]
    np.testing.assert_allclose(model.scores(data, fit).sum(axis=0), 0, atol=1e-9)


def test_the_second_declared_class_is_the_success(frame):
    frame["y"] = np.where(frame.k > 2, "high", "low")
    tree = fs.model_tree(
        "y ~ x | z", frame, model="logistic", types={"y": fs.Nominal(["low", "high"])}
    )
    assert tree.classes == ("low", "high")
    assert tree.predict_proba(frame)[:, 1].mean() == pytest.approx((frame.k > 2).mean())
    predicted = tree.predict(frame.head(2).assign(x=[0.0, np.nan]))
    assert predicted[0] == "low"
    assert pd.isna(predicted[1])


@pytest.mark.parametrize(
    ("model", "left", "message"),
    [
        ("logistic", "k", "needs two"),
        ("logistic", "I(0 * k)", "only the value"),
        ("logistic", "cbind(k, x)", "'x' must be a count"),
        ("logistic", "cbind(k, dose, x)", "two counts"),
        ("poisson", "I(k / 3)", "must be a count"),
        ("gamma", "k", "must be positive"),
        ("negative_binomial", "x", "must be a count"),
        ("beta", "dose", "strictly between 0 and 1"),
        ("multinomial", "x", "the limit is 50"),
        ("poisson", "Surv(k, dose)", "one response"),
    ],
)
def test_a_wrong_response_is_named(frame, model, left, message):
    with pytest.raises(fs.FissureError, match=message):
        fs.model_tree(f"{left} ~ z", frame, model=model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["binomal"], "binomial"),
        (["poisson", "logit"], "for proportions"),
        (["gamma", "log", "mu"], "quasi"),
    ],
)
def test_a_wrong_option_is_named(arguments, message):
    with pytest.raises(fs.FissureError, match=message):
        GLM(*arguments)


def test_overflowing_regressors_are_refused(frame):
    with pytest.raises(fs.FissureError, match="Rescale"):
        fs.model_tree("k ~ I(1e200 * x) | z", frame, model="poisson")


@pytest.mark.parametrize("empty", ["a", "c"])
@pytest.mark.parametrize("name", ["logistic", "poisson", "negative_binomial", "weibull", "cox"])
def test_a_level_with_no_events_costs_only_its_own_coefficient(name, empty):
    rng = np.random.default_rng(2)
    z, centre = rng.random(900), rng.choice(list("abcd"), 900, p=[0.1, 0.4, 0.1, 0.4])
    rows = simulate.table(name, rng, np.where(z > 0.5, 0.6, -0.6)).assign(z=z, centre=centre)
    rows.loc[centre == empty, "event" if "event" in rows else "y"] = 0
    formula = f"{simulate.left_side(rows)} ~ x1 + centre | z"
    tree, without = (
        fs.model_tree(formula, table, model=name, max_depth=1)
        for table in (rows, rows[centre != empty])
    )
    assert tree.nodes[0].split.variable == "z"
    assert "centrec" in tree.nodes[0].fit.unbounded
    tables = [t.coefficients(1).set_index("term") for t in (tree, without)]
    found, expected = (table.loc["x1", ["estimate", "std_error"]].tolist() for table in tables)
    assert found == pytest.approx(expected, rel=0.01)
    assert found[0] == pytest.approx(expected[0], rel=1e-6)
    assert np.isnan(tables[0].loc["centrec", "std_error"])
    assert np.isnan(tables[0].loc["centreb", "std_error"]) == (empty == "a")
    if name in ("logistic", "poisson"):
        assert tree.predict(rows[centre == empty], kind="mean").max() < 1e-9
