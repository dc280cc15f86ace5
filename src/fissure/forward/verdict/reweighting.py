"""The final fit of a regression: least squares on the rows inside a prediction band."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.distributions.envelopes import consistency_factor
from fissure.forward.core.factor import centres_of
from fissure.forward.record import SearchRecord
from fissure.models.base import Fit
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Bools


class Reweighted(NamedTuple):
    """A fit whose covariance allows for the good rows that the band has trimmed."""

    fit: Fit
    kept: Bools
    scale: float  # estimates the standard deviation of the errors


def reweight(record: SearchRecord, cut_off: float) -> Reweighted:
    """Refit to the rows inside the `cut_off` prediction band of the fit to the clean rows.

    If that trims normal errors at ±a, with 2Φ(a) − 1 = γ, what is left has the variance cσ², where
    γc = γ − 2aφ(a). The new estimate is the mean of x·e over the rows kept, plus the share 1 − c of
    the first estimate's error, which decides who is kept. Its variance is therefore that of least
    squares on all the clean rows times c/γ + 2c(1 − c) + (1 − c)².
    """
    clean, data = record.clean, record.searched
    first, roots = record.estimate(clean), np.sqrt(data.weights)
    if first.objective == 0 or first.covariance is None:
        return Reweighted(first, clean, 0.0)
    residuals = roots * (data.y[:, 0] - data.offset - data.X @ np.nan_to_num(first.coefficients))
    variance, X = first.objective / first.residual_df, data.X - centres_of(data.X)
    whitened = X @ least_squares(X, residuals, data.weights * clean).whitener
    of_fit = variance * data.weights * np.einsum("ij,ij->i", whitened, whitened)
    spread = np.maximum(np.where(clean, variance - of_fit, variance + of_fit), 0.0)
    point = special.stdtrit(first.residual_df, (1 + cut_off) / 2)
    kept = np.abs(residuals) <= point * np.sqrt(spread) + 1e-9 * np.sqrt(variance)
    fit = record.estimate(kept)
    c = float(consistency_factor(cut_off, 1))  # type: ignore[arg-type]
    inflation = cut_off * (c / cut_off + 2 * c * (1 - c) + (1 - c) ** 2) / c
    covariance = None if fit.covariance is None else inflation * fit.covariance
    scale = float(np.sqrt(fit.objective / fit.residual_df / c))
    return Reweighted(replace(fit, covariance=covariance), kept, scale)
