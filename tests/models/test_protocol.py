"""Models speak for themselves, and the views believe them."""

import sqlite3
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.models.base import Fit, ModelData, NodeModel, State
from fissure.models.descriptions import InverseLink


@dataclass(frozen=True, kw_only=True, eq=False)
class Level(State):
    value: np.ndarray


class Mean(NodeModel):
    state_type = Level
    thresholds = (1, 2)  # a name that the item response models use too
    prediction_kinds = ("mean",)

    def fit(self, data, start=None):
        mean = np.average(data.y[:, 0], weights=data.weights)
        squares = float(data.weights @ (data.y[:, 0] - mean) ** 2)
        value = np.array([mean])
        return Fit(
            names=("mean",), coefficients=value, objective=squares / 2, state=Level(value=value)
        )

    def scores(self, data, fit):
        return data.weights[:, np.newaxis] * (data.y - fit.coefficients)

    def predict(self, fit, data, kind, at=None):
        return np.full(len(data), Level.of(fit).value[0])

    def closed_form(self, fit):
        return InverseLink(fit.coefficients)


class Doubled(Mean):
    def predict(self, fit, data, kind, at=None):
        return 2 * super().predict(fit, data, kind, at)


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    group = np.arange(120) % 2
    return pd.DataFrame({"g": group, "y": 3 * group + random.normal(size=120)})


def as_data(y, X):
    return ModelData(y=y[:, np.newaxis] * 1.0, X=X, weights=np.ones(len(y)), offset=0.0 * y)


def test_a_new_model_needs_no_other_edit(rows, tmp_path):
    tree = fs.model_tree("y ~ 1 | g", rows, model=Mean())
    assert tree.plot().axes
    assert "predicts better" in str(fs.validate(tree, rows, folds=3))
    tree.save(tmp_path / "tree.json")
    loaded = fs.load(tmp_path / "tree.json", model=Mean())
    np.testing.assert_allclose(loaded.predict(rows), rows.groupby("g")["y"].transform("mean"))
    database = sqlite3.connect(":memory:")
    rows.to_sql("cases", database)
    sql = tree.to_sql("sqlite", output="prediction")
    exported = database.execute(f"SELECT {sql} FROM cases").fetchall()
    database.close()
    np.testing.assert_allclose(np.ravel(exported), tree.predict(rows))


def test_a_new_predict_voids_the_inherited_sql(rows):
    with pytest.raises(fs.OptionError, match="no closed form"):
        fs.model_tree("y ~ 1 | g", rows, model=Doubled()).to_sql(output="prediction")


def test_multinomial_changes_share_a_baseline_class():
    labels = np.repeat(list("abcbc"), [60, 20, 40, 30, 90])
    rows = pd.DataFrame({"y": labels, "g": np.arange(240) >= 120})
    tree = fs.model_tree("y ~ 1 | g", rows, model="multinomial", std_errors="model")
    changes = tree.changes().dropna()
    assert [term.split(":")[0] for term in changes["term"]] == ["c vs b"]
    assert changes["difference"].item() == pytest.approx(np.log(3 / 2), abs=1e-5)
    error = np.sqrt(1 / 20 + 1 / 40 + 1 / 30 + 1 / 90)
    assert changes["std_error"].item() == pytest.approx(error, abs=1e-5)


def test_zero_inflated_coefficients_keep_their_names():
    sm = pytest.importorskip("statsmodels.api")
    random = np.random.default_rng(1)
    X = np.column_stack([np.ones(400), random.normal(size=400)])
    y = random.poisson(np.exp(X @ [1.5, 0.5])) * (random.random(400) < 0.7)
    model = fs.models.Custom(
        lambda y, X, *_: sm.ZeroInflatedPoisson(y, X).fit(disp=0, maxiter=200),
        regressors=("one", "x"),
    )
    fit = model.fit(as_data(y, X))
    assert fit.names == ("inflate_const", "one", "x")
    np.testing.assert_allclose(fit.coefficients[1:], [1.5, 0.5], atol=0.1)


def test_custom_fits_in_threads_leave_the_warning_filters_alone():
    def fit(y, *_):
        np.sort(np.random.default_rng(0).random(50_000))  # lets other threads run
        return {"coefficients": [y.mean()], "objective": 1.0}

    before, data = list(warnings.filters), as_data(np.ones(3), np.ones((3, 1)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fs.models.Custom(fit).fit, [data] * 40))
    assert warnings.filters == before


def test_cox_importance_ignores_the_shrinking_of_risk_sets():
    random = np.random.default_rng(2)
    x, strong, weak = random.normal(size=1200), *random.integers(2, size=(2, 1200))
    time = random.exponential(np.exp(-x * (1.2 * strong + 0.5 * weak - 0.85)))
    rows = pd.DataFrame({"time": time, "event": 1, "x": x, "strong": strong, "weak": weak})
    tree = fs.model_tree(
        "Surv(time, event) ~ x | weak + strong", rows, model="cox", std_errors="model"
    )
    table, changes = tree.importance().set_index("variable"), tree.changes()
    assert list(table.index) == ["strong", "weak"]
    wald = ((changes["difference"] / changes["std_error"]) ** 2).groupby(changes["variable"]).sum()
    np.testing.assert_allclose(table["reduction"], wald[table.index] / 2)


def test_a_nonlinear_tree_has_gains(rows):
    rows["x"] = np.linspace(1, 2, len(rows))
    model = fs.models.Nonlinear(lambda X, beta: beta[0] * X[:, 0], {"slope": 1})
    gains = fs.model_tree("y ~ x | g", rows, model=model).gains()
    assert gains["total"].sum() == pytest.approx(rows["y"].sum())
    assert gains["lift"][0] > 1
