"""What a diagnosis found, with the evidence for each finding."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import pandas as pd

from fissure.data.sample import Sample
from fissure.data.types import Types
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.records import FirmRecord, ModelTreeRecord

Kind: TypeAlias = Literal["transformation", "nonlinearity", "subgroups", "outliers"]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Symptom:
    """Standardised residuals against some quantity, for each row that was used."""

    name: str
    values: Floats
    residuals: Floats  # from the deviance
    trend: Floats  # Pearson's, whose mean is zero wherever the model fits


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Evidence:
    """What every finding has. Each is judged with all the other findings allowed for."""

    kind: ClassVar[Kind]
    gain: float  # in penalised likelihood, on the scale of BIC
    log_p: float  # adjusted for everything that this kind of check tried


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class PowerEvidence(Evidence):
    """The response needs transforming."""

    kind: ClassVar[Kind] = "transformation"
    family: str
    power: float  # the one advised
    estimate: float
    interval: tuple[float, float]
    response: str  # transformed, as a formula writes it
    profile: Mapping[float, float]  # by power, the deviance less that of the estimate


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class LinkEvidence(Evidence):
    """Another link fits better."""

    kind: ClassVar[Kind] = "transformation"
    given: str
    link: str
    falls: Mapping[str, float]  # by link, how far it lowers the scaled deviance


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class CurveEvidence(Evidence):
    """Some regressors have curved effects."""

    kind: ClassVar[Kind] = "nonlinearity"
    terms: Mapping[str, str]  # by regressor
    log_ps: Mapping[str, float]
    symptoms: tuple[Symptom, ...]  # for each regressor, the residuals without its curve


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SubgroupEvidence(Evidence):
    """Some subgroups have coefficients of their own."""

    kind: ClassVar[Kind] = "subgroups"
    tree: ModelTreeRecord
    differing: tuple[str, ...]  # the terms that differ across some split, the clearest first
    symptom: Symptom  # the residuals without the subgroups


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class OutlierEvidence(Evidence):
    """Some rows fit none of the models."""

    kind: ClassVar[Kind] = "outliers"
    ranked: Ints  # positions among the rows used, the farthest first
    others_are_exact: bool  # whether the other rows fit with no error at all
    description: FirmRecord | None  # a FIRM tree, if one tells them from the other rows


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class DiagnosisRecord:
    """A whole diagnosis. Arrays have one entry for each row that was used."""

    formula: str
    title: str  # of the model
    family: str | None  # of a GLM; the quasi form if it is overdispersed
    link: str | None  # of a GLM, after any correction
    corrected: str  # the formula with the transformation and the curves, and no variables
    variables: tuple[str, ...]
    findings: tuple[Evidence, ...]  # the most important first
    sample: Sample
    options: Mapping[str, Any]
    types: Types  # as the caller gave them
    rows: pd.DataFrame  # the rows used, under their own labels
    leaves: Ints
    outliers: Bools
    tail_rows: Ints  # set aside in the checks, but explained by a long tail; the farthest first
    before: Symptom  # against the fitted values of the model as given
    after: Symptom  # the same with every finding allowed for
