"""The estimators for FIRM trees, model trees and model-based forests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import fissure
from fissure.data.expression import quote
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.sklearn.base import Classifier, ModelBased, Regressor, Supervised


@dataclass(repr=False, eq=False, kw_only=True)
class _Tree(Supervised):
    rules: str = "calibrated"
    max_depth: int | None = None
    max_leaves: int | None = None
    min_effect: float | None = None
    min_child_size: int | None = None

    def apply(self, X: Any) -> Ints:
        """Return the id of the node where each row stops."""
        frame = self._table(X)
        return self.tree_.apply(frame)


@dataclass(repr=False, eq=False, kw_only=True)
class _Firm(_Tree):
    alpha_split: float | None = None
    alpha_merge: float | None = None
    min_node_size: int | None = None
    max_children: int | None = None
    n_bins: int | None = None

    def _grow(self, response: str, frame: pd.DataFrame, targets: Floats, **options: Any) -> None:
        self.tree_ = fissure.firm_tree(f"{response} ~ .", frame, **self._options() | options)


@dataclass(repr=False, eq=False, kw_only=True)
class _ModelTree(ModelBased, _Tree):
    alpha: float | None = None
    prune: str | None = None

    def _grow(self, response: str, frame: pd.DataFrame, targets: Floats, **options: Any) -> None:
        self.tree_ = fissure.model_tree(data=frame, **self._call(response) | options)
        weights = frame[options["weights"]] if "weights" in options else np.ones(len(frame))
        sums = pd.DataFrame(np.column_stack([targets * np.c_[weights], weights]))
        sums = sums.groupby(self.tree_.apply(frame, unseen="largest")).sum()
        self._leaf_means = sums.iloc[:, :-1].div(sums.iloc[:, -1], axis=0)

    def _estimates(self, frame: pd.DataFrame, kind: str) -> Floats:
        """Predict, with its leaf's mean response for a row that lacks a regressor."""
        estimates = super()._estimates(frame, kind)
        if (incomplete := np.isnan(estimates).any(axis=1)).any():
            estimates[incomplete] = self._leaf_means.loc[self.tree_.apply(frame[incomplete])]
        return estimates


@dataclass(repr=False, eq=False, kw_only=True)
class _Forest(ModelBased):
    treatment: str | None = None
    propensity: float | str | None = None
    n_trees: int = 2000
    min_child_size: int = 5
    max_features: int | None = None

    def _grow(self, response: str, frame: pd.DataFrame, targets: Floats, **options: Any) -> None:
        call = self._call(response, "1" if self.treatment is None else quote(self.treatment))
        self.forest_ = fissure.model_forest(data=frame, **call | options)

    def effects(self, X: Any, **options: Any) -> pd.DataFrame:
        """Return each row's treatment effect. See `ModelForest.effects`."""
        frame = self._table(X)
        return self.forest_.effects(frame, **options)


class FirmClassifier(_Firm, Classifier):
    """A FIRM tree for classes.

    The parameters are those of `firm_tree`, where None leaves the choice to `rules`. `options`
    holds any others.

    Attributes:
        tree_: The fitted `FirmTree`, which prints, plots and exports.
    """

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class or, under `costs`, its cheapest."""
        frame = self._table(X)
        codes, labels = pd.factorize(self.tree_.predict(frame))
        return self.classes_[self._positions(labels)][codes]


class FirmRegressor(_Firm, Regressor):
    """A FIRM tree for a numeric response. It has the parameters of `FirmClassifier`."""


class ModelTreeClassifier(_ModelTree, Classifier):
    """A tree with a logistic or multinomial regression in each leaf.

    The parameters not listed are those of `model_tree`, where None leaves the choice to `rules`.
    A row that lacks a regressor is left out of the fit, and predicted by its leaf's mean response.

    Args:
        regressors: A list of columns, or the regressors as a formula writes them. By default there
            is only an intercept.
        partition: The columns to split on, in either form. By default, all but the regressors.
        options: Any other options of `model_tree`.

    Attributes:
        tree_: The fitted `ModelTree`, which prints, plots and exports.
    """


class ModelTreeRegressor(_ModelTree, Regressor):
    """A tree with a regression, by default linear, in each leaf. See `ModelTreeClassifier`."""


class ModelForestRegressor(_Forest, Regressor):
    """A forest that gives each row its own regression, by default linear.

    The parameters not listed are those of `model_forest`.

    Args:
        regressors: A list of columns, or the regressors as a formula writes them. By default there
            is only an intercept, and any `treatment`.
        partition: The columns that the coefficients vary with. By default, all the others.
        options: Any other options of `model_forest`.

    Attributes:
        forest_: The fitted `ModelForest`, which prints, plots and saves.
    """


class ModelForestClassifier(_Forest, Classifier):
    """A forest of logistic or multinomial regressions. See `ModelForestRegressor`."""
