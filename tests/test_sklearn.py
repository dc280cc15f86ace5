"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import fissure as fs
from fissure.sklearn import (
    FirmClassifier,
    FirmRegressor,
    ForwardSearchOutliers,
    ModelForestRegressor,
    ModelTreeClassifier,
    ModelTreeRegressor,
)

TREES = [FirmClassifier(), FirmRegressor(), ModelTreeClassifier(), ModelTreeRegressor()]
NO_QUOTA = "It expects outliers among clean data. The search flags no fixed share, so finds none."
EXCEPTIONS = {
    ForwardSearchOutliers: {
        "check_outliers_fit_predict": NO_QUOTA,
        "check_outliers_train": NO_QUOTA,
    }
}


@parametrize_with_checks(
    [*TREES, ForwardSearchOutliers()],
    expected_failed_checks=lambda estimator: EXCEPTIONS.get(type(estimator), {}),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def raw():
    """Return a table with text, gaps and a column named y, and a response of each kind."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "dose (mg)": rng.normal(size=400),
            "region": rng.choice(["north", "south", "R & D", None], 400),
            "y": np.where(rng.random(400) < 0.1, np.nan, rng.normal(size=400)),
        }
    )
    amount = 4.0 * (X["region"] == "north") + 0.3 * X["dose (mg)"] + rng.normal(size=400)
    X.loc[::25, "dose (mg)"] = np.nan
    return X, amount, np.where(amount > 2.5, "high", "low")


def response_for(estimator, raw):
    return raw[2] if hasattr(estimator, "predict_proba") else raw[1]


WITH_REGRESSORS = [
    ModelTreeClassifier(["dose (mg)"]),
    ModelTreeRegressor("`dose (mg)`", ["region"]),
]


@pytest.mark.parametrize("estimator", TREES + WITH_REGRESSORS, ids=repr)
def test_grid_search_over_a_pipeline_takes_text_and_gaps(estimator, raw):
    X, y = raw[0], response_for(estimator, raw)
    pipeline = make_pipeline(FunctionTransformer(), estimator)
    grid = {f"{pipeline.steps[-1][0]}__max_depth": [0, 2]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, y)
    best = search.best_estimator_[-1]
    assert best.max_depth == 2
    assert search.best_score_ > 0.6
    assert best.feature_importances_.argmax() == 1
    for same in (pl.from_pandas(X), X):
        assert (pickle.loads(pickle.dumps(best)).predict(same) == search.predict(X)).all()


def test_cross_validation_in_processes_gives_the_serial_scores(raw):
    for estimator in (FirmClassifier(), WITH_REGRESSORS[1]):
        serial, parallel = (
            cross_val_score(estimator, raw[0], response_for(estimator, raw), cv=2, n_jobs=n_jobs)
            for n_jobs in (1, 2)
        )
        assert serial.tolist() == parallel.tolist()


def test_an_estimator_grows_the_tree_that_its_entry_point_does(raw):
    X, amount, _ = raw
    fitted = FirmRegressor(rules="firm", options={"resplit": False}).fit(X, amount)
    tree = fs.firm_tree("amount ~ .", X.assign(amount=amount), rules="firm", resplit=False)
    assert fitted.apply(X).tolist() == tree.apply(X).tolist()
    assert fitted.predict(X).tolist() == tree.predict(X).tolist()


def test_a_row_without_a_regressor_gets_the_mean_of_its_leaf(raw):
    X, amount, _ = raw
    fitted = clone(WITH_REGRESSORS[1]).fit(X, amount)
    leaves = fitted.apply(X)
    assert fitted.predict(X)[0] == pytest.approx(amount[leaves == leaves[0]].mean())
    assert fitted.predict(X)[1] == fitted.tree_.predict(X)[1]


def test_costs_change_the_predicted_class(raw):
    X, _, classes = raw
    cautious = FirmClassifier(max_depth=0, options={"costs": {"high": {"low": 20}}})
    assert set(cautious.fit(X, classes).predict(X)) == {"high"}


@pytest.mark.parametrize("regression", [False, True])
def test_planted_outliers_are_found_in_training_and_in_new_rows(regression):
    rng = np.random.default_rng(1)
    X, errors = rng.normal(size=(400, 2)), rng.normal(size=400)
    planted = np.arange(400) % 20 == 0
    errors[planted] += 9
    X[1, 0] = np.nan
    parts = (X, X[:, 1] + errors) if regression else (np.column_stack([X, errors]),)
    detector = ForwardSearchOutliers()
    labels = detector.fit_predict(*(part[:200] for part in parts))
    assert (labels == -1).tolist() == planted[:200].tolist()
    if regression:
        assert not hasattr(detector, "predict")
    else:
        assert (detector.predict(*parts) == -1).tolist() == planted.tolist()


@pytest.mark.parametrize("estimator", TREES, ids=str)
def test_boosting_passes_sampling_weights(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 3))
    y = X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=800)
    boost, y = (AdaBoostClassifier, y > 0) if is_classifier(estimator) else (AdaBoostRegressor, y)
    stump = clone(estimator).set_params(max_depth=1)
    boosted = boost(stump, n_estimators=8, random_state=0).fit(X[:500], y[:500])
    assert boosted.score(X[500:], y[500:]) > stump.fit(X[:500], y[:500]).score(X[500:], y[500:])
    weights = rng.uniform(0.5, 2, 800)
    small, large = (clone(estimator).fit(X, y, scale * weights) for scale in (1e-3, 1e3))
    assert (small.apply(X) == large.apply(X)).all()


@pytest.mark.parametrize("estimator", TREES, ids=str)
def test_integer_column_names_are_no_feature_names_and_a_count_is_a_feature(estimator):
    X = pd.DataFrame({0: np.tile([0.0, 1, 2, 3], 50), 1: np.arange(200)})
    fitted = clone(estimator).fit(X, ((X[1] >= 100) ^ (X[1] % 25 == 3)).astype(int))
    assert not hasattr(fitted, "feature_names_in_")
    assert fitted.feature_importances_.tolist() == [0, 1]
    assert (fitted.predict(X) == fitted.predict(X.to_numpy())).all()


def test_a_search_keeps_a_feature_that_counts_the_rows():
    y = np.arange(50) + np.random.default_rng(0).normal(size=50) + 15 * (np.arange(50) == 20)
    labels = ForwardSearchOutliers().fit_predict(np.arange(50).reshape(-1, 1), y)
    assert np.flatnonzero(labels < 0).tolist() == [20]


def test_a_forest_gives_importances_to_numbered_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = 3 * (X[:, 0] > 0) + rng.normal(size=300)
    forest = ModelForestRegressor(n_trees=20, n_threads=1)
    expected = forest.fit(X, y).feature_importances_
    assert expected[0] > 0.9
    assert forest.fit(pd.DataFrame(X), y).feature_importances_ == pytest.approx(expected)
