"""What the outliers do to the conclusions: the fit with them, the fit without, and the changes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from fissure.models.base import Fit
from fissure.runtime.arrays import Floats

ChangeKind: TypeAlias = Literal["inestimable", "sign", "hidden", "spurious", "shift"]

SIGNIFICANCE = 0.05
FAR = 2.0  # standard errors


class Wald(NamedTuple):
    """The estimates of a fit, with their tests against zero. NaN marks what it cannot give."""

    estimates: Floats
    std_errors: Floats
    t: Floats
    p: Floats
    df: float

    def margins(self, level: float) -> Floats:
        """Return half the width of each interval."""
        return special.stdtrit(self.df, (1 + level) / 2) * self.std_errors


def wald(fit: Fit) -> Wald:
    """Return a fit's standard errors and tests."""
    errors = np.full(len(fit.coefficients), np.nan)
    with np.errstate(all="ignore"):
        if fit.covariance is not None and not fit.separated:
            errors = np.sqrt(fit.covariance.diagonal())
        t = np.where(errors > 0, fit.coefficients / errors, np.nan)
    p = 2 * special.stdtr(fit.residual_df, -np.abs(t))
    return Wald(fit.coefficients, errors, t, p, fit.residual_df)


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
