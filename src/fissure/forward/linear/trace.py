"""What the searches of linear and nonlinear least squares monitor alike."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fissure.distributions.envelopes import NullDistribution, RegressionNull, consistency_factor
from fissure.forward.core.records import Flag, Path
from fissure.forward.core.trace import Trace
from fissure.runtime.arrays import Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class LeastSquaresTrace(Trace):
    """A search that monitors the minimum deletion residual."""

    statistic_name: ClassVar[str] = "min_deletion_residual"
    residual_name: ClassVar[str] = "scaled_residual"

    s: Floats  # by step: the residual standard deviation, with no consistency factor
    max_studentized: Floats

    @property
    @abstractmethod
    def variances(self) -> Floats:
        """The diagonal of (X'X)⁻¹ at each step."""

    @property
    def null(self) -> NullDistribution:
        return RegressionNull(len(self.names))

    @property
    def t_values(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.coefficients / (self.s[:, np.newaxis] * np.sqrt(self.variances))

    def _scale_curves(self) -> dict[str, Floats]:
        return {
            self.statistic_name: self.statistic,
            "max_studentized_residual": self.max_studentized,
            "s2": self.s**2,
            "s2_consistent": self.s**2 / consistency_factor(self.path.steps, self.path.n_rows),
        }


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
