"""The part of a model that all leaves of a tree share. In a prediction it is an offset."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.design import Design, design_matrix, design_variables
from fissure.data.encoding import encode
from fissure.data.types import Label, Variable
from fissure.models.numerics.least_squares import linear_predictor
from fissure.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class GlobalTerms:
    """Regressors that have one coefficient for the whole tree."""

    design: Design  # its first column is an intercept, which has no coefficient if the leaves do
    coefficients: Floats  # NaN where one cannot be estimated
    std_errors: Floats
    df: Floats
    single_row: Bools | None = None  # which move with a row of leverage 1; a file does not say

    @classmethod
    def checked(cls, *, design: Design, **values: Any) -> "GlobalTerms":
        """Return the terms that a model file holds, or raise a `ValueError`."""
        size = max(len(design.names) - 1, min(len(values["df"]), len(design.names)), 1)
        arrays = {name: np.array(own, float).reshape(size) for name, own in values.items()}
        return cls(design=design, **arrays)

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names."""
        return self.design.names[-len(self.coefficients) :]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class RandomTerm:
    """Coefficients that vary normally from cluster to cluster, about zero."""

    columns: tuple[str, ...]  # whose values together label a cluster
    design: Design
    covariance: Floats
    n_clusters: int  # in training; a model file may list fewer
    clusters: tuple[tuple[Label, ...], ...]  # each one's value of every column
    effects: Floats  # (n_clusters, n_coefficients), the conditional modes
    std_errors: Floats  # their conditional standard deviations
    sizes: Floats  # the rows of each cluster

    @classmethod
    def checked(cls, **values: Any) -> "RandomTerm":
        """Return the term that a model file holds, or raise a `ValueError`."""
        clusters, q = values["clusters"], len(values["design"].names)
        m, widths = len(set(clusters)), {len(values["columns"]), *map(len, clusters)}
        if m < len(clusters) or len(widths) > 1 or 0 in widths:
            raise ValueError("a random term's clusters do not suit its columns")
        shapes = {"covariance": (q, q), "effects": (m, q), "std_errors": (m, q), "sizes": (m,)}
        arrays = {name: np.array(values[name], float).reshape(to) for name, to in shapes.items()}
        values.update(arrays)
        return cls(**values)

    @property
    def name(self) -> str:
        """The grouping, such as "school:class"."""
        return ":".join(self.columns)

    @property
    def variables(self) -> list[Variable]:
        """The `columns`, with the labels that some cluster has."""
        levels = (dict.fromkeys(c[at] for c in self.clusters) for at in range(len(self.columns)))
        return [
            Variable(name=name, kind="nominal", levels=tuple(own))
            for name, own in zip(self.columns, levels, strict=True)
        ]

    def places(self, frame: pd.DataFrame) -> Ints:
        """Return each row's position in `clusters`, or -1 if its cluster is new or not given."""
        if not self.clusters or not set(self.columns) <= set(frame.columns):
            return np.full(len(frame), -1)
        variables = self.variables
        codes = [{level: code for code, level in enumerate(v.levels)} for v in variables]
        known = [[own[cluster[at]] for cluster in self.clusters] for at, own in enumerate(codes)]
        asked = [encode(variable, frame[variable.name]) for variable in variables]
        return pd.MultiIndex.from_arrays(known).get_indexer(pd.MultiIndex.from_arrays(asked))


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SharedTerms:
    """Global terms and random effects, as estimated together with the leaves."""

    global_terms: GlobalTerms | None
    random_terms: tuple[RandomTerm, ...]  # each nested in the one before
    residual_variance: float | None  # None if the family sets it
    log_likelihood: float | None  # of the whole model; restricted for a linear mixed model
    n_parameters: int  # of the whole model, the leaves' included

    @property
    def regressors(self) -> list[str]:
        """The columns that the designs read, which leaves out the clusters' labels."""
        terms = (*self.random_terms, self.global_terms)
        return list(dict.fromkeys(name for term in terms if term for name in term.design.columns))

    def offset(self, frame: pd.DataFrame, *, as_new_clusters: bool = False) -> Floats:
        """Return each row's part of the linear predictor. A new cluster's effects are zero."""
        total = np.zeros(len(frame))
        if (terms := self.global_terms) is not None:
            X = design_matrix(terms.design, frame)[:, -len(terms.coefficients) :]
            total += linear_predictor(X, terms.coefficients)
        for term in () if as_new_clusters else self.random_terms:
            if (known := (places := term.places(frame)) >= 0).any():
                products = design_matrix(term.design, frame) * term.effects[places]
                total += np.where(known, products.sum(axis=1), 0.0)
        return total

    def variables(self) -> list[Variable]:
        """Return the columns that `offset` reads. Where one comes twice, the later reading wins."""
        designs = [term.design for term in (*self.random_terms, self.global_terms) if term]
        labels = [variable for term in self.random_terms for variable in term.variables]
        return labels + [variable for design in designs for variable in design_variables(design)]

    def without_single_rows(self) -> "SharedTerms":
        """Return the terms without the clusters of one row, whose effects give that row away."""

        def kept(term: RandomTerm) -> RandomTerm:
            many = np.flatnonzero(term.sizes > 1)
            return replace(
                term,
                clusters=tuple(term.clusters[at] for at in many),
                effects=term.effects[many],
                std_errors=term.std_errors[many],
                sizes=term.sizes[many],
            )

        return replace(self, random_terms=tuple(map(kept, self.random_terms)))
