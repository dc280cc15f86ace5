"""The parts of a model file that holds a search's verdict. None of them holds a training row."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fissure.forward import scorer
from fissure.forward.rule import counts, distances, records, regression, residuals, skewness, spread
from fissure.models.base import ModelData
from fissure.storage.node_models import AbsentModel
from fissure.storage.parts import Array, Envelope, Specification, WithArrays
from fissure.storage.values import Finite, Label, LogP, Stored

Positive = Annotated[int, Field(ge=1, le=2**63)]


class Predictor(WithArrays):
    """The coefficients of the centred design, and a root of their covariance."""

    holds = regression.Predictor
    centres: Array
    coefficients: Array
    whitener: Array


class SpreadVariable(WithArrays):
    """A variable of a variance function, with its normal scores at some knots."""

    holds = spread.SpreadVariable
    name: str
    direction: Array
    degree: Annotated[int, Field(ge=1, le=20)]
    knots: Array
    scores: Array


class Spread(WithArrays):
    """A variance function."""

    holds = spread.Spread
    variables: list[SpreadVariable]
    coefficients: Array
    whitener: Array


class Scaled(Stored):
    """A regression of a measured response."""

    holds = residuals.Scaled
    predictor: Predictor
    spread: Spread
    least_variance: Annotated[Finite, Field(ge=0)]
    is_exact: bool


class Counts(WithArrays):
    """A regression of counts or binary outcomes."""

    holds = counts.Counts
    predictor: Predictor
    overdispersion: Array
    variance_ratio: Finite
    n_as_unlikely: Array | None


class Power(Stored):
    """The transformation of a skewed column."""

    holds = skewness.Power
    column: Annotated[int, Field(ge=0)]
    family: Literal["box-cox", "yeo-johnson"]
    power: Finite
    centre: Finite
    scale: Annotated[Finite, Field(gt=0)]


class Distances(WithArrays):
    """The mean and covariance of multivariate data."""

    holds = distances.Distances
    powers: list[Power]
    centre: Array
    whitener: Array
    n_fitted: Positive


class Group(WithArrays):
    """The place beyond which a gap sets rows apart."""

    holds = records.Group
    direction: Array
    cut: Finite
    log_p: LogP


class Boundary(Stored):
    """What a row is judged by."""

    holds = records.Boundary
    reference: Scaled | Counts | Distances
    groups: list[Group]
    n_rows: Positive
    n_tests: Positive
    level: Annotated[float, Field(gt=0, lt=1)]


class ScorerPart(Stored):
    """The verdict of a table, or of one group."""

    holds = scorer.ScorerPart
    key: list[Label]
    specification: Specification
    boundary: Boundary

    def restore(self) -> Any:
        """Score a row of zeros, which fails if the arrays do not fit the design."""
        part = super().restore()
        spec = part.specification
        if not isinstance(spec.model, AbsentModel):
            second = spec.precision_design
            data = ModelData(
                y=np.ones((1, spec.n_responses)),
                X=np.zeros((1, len(spec.design.names))),
                weights=np.ones(1),
                offset=np.zeros(1),
                X_precision=second and np.zeros((1, len(second.names))),
            )
            with np.errstate(all="ignore"):
                part.boundary.score(None if part.is_multivariate else spec.model, data)
        return part


class Scorer(Stored):
    """A search's verdict."""

    holds = scorer.Scorer
    formula: str
    title: str
    by: list[str]
    tables: Annotated[list[ScorerPart], Field(min_length=1)]


class SearchFile(Envelope):
    """A forward search saved by fissure."""

    format: Literal["fissure-search"]
    search: Scorer
