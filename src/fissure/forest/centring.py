"""Centre a treatment and a response on the variables (Robinson, 1988; Dandl and others, 2024).

The model becomes η = m(x) + μ + τ·(w − e(x)), with e(x) the mean treatment and m(x) the linear
predictor at that treatment. An error in one of them alone does not bias τ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fissure import models
from fissure.data.encoding import as_numbers
from fissure.data.expression import columns_in, quote
from fissure.data.table import require_columns
from fissure.data.types import Label
from fissure.errors import DataError, FormulaError, OptionError
from fissure.forest.bins import Bins
from fissure.forest.cases import Cases, linear_problem
from fissure.forest.estimates import treatment_columns
from fissure.forest.surface import PILOT_TREES, Surface, fit_nuisance
from fissure.forest.trees import Groups, Setting, Trees, grow_trees
from fissure.mob.request import EncodedCall, Request, encode_call
from fissure.models.base import ModelData, NodeModel, ResponseColumns
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Array, Bools, Floats, Ints

# Overlap fails where an arm's propensity is a small part of its overall share, if that is so in a
# whole region, and the arm is indeed all but absent there. Stray rows in a tail do not count.
_FLOORS, _REGION, _ABSENT = (0.01, 0.1), 0.025, 0.02
_FEWEST_MISSED = 15  # rows of the arm that the region would have by chance
LEAST_OVERLAP = 0.1  # of the rows, or of a dose's standard deviation


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Treatment:
    """Where a treatment is in the design."""

    name: str
    columns: tuple[int, ...]
    arms: tuple[Label, ...]  # the control first; a dose has none
    coding: Floats  # (n_arms, n_columns)
    propensity: float | str | None  # as given

    def arm_of(self, X: Floats) -> Ints:
        """Return each row's position in `arms`, or 0 for a dose."""
        if not self.arms:
            return np.zeros(len(X), np.intp)
        return (X[:, np.newaxis, self.columns] == self.coding).all(axis=2).argmax(axis=1)

    def others(self, X: Floats) -> Floats:
        """Return the design without the treatment."""
        return np.ascontiguousarray(np.delete(X, self.columns, axis=1))

    def means(self, propensities: Floats) -> Floats:
        """Return e(x) for each column."""
        return propensities @ self.coding if self.arms else propensities

    def centred(self, data: ModelData, propensities: Floats) -> ModelData:
        """Return the rows with w − e(x) in the place of w."""
        X = data.X.copy()
        X[:, self.columns] -= self.means(propensities)
        return replace(data, X=X)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Centring:
    """What gives e(x) and m(x) for new rows."""

    treatment: Treatment
    surfaces: tuple[Surface, ...]  # of the dose, the treated arm, or each of several arms
    coefficients: Floats  # (n_surfaces, n_other_regressors), which go with them
    floors: Floats  # for each arm, the propensity below which there is no overlap
    baseline: Surface
    slopes: Floats  # of the other regressors in m(x), through the mean treatment
    support: Trees | None  # a plain forest of the arms, if it finds a region without one

    def propensities(
        self, bins: Sequence[Bins], codes: Array, X: Floats, frame: pd.DataFrame
    ) -> Floats:
        """Return each arm's probability, or the mean dose, for new rows."""
        if not self.surfaces:
            return _known(self.treatment, frame)
        shifts = np.column_stack([each.at(bins, codes)[:, 0, 0] for each in self.surfaces])
        found = _from_links(self.treatment, self.treatment.others(X) @ self.coefficients.T + shifts)
        if self.support is None:
            return found
        return _supported(found, self.support.solve(codes)[0][:, 0], self.floors)

    def overlaps(self, propensities: Floats) -> Bools:
        """Return whether every arm occurs among rows like these."""
        return np.count_nonzero(propensities < self.floors, axis=1) == 0


class Centred(NamedTuple):
    """A centring, with its out-of-bag values for the training cases."""

    centring: Centring
    propensities: Floats
    baseline: Floats
    notes: tuple[str, ...]


