"""Models that users bring: a fitting function, or a `NodeModel` of their own."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.othermod.betareg import BetaModel

import fissure as fs
from fissure.models import Custom, Fit, NodeModel
from tests.mob.samples import FORMULA, outline, p_values, subgroups


def least_squares(y, X, weights, offset, start):
    root = np.sqrt(weights)
    coefficients = np.linalg.lstsq(X * root[:, None], (y - offset) * root)[0]
    residuals = y - offset - X @ coefficients
    scores = X * (weights * residuals)[:, None]
    return {"coefficients": coefficients, "objective": weights @ residuals**2, "scores": scores}


@pytest.fixture(scope="module")
def frame():
    frame = subgroups(300, effect=1.5)
    counts = np.random.default_rng(0).poisson(np.exp(frame["y"] / 3))
    return frame.assign(counts=counts, high=np.where(frame["y"] > 0, "yes", "no"))


def test_a_function_grows_the_built_in_tree(frame):
    options = {"weights": "w", "offset": "score", "data": frame.assign(w=frame.index % 3 + 1)}
    options |= {"calibrate": False, "max_depth": 2}
    model = Custom(least_squares, predict=lambda b, X, offset: X @ b + offset)
    own, built_in = (fs.model_tree(FORMULA, model=m, **options) for m in (model, "linear"))
    assert outline(own) == outline(built_in)
    np.testing.assert_allclose(own.tests()["log_p"], built_in.tests()["log_p"], rtol=1e-7)
    np.testing.assert_allclose(own.predict(frame), built_in.predict(frame))
    assert list(own.node(1).coefficients) == ["(Intercept)", "x"]


@pytest.mark.parametrize(
    ("response", "fit", "built_in"),
    [
        ("y", lambda y, X, *_: sm.OLS(y, X).fit(), lambda: fs.models.GLM("gaussian")),
        ("high", lambda y, X, *_: sm.Logit(y, X).fit(disp=0), lambda: "logistic"),
        ("counts", lambda y, X, *_: sm.GLM(y, X, sm.families.Poisson()).fit(), lambda: "poisson"),
    ],
)
def test_a_statsmodels_result_works_as_it_is(frame, response, fit, built_in):
    formula = f"{response} ~ x | age + region"
    options = {"max_depth": 1, "std_errors": "model"}
    own, other = (fs.model_tree(formula, frame, model=m, **options) for m in (fit, built_in()))
    assert len(own.leaves) == 2
    assert outline(own) == outline(other)
    assert own.aic == pytest.approx(other.aic)
    np.testing.assert_allclose(own.predict(frame), other.predict(frame, kind="mean"), rtol=1e-5)
    errors = [tree.coefficients()["std_error"] for tree in (own, other)]
    np.testing.assert_allclose(*errors, rtol=1e-3)
    assert own.fitted_model(2).nobs == own.node(2).n


@pytest.mark.parametrize(
    ("left", "fit", "built_in"),
    [
        ("Surv(time, seen)", lambda y, X, *_: sm.PHReg(y[:, 0], X[:, 1:], y[:, 1]).fit(), "cox"),
        ("grade", lambda y, X, *_: sm.MNLogit(y, X).fit(disp=0), "multinomial"),
        ("share", lambda y, X, *_: BetaModel(y, X).fit(method="newton", disp=0), "beta"),
    ],
)
def test_other_statsmodels_results_give_the_built_in_test(frame, left, fit, built_in):
    rows = frame.assign(time=np.exp(frame["y"]), seen=frame["score"] < 0.8)
    rows = rows.assign(grade=pd.qcut(rows["y"], 3, [*"abc"]), share=1 / (1 + rows["time"]))
    options = {"alpha": 1, "max_depth": 1, "efficient_scores": False}  # or Cox's is stratified
    own, other = (
        fs.model_tree(f"{left} ~ x | region", rows, model=model, **options)
        for model in (fit, built_in)
    )
    statistics = [tree.node(1).tests["region"].statistic for tree in (own, other)]
    assert statistics[0] == pytest.approx(statistics[1], rel=1e-4)
    assert outline(own) == outline(other)


def test_scores_are_read_only_for_a_nodes_own_fit(frame):
    sizes = []

    def lazy(*arguments):
        result = least_squares(*arguments)
        return result | {"scores": lambda: sizes.append(len(arguments[0])) or result["scores"]}

    tree = fs.model_tree(FORMULA, frame, model=lazy)
    assert sorted(sizes) == sorted(node.n for node in tree.nodes if node.tests)


def test_a_candidate_that_raises_is_skipped_and_counted(frame):
    def fussy(y, *rest):
        if len(y) < 60:
            raise np.linalg.LinAlgError("too few rows")
        return least_squares(y, *rest)

    tree = fs.model_tree("y ~ x | age", frame, model=fussy, max_depth=1)
    left = frame["age"].value_counts().sort_index().cumsum()
    n_failed = np.minimum(left, 300 - left).between(20, 59).sum()
    assert tree.node(1).split.threshold == 40
    assert f"could not be fitted: {n_failed}." in str(tree)


@pytest.mark.parametrize(
    ("fit", "error", "message"),
    [
        (lambda *_: 1 / 0, fs.FitError, "raised ZeroDivisionError"),
        (lambda y, X: None, fs.FitError, r"called as fit\(y, X, weights, offset, start\)"),
        (lambda *_: SimpleNamespace(coefficients=[1]), fs.OptionError, "no 'objective'"),
        (lambda *a: least_squares(*a) | {"objective": np.nan}, fs.FitError, "must be finite"),
        (lambda *a: least_squares(*a) | {"scores": a[0]}, fs.OptionError, "scores of shape"),
        (lambda *a: least_squares(*a) | {"scores": a[1] * np.nan}, fs.FitError, "not finite"),
        (lambda *a: least_squares(*a) | {"names": ["a"]}, fs.OptionError, "2 different names"),
    ],
)
def test_a_root_that_cannot_be_fitted_is_an_error(frame, fit, error, message):
    with pytest.raises(error, match=message):
        fs.model_tree(FORMULA, frame, model=fit)


def test_a_saved_tree_predicts_once_it_is_given_its_model(frame, tmp_path):
    model = Custom(least_squares, predict=lambda b, X, offset: X @ b)
    tree = fs.model_tree(FORMULA, frame, model=model, max_depth=1)
    tree.save(tmp_path / "tree.json")
    assert (fs.load(tmp_path / "tree.json").apply(frame) == tree.apply(frame)).all()
    loaded = fs.load(tmp_path / "tree.json", model=model)
    np.testing.assert_array_equal(loaded.predict(frame), tree.predict(frame))


@dataclass(frozen=True)
class Outside(NodeModel):
    """Least squares again, through nothing but the protocol."""

    names: tuple[str, ...] = ()

    def bind(self, response, regressors, precision_regressors=()):
        return replace(self, names=regressors)

    def _solved(self, data):
        return least_squares(data.y[:, 0], data.X, data.weights, data.offset, None)

    def fit(self, data, start=None):
        result = self._solved(data)
        coefficients, objective = result["coefficients"], result["objective"]
        return Fit(names=self.names, coefficients=coefficients, objective=objective)

    def scores(self, data, fit):
        return self._solved(data)["scores"]


def test_a_model_from_outside_the_package_needs_only_fit_and_scores(frame):
    own, built_in = (
        fs.model_tree(FORMULA, frame, model=model, calibrate=False)
        for model in (Outside(), "linear")
    )
    assert outline(own) == outline(built_in)
    np.testing.assert_allclose(p_values(own), p_values(built_in), rtol=1e-7)
    assert "Model tree: Outside" in str(own)
