"""What the searches of linear and nonlinear least squares monitor alike."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fissure.distributions.envelopes import NullDistribution, RegressionNull, consistency_factor
from fissure.forward.core.records import Flag, Path
from fissure.forward.core.trace import Trace
from fissure.forward.linear.replay import Fits
from fissure.runtime.arrays import Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class LeastSquaresTrace(Trace):
    """A search that monitors the minimum deletion residual."""

    statistic_name: ClassVar[str] = "min_deletion_residual"
    residual_name: ClassVar[str] = "scaled_residual"

    y: Floats
    tolerance: float  # residuals this close are tied
    s: Floats  # by step: the residual standard deviation, with no consistency factor
    max_studentized: Floats

    @property
    @abstractmethod
    def fits(self) -> Fits:
        """The fit at each step."""

    @property
    def coefficients(self) -> Floats:
        return self.fits.coefficients

    @property
    def null(self) -> NullDistribution:
        return RegressionNull(len(self.names))

    @property
    def t_values(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.coefficients / (self.s[:, np.newaxis] * np.sqrt(self.fits.variances))

    @cached_property
    def curves(self) -> Mapping[str, Floats]:
        m, p, s2 = self.path.steps, len(self.names), self.s**2
        centred = self.y - np.median(self.y)
        total = self.path.sums(centred**2) - self.path.sums(centred) ** 2 / m
        with np.errstate(all="ignore"):
            curves = {
                self.statistic_name: self.statistic,
                "max_studentized_residual": self.max_studentized,
                "s2": s2,
                "s2_consistent": s2 / consistency_factor(m, self.path.n_rows),
                "r2": np.where(total > m * self.tolerance**2, 1 - s2 * (m - p) / total, np.nan),
                "cook": self.fits.shifts / (p * s2),
            }
        return curves | self._own_curves()

    def _own_curves(self) -> dict[str, Floats]:
        return {}


def studentise(
    path: Path, p: int, s: Floats, nearest: Floats, farthest: Floats, tolerance: float
) -> Ints:
    """Turn √RSS into s, and divide the extreme residuals by it, in place. Return the flags.

    After an exact fit, r(m) is 0 if the next row lies on the fit as well, and otherwise infinite.
    """
    flags = np.where(np.isnan(s), np.int8(Flag.RANK_DEFICIENT), np.int8(Flag.NONE))
    df = np.arange(path.first - p, path.first - p + len(s), dtype=float)
    df[df <= 0] = np.nan
    s /= np.sqrt(df, out=df)
    exact = s <= tolerance
    flags[exact], s[exact], farthest[exact] = Flag.EXACT_FIT, 0.0, np.nan
    on_the_fit = exact & (nearest <= 4 * tolerance)
    with np.errstate(all="ignore"):
        nearest /= s
        farthest /= s
    nearest[on_the_fit], nearest[path.n_rows - path.first :] = 0.0, np.nan
    return flags
