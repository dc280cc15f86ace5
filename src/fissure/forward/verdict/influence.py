"""What outliers and single rows do to the conclusions: the fits with and without them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from fissure.errors import FitError
from fissure.forward.core.factor import centres_of, has_intercept
from fissure.forward.kinds import is_nonlinear, searched_model
from fissure.forward.rule.records import blocks
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Bools, Floats

ChangeKind: TypeAlias = Literal["inestimable", "sign", "hidden", "spurious", "shift"]

SIGNIFICANCE = 0.05
FAR = 2.0  # standard errors

_INFLUENTIAL = 1.0  # standard errors: the usual bound on DFBETAS in a small sample
_MOST_REFITS = 20


class Wald(NamedTuple):
    """The estimates of a fit, with their tests against zero. NaN marks what it cannot give."""

    estimates: Floats
    std_errors: Floats
    t: Floats
    p: Floats


def wald(fit: Fit) -> Wald:
    """Return a fit's standard errors and tests."""
    errors = np.full(len(fit.coefficients), np.nan)
    with np.errstate(all="ignore"):
        if fit.covariance is not None and fit.is_finite:
            errors = np.sqrt(fit.covariance.diagonal())
        t = np.where(errors > 0, fit.coefficients / errors, np.nan)
    p = 2 * special.stdtr(fit.residual_df, -np.abs(t))
    return Wald(fit.coefficients, errors, t, p)


@dataclass(frozen=True, slots=True)
class CoefficientChange:
    """A conclusion about one coefficient that is different once the outliers are in the fit."""

    term: str
    kind: ChangeKind
    at: int  # among the coefficients
    distance: float  # between the estimates, in standard errors of the clean fit


def changes(everything: Fit, clean: Fit, *, tested: bool) -> tuple[CoefficientChange, ...]:
    """Compare the two fits. Signs and significance count only where zero is `tested`."""
    full, kept, found = wald(everything), wald(clean), []
    with np.errstate(all="ignore"):
        distances = np.abs(full.estimates - kept.estimates) / kept.std_errors
    for at, term in enumerate(clean.names):
        was, now = kept.p[at] < SIGNIFICANCE, full.p[at] < SIGNIFICANCE
        comparable = tested and not np.isnan(kept.p[at] + full.p[at])
        reversed_ = kept.estimates[at] * full.estimates[at] < 0
        kinds: dict[ChangeKind, bool] = {
            "inestimable": np.isnan(kept.estimates[at]),
            "sign": comparable and reversed_ and (was or now),
            "hidden": comparable and was and not now,
            "spurious": comparable and now and not was,
            "shift": FAR < distances[at] < np.inf,
        }
        if kind := next((kind for kind, holds in kinds.items() if holds), None):
            found.append(CoefficientChange(term, kind, at, float(distances[at])))
    return tuple(found)


def fit_of(
    model: NodeModel | None, data: ModelData, kept: Bools, names: tuple[str, ...], start: Fit | None
) -> Fit:
    """Fit some rows with centred regressors, and return it for those given. None fits the means."""
    if model is None:
        Y = data.X.compress(kept, axis=0)
        means = Y.mean(axis=0)
        Y -= means
        covariance = Y.T @ Y / (len(Y) - 1)
        return Fit(
            names=names,
            coefficients=means,
            objective=float(covariance.trace()),
            covariance=covariance / len(Y),
            residual_df=len(Y) - 1,
        )
    data = data.take(kept)
    if is_nonlinear(model):
        return model.fit(data, start)
    centres = centres_of(data.X)
    np.subtract(data.X, centres, out=data.X)  # which `take` has copied
    fit = model.fit(data)
    back, lost = np.eye(len(fit.names)), np.isnan(fit.coefficients)
    back[0, : len(centres)] -= centres
    if fit.covariance is not None:  # its NaN stay where they are
        covariance = back @ np.nan_to_num(fit.covariance) @ back.T + 0 * fit.covariance
        fit = replace(fit, covariance=covariance)
    return replace(fit, coefficients=np.where(lost, np.nan, back @ np.nan_to_num(fit.coefficients)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Influence:
    """The coefficient that one row moves most."""

    row: int
    term: str
    estimate: float
    without: float  # NaN if the row alone decides it
    shift: float  # in the standard errors of the fit with the row


def influential_rows(
    model: NodeModel, data: ModelData, kept: Bools, fit: Fit
) -> tuple[Influence, ...]:
    """Return the rows of a fit whose deletion moves a slope by a standard error, the most first.

    Pregibon's (1981) one-step changes pick the rows to try, and each of those is then refitted.
    """
    errors, beta = wald(fit).std_errors, np.nan_to_num(fit.coefficients)
    glm = searched_model(model).glm
    if is_nonlinear(model):
        X, weights = np.nan_to_num(model.gradients(data, beta)), data.weights
        scores = data.y[:, 0] - model.means(data, beta)
    else:
        X, beta, weights = data.X - centres_of(data.X), beta[: data.X.shape[1]], data.weights
        scores = weights * (data.y[:, 0] - data.offset - data.X @ beta)
        if glm is not None:
            terms = glm.expected_terms(data, (data.X @ beta)[np.newaxis])
            weights, scores = np.nan_to_num([terms.curvatures[0, 0], -terms.slopes[0]])
    first, errors = int(has_intercept(X) and X.shape[1] > 1), errors[: X.shape[1]]
    if not (errors[first:] > 0).any():
        return ()
    errors = np.where(errors > 0, errors, np.inf)
    weights, scores = np.where(kept, weights, 0.0), np.where(kept, scores, 0.0)
    whitener = least_squares(X, scores, weights).whitener
    sizes, to_slopes = np.empty(len(X)), (whitener.T / errors)[:, first:]
    for block in blocks(len(X)):
        whitened = X[block] @ whitener
        free = 1 - np.einsum("i,ij,ij->i", weights[block], whitened, whitened)
        steps = np.abs(to_slopes.T @ whitened.T).max(axis=0) * np.abs(scores[block])
        sizes[block] = np.where(free > 1e-8, steps / np.maximum(free, 1e-8), np.inf)
    tried, found = np.flatnonzero(kept & (sizes > _INFLUENTIAL / 2)), []
    for at in tried[np.argsort(-sizes[tried], kind="stable")[:_MOST_REFITS]]:
        try:
            other = fit_of(model, data, kept & (np.arange(len(X)) != at), fit.names, fit)
        except FitError:
            continue
        after = other.coefficients[: len(errors)]
        if not other.is_finite:  # only the coefficient that moves most is surely lost
            moves = np.abs(after - beta) / errors
            after = np.where(moves < moves[first:].max(), beta, np.nan)
        shifts = np.nan_to_num(np.abs(after - beta) / errors, nan=np.inf)
        shifts[np.isinf(errors)] = 0.0
        if shifts[j := first + int(shifts[first:].argmax())] > _INFLUENTIAL:
            found.append(
                Influence(
                    row=int(at),
                    term=fit.names[j],
                    estimate=float(beta[j]),
                    without=float(after[j]),
                    shift=float(shifts[j]),
                )
            )
    return tuple(sorted(found, key=lambda each: -each.shift))