def encode_with_treatment(
    request: Request, frame: pd.DataFrame, name: Any, propensity: Any
) -> tuple[EncodedCall, Treatment]:
    """Encode a call, and find its treatment. A column of propensities is no part of `.`."""
    if not isinstance(name, str):
        raise OptionError("treatment must name a column, as in treatment='drug'.")
    require_columns(frame.columns, [name, *([propensity] if isinstance(propensity, str) else [])])
    if isinstance(propensity, str) and propensity not in columns_in(request.formula):
        request = replace(request, formula=f"{request.formula} - {quote(propensity)}")
    elif not isinstance(propensity, str | Real | None):
        raise OptionError("propensity must be a number, or name a column. Add it to the table.")
    call = encode_call(request, frame)
    design, model = call.specification.design, call.specification.model
    columns = treatment_columns(design, name)
    if name in (column.variable.name for column in call.table.columns):
        raise FormulaError(f"The treatment {name!r} is also after the |. Take it out there.")
    if model.offset_derivatives(call.data, model.fit(call.data)) is None:
        raise OptionError(
            f"treatment needs a model with one linear predictor, and {model.title} is not one. "
            "For a randomised treatment, leave the option out and read its coefficient."
        )
    factor = next(f for f in design.factors if name in columns_in(f.expression))
    arms: tuple[Label, ...] = ()
    coding = np.unique(call.data.X[:, columns[0]])[:3, np.newaxis]
    if factor.variable is not None and factor.is_categorical and factor.contrasts is None:
        arms, coding = factor.variable.levels, np.eye(len(columns) + 1)[:, 1:]
    elif len(columns) > 1 or factor.contrasts is not None:
        raise FormulaError(
            f"The treatment {factor.expression!r} must be one number or a plain factor. To choose "
            f"the control, put it first in C({name}, levels=[...])."
        )
    elif len(coding) == 1:
        raise DataError(f"The treatment {name!r} is the same in every row, so it has no effect.")
    elif len(coding) == 2:
        arms = tuple(int(value) if value % 1 == 0 else value for value in coding[:, 0].tolist())
    if propensity is not None and len(arms) > 2:
        raise OptionError(
            f"propensity is for two arms or a dose, and {name!r} has {len(arms)} arms. Leave it "
            "out, and it is estimated."
        )
    known = float(propensity) if isinstance(propensity, Real) else propensity
    coding = coding[: len(arms)]
    return call, Treatment(name=name, columns=columns, arms=arms, coding=coding, propensity=known)


def centre(call: EncodedCall, cases: Cases, treatment: Treatment, frame: pd.DataFrame) -> Centred:
    """Estimate e(x) and m(x). The other regressors enter both, but m(x) leaves their part out."""
    data, setting = cases.data, cases.setting
    if call.request.cluster in [each.variable.name for each in setting.bins]:
        # A cluster's own effect can be learnt only from its other rows.
        setting = setting._replace(groups=Groups.of(np.arange(len(data)), setting.random))
    others, surfaces, coefficients = treatment.others(data.X), [], []
    support, floors = None, np.zeros(len(treatment.arms))
    if treatment.propensity is not None:
        propensities = _known(treatment, frame[call.table.used], strict=True)[cases.source]
    else:
        model, targets = models.Linear(), data.X[:, treatment.columns]
        if n_arms := len(treatment.arms):
            model = models.GLM("binomial")  # type: ignore[assignment]
            targets = np.eye(n_arms)[treatment.arm_of(data.X), int(n_arms == 2) :]
        links = np.empty_like(targets)
        for k, target in enumerate(targets.T):
            surface, found, links[:, k] = regress(model, target, others, data, setting)
            surfaces.append(surface)
            coefficients.append(found)
        propensities = _from_links(treatment, links)
        if (
            n_arms
            and np.quantile(propensities / propensities.mean(axis=0), _REGION, axis=0).min() < 0.5
        ):
            # Log odds reach 0 or 1 only at infinity, but the shares in a plain forest's leaves do.
            given = np.eye(n_arms)[treatment.arm_of(data.X)].T * data.weights
            values = np.vstack([np.ones(len(data)), data.weights, given])
            trees = grow_trees(values, 1, setting, PILOT_TREES)
            shares = trees.solve(setting.codes, setting.groups.of_row)[0][:, 0]
            if (floors := _floors(treatment, data, shares)).any():
                support, propensities = trees, _supported(propensities, shares, floors)
    floors, notes = _overlap(treatment, data, propensities, floors)
    centred = treatment.centred(data, propensities)
    fitted = fit_nuisance(linear_problem(call.specification.model, centred), setting)
    # The other regressors took the part of τ·e(x) that follows them, which is no effect of theirs.
    fit, names = fitted.local.fit, call.specification.design.names
    effects = np.nan_to_num(
        [fit.coefficients[fit.names.index(names[c])] for c in treatment.columns]
    )
    through = treatment.means(propensities) @ effects
    slopes = np.nan_to_num(least_squares(others, through, data.weights).coefficients)
    slopes[0] = -others[:, 1:].mean(axis=0) @ slopes[1:]
    centring = Centring(
        slopes=slopes,
        treatment=treatment,
        surfaces=tuple(surfaces),
        coefficients=np.array(coefficients).reshape(-1, others.shape[1]),
        floors=floors,
        baseline=fitted.surface,
        support=support,
    )
    return Centred(centring, propensities, fitted.theta[:, 0, 0] + others @ slopes, notes)


