"""Transform a skewed column so that its centre is normal (Raymaekers and Rousseeuw, 2021).

The power is that of their reweighted maximum likelihood, from a ladder. No power is negative,
because that would bound the column, and even a code of 99999999 would then look ordinary.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from fissure.data.powers import Family, log_jacobians, transform
from fissure.forward.rule.records import median_and_scale
from fissure.runtime.arrays import Bools, Floats

_LADDERS: dict[Family, tuple[float, ...]] = {
    "yeo-johnson": (1.0, 0.0, 0.25, 0.5, 0.75, 1.25, 1.5, 1.75, 2.0),
    "box-cox": (0.0, 0.25, 0.5),
}
_ROWS = 2_000
_ROUNDS, _BIWEIGHT = 2, 0.5
_BAND, _FAR = 2.576, 3.0  # robust standard deviations


@dataclass(frozen=True, slots=True, kw_only=True)
class Power:
    """A power of (value − centre) / scale. Box and Cox's has the centre 0."""

    column: int
    family: Family
    power: float
    centre: float
    scale: float

    def standardised(self, values: Floats) -> Floats:
        values = (values - self.centre) / self.scale
        return np.maximum(values, 1e-100) if self.family == "box-cox" else values

    def of(self, values: Floats) -> Floats:
        """Return the transformed values."""
        return transform(self.standardised(values), self.power, self.family)


def choose_power(Y: Floats, column: int, kept: Bools, level: float) -> Power | None:
    """Return the power that suits a column, or None if the `kept` rows do not reject a power of 1.

    Testing only those keeps a cluster of outliers from passing for skewness.
    """
    stride = 1 + len(Y) // _ROWS
    values, kept = Y[::stride, column], kept[::stride]
    centre, scale = map(float, median_and_scale(values))
    if not scale or np.count_nonzero(kept) < 3 or not np.ptp(values[kept]):
        return None
    origins = {"yeo-johnson": (centre, scale), "box-cox": (0.0, centre)}
    powers = [
        Power(column=column, family=family, power=power, centre=shift, scale=unit)
        for family, ladder in _LADDERS.items()
        for shift, unit in [origins[family]]
        if family != "box-cox" or Y[:, column].min() > 0
        for power in ladder
    ]
    results = np.array([power.of(values) for power in powers])
    slopes = np.array(
        [(p.power - 1) * log_jacobians(p.standardised(values), p.family) for p in powers]
    )
    slopes -= np.log([[power.scale] for power in powers])

    def gains(rows: Bools) -> Floats:
        log_scales = np.log(results[:, rows].std(axis=1))
        likelihoods = slopes[:, rows].sum(axis=1) - rows.sum() * log_scales
        return 2 * (likelihoods - likelihoods[0])

    if gains(kept)[: len(_LADDERS["yeo-johnson"])].max() < special.chdtri(1, level / Y.shape[1]):
        return None
    # Their first estimate has the straightest normal plot, by Tukey's biweight.
    medians, scales = median_and_scale(results.T)
    standard = (np.sort(results, axis=1) - medians[:, np.newaxis]) / scales[:, np.newaxis]
    normal = special.ndtri((np.arange(len(values)) + 2 / 3) / (len(values) + 1 / 3))
    closeness = np.maximum(1 - np.minimum(np.abs(standard - normal) / _BIWEIGHT, 1) ** 2, 0)
    at = int((closeness**3).sum(axis=1).argmax())
    for _ in range(_ROUNDS):
        at = int(gains(np.abs(results[at] - medians[at]) <= _BAND * scales[at]).argmax())
    # A power that suits the centre may stretch a long tail on the other side, and make outliers.
    n_far = np.count_nonzero(np.abs(standard) > _FAR, axis=1)
    return powers[at] if at and n_far[at] <= n_far[0] else None
