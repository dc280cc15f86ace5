"""The parts of a model file that holds a search's verdict. None of them holds a training row."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fissure.forward import scorer
from fissure.forward.rule import counts, distances, records, residuals, skewness, spread
from fissure.models.base import ModelData
from fissure.storage.node_models import AbsentModel
from fissure.storage.parts import Envelope
from fissure.storage.values import Finite, LogP, Stored, holding

Positive = Annotated[int, Field(ge=1, le=2**63)]


@holding(spread.SpreadVariable)
class SpreadVariable(Stored):
    """A variable of a variance function, with its normal scores at some knots."""

    degree: Annotated[int, Field(ge=1, le=20)]


@holding(residuals.Scaled)
class Scaled(Stored):
    """A regression of a measured response."""

    least_variance: Annotated[Finite, Field(ge=0)]


@holding(counts.Counts)
class Counts(Stored):
    """A regression of counts or binary outcomes."""

    variance_ratio: Finite


@holding(skewness.Power)
class Power(Stored):
    """The transformation of a skewed column."""

    column: Annotated[int, Field(ge=0)]
    power: Finite
    centre: Finite
    scale: Annotated[Finite, Field(gt=0)]


@holding(distances.Distances)
class Distances(Stored):
    """The mean and covariance of multivariate data."""

    n_fitted: Positive


@holding(records.Group)
class Group(Stored):
    """The place beyond which a gap sets rows apart."""

    cut: Finite
    log_p: LogP


@holding(records.Boundary)
class Boundary(Stored):
    """What a row is judged by."""

    reference: Scaled | Counts | Distances
    n_rows: Positive
    n_tests: Positive
    level: Annotated[float, Field(gt=0, lt=1)]


@holding(scorer.ScorerPart)
class ScorerPart(Stored):
    """The verdict of a table, or of one group."""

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


@holding(scorer.Scorer)
class Scorer(Stored):
    """A search's verdict."""

    tables: Annotated[list[ScorerPart], Field(min_length=1)]


class SearchFile(Envelope):
    """A forward search saved by fissure."""

    format: Literal["fissure-search"]
    search: Scorer