def regress(
    model: NodeModel, y: Floats, X: Floats, rows: ModelData, setting: Setting
) -> tuple[Surface, Floats, Floats]:
    """Fit y to X and the variables. Return both parts, and the out-of-bag linear predictor."""
    model = model.bind(
        ResponseColumns("single", (pd.Series(y),)), tuple(map(str, range(X.shape[1])))
    )
    y = np.ascontiguousarray(y[:, np.newaxis])
    data = ModelData(y=y, X=X, weights=rows.weights, offset=np.zeros(len(X)))
    fitted = fit_nuisance(linear_problem(model, data), setting)
    coefficients = np.nan_to_num(fitted.local.fit.coefficients)
    return fitted.surface, coefficients, X @ coefficients + fitted.theta[:, 0, 0]


def _from_links(treatment: Treatment, links: Floats) -> Floats:
    if not treatment.arms:
        return links
    shares = special.expit(np.hstack([-links, links]) if links.shape[1] == 1 else links)
    return shares / shares.sum(axis=1, keepdims=True)


def _known(treatment: Treatment, frame: pd.DataFrame, *, strict: bool = False) -> Floats:
    """Return the propensities that the user gave. New rows may lack them, and then get NaN."""
    given, values = treatment.propensity, np.full(len(frame), np.nan)
    if not isinstance(given, str):
        values[:] = given
    elif given in frame.columns:
        values = as_numbers(frame[given])
    valid = (values >= 0) & (values <= 1) if treatment.arms else np.isfinite(values)
    if not (valid | (np.isnan(values) & (not strict))).all():
        at = np.flatnonzero(~valid & (strict | ~np.isnan(values)))[0]
        place = f"Column {given!r} in row {frame.index[at]}" if isinstance(given, str) else "It"
        raise DataError(
            "propensity must be the probability of treatment, or the mean dose. "
            f"{place} is {values[at]:g}. Correct it, or leave the option out."
        )
    return np.column_stack([1 - values, values] if treatment.arms else [values])


def _floors(treatment: Treatment, data: ModelData, chances: Floats) -> Floats:
    """Return the chance below which each arm is absent from a region, or 0 if there is none."""
    given, shares = (
        np.eye(len(treatment.arms))[treatment.arm_of(data.X)],
        data.weights / data.weights.sum(),
    )
    overall = shares @ given
    floors = np.zeros(len(overall))
    for floor in np.outer(_FLOORS, overall):
        sizes, found = shares @ (chances < floor), shares @ ((chances < floor) * given)
        is_large = (sizes >= _REGION) & (sizes * overall * data.size >= _FEWEST_MISSED)
        floors = np.where(is_large & (found <= _ABSENT * overall * sizes), floor, floors)
    return floors


def _supported(propensities: Floats, shares: Floats, floors: Floats) -> Floats:
    found = np.where(shares < floors, np.minimum(propensities, shares / 2), propensities)
    return found / found.sum(axis=1, keepdims=True)


def _overlap(
    treatment: Treatment, data: ModelData, propensities: Floats, floors: Floats
) -> tuple[Floats, tuple[str, ...]]:
    """Return the floors and the sentences on overlap, or raise an error if there is none."""
    name, shares = treatment.name, data.weights / data.weights.sum()
    how = "as estimated" if treatment.propensity is None else "as given"
    if treatment.arms:
        floors = np.maximum(floors, _floors(treatment, data, propensities))
        kept = shares @ (propensities >= floors).all(axis=1)
        low, high = np.quantile(propensities[:, 1:], [0.01, 0.99])
        span = (
            f"{low:.3g}" if high - low < 0.005 else f"from {low:.3f} to {high:.3f} in 98% of rows"
        )
        notes = [f"The probability of treatment, {how}, is {span}."]
        if isinstance(control := treatment.arms[0], str):
            notes.insert(0, f"Effects are against the control, {name} = {control!r}.")
        if kept < 1 - 1e-9:
            notes.append(
                f"In {1 - kept:.0%} of the rows an arm never or hardly ever occurs. With no "
                "overlap there, they have no estimate of their own."
            )
    else:
        dose, floors = data.X[:, treatment.columns], np.array([-np.inf])
        kept = np.sqrt(np.var(dose - propensities) / np.var(dose)) / 2
        notes = [f"The mean dose, {how}, leaves {min(4 * kept**2, 1):.0%} of the dose's variance."]
    if kept < LEAST_OVERLAP:
        raise DataError(
            f"There is no overlap: the variables all but decide the treatment {name!r}, so no like "
            "rows can be compared. Take out any variable that records the treatment or follows "
            "from it. Otherwise these data cannot show its effect."
        )
    if treatment.propensity is None:
        notes.append("Only the listed variables are adjusted for. Any other confounder is a bias.")
    return floors, tuple(notes)
