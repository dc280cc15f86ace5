"""The model in one node of a model tree, for further work."""

from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from fissure.api.trees.tree import Tree
from fissure.data.design import design_matrix
from fissure.data.table import as_frame
from fissure.models.numerics.matrices import mapped_covariance
from fissure.runtime.arrays import Array, Floats
from fissure.tree import prediction
from fissure.tree.moments import reported_fit
from fissure.tree.records import ModelTreeRecord


@dataclass(frozen=True)
class FittedModel:
    """One node's model, which applies to any rows, wherever the tree would send them.

    Attributes:
        node: The node's id.
        coefficients: The estimates by name, with NaN for any that the node cannot estimate.
        objective: What the fit minimised.
    """

    node: int
    coefficients: dict[str, float]
    objective: float
    _stump: ModelTreeRecord = field(repr=False)

    @classmethod
    def of(cls, tree: ModelTreeRecord, node_id: int) -> "FittedModel":
        """Return the model in a node of a model tree."""
        node = tree.node(node_id)
        lone = replace(node, id=1, parent=None, children=(), split=None, stop_reason="pruned")
        stump = replace(tree, nodes=(lone,))
        return cls(node.id, node.coefficients or {}, node.fit.objective, stump)

    @property
    def covariance(self) -> pd.DataFrame | None:
        """The covariance of the coefficients, if the model has one and they are finite."""
        fit = reported_fit(self._stump.nodes[0])
        if fit.covariance is None or fit.separated:
            return None
        covariance = mapped_covariance(self._stump.specification.coefficient_map(), fit.covariance)
        return pd.DataFrame(covariance, list(fit.names), list(fit.names), copy=True)

    def design_matrix(self, data: Any) -> Floats:
        """Return the regressors of some rows, with a column for each term's coefficient."""
        assert self._stump.specification is not None
        return design_matrix(replace(self._stump.specification.design, shifts=()), as_frame(data))

    def predict(self, data: Any, *, kind: str | None = None, at: Any = None) -> Array:
        """Return this model's prediction for each row. See `Tree.predict`."""
        return Tree(self._stump).predict(data, kind=kind, at=at)

    def log_likelihoods(self, data: Any) -> Floats:
        """Return each row's log-likelihood under this model, or NaN if the row is incomplete."""
        return prediction.log_likelihoods(self._stump, as_frame(data))
