"""The forward search of multivariate data, by Mahalanobis distances."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fissure import limits
from fissure.distributions.envelopes import MultivariateNull, NullDistribution
from fissure.errors import DataError, FitError, OptionError
from fissure.forward.core.checks import check_size
from fissure.forward.core.records import Flag, Setup
from fissure.forward.core.trace import Trace
from fissure.forward.multivariate.distances import run_multivariate
from fissure.forward.multivariate.start import robust_start, standardise
from fissure.forward.verdict.signals import first_monitored
from fissure.models.base import ModelData
from fissure.models.numerics.scatter import log_determinant
from fissure.models.psychometric.multivariate_normal import MultivariateNormal
from fissure.runtime.arrays import Bools, Floats, Ints

_FAR = 1e3  # robust standard deviations


@dataclass(frozen=True, kw_only=True, eq=False)
class MultivariateTrace(Trace):
    """A search whose `coefficients` are the means. The covariance has the divisor m − 1."""

    statistic_name: ClassVar[str] = "min_distance"
    residual_name: ClassVar[str] = "distance"

    Y: Floats
    means: Floats
    max_distances: Floats
    traces: Floats
    log_determinants: Floats  # less that of all the rows

    @property
    def null(self) -> NullDistribution:
        return MultivariateNull(len(self.names))

    @cached_property
    def curves(self) -> Mapping[str, Floats]:
        """The determinant and trace are shares of those of the covariance of all rows."""
        with np.errstate(over="ignore"):
            determinants = np.exp(self.log_determinants)
        return {
            "min_distance": self.statistic,
            "max_distance": self.max_distances,
            "cov_determinant": determinants,
            "cov_trace": self.traces / self.traces[-1],
        }

    @property
    def coefficients(self) -> Floats:
        return self.means

    def residuals(self, m: int) -> Floats:
        """Return the distances from the last subset of full rank, up to S(m)."""
        return distances_from(self.Y, self.path.inside(self.path.first + self.last_fitted(m)))

    def row_values(self, m: int) -> Mapping[str, Floats]:
        distances = self.residuals(m)
        scale = np.exp(self.log_determinants[self.path.index(m)] / (2 * len(self.names)))
        return {"distance": distances, "scaled_distance": scale * distances}

    def row_curves(self, steps: Ints, rows: Ints) -> Floats:
        """Return scaled distances, as the plain ones of early steps would dwarf the rest.

        A row that has entered for good is factorised once, so all the steps cost about one fit.
        """
        path, v = self.path, len(self.names)
        shifted = np.column_stack([np.ones(path.n_rows), self.Y - self.Y[path.start].mean(axis=0)])
        curves, lasting, last = np.full((len(steps), len(rows)), np.nan), shifted[:0], 0
        for curve, m in zip(curves, steps.tolist(), strict=True):
            has_stayed = path.entry_steps <= m
            entered = shifted[has_stayed & (path.entry_steps > last)]
            lasting, last = np.asarray(np.linalg.qr(np.vstack([lasting, entered]), mode="r")), m
            if self.flags[at := path.index(m)] == Flag.NONE:
                passing = shifted[path.inside(m) & ~has_stayed]
                triangle = np.linalg.qr(np.vstack([lasting, passing]), mode="r")
                whitened = (shifted[rows] @ np.linalg.inv(triangle))[:, 1:]
                scale = np.exp(self.log_determinants[at] / (2 * v))
                curve[:] = scale * np.sqrt(m - 1) * np.linalg.norm(whitened, axis=1)
        return curves

    @property
    def monitor_from(self) -> int:
        options = self.setup.options
        if isinstance(options.monitor_from, str):
            return max(3 * self.path.n_rows // 5, self.path.first)
        return first_monitored(self.path, len(self.names), options)


def search_multivariate(Y: Floats, names: tuple[str, ...], setup: Setup) -> MultivariateTrace:
    """Search the rows of `Y`, whose columns are called `names`."""
    require_variables(Y, names)
    if setup.start is not None:
        require_start(Y, setup.start, names)
    scaled = standardise(Y)
    start = robust_start(scaled, setup.options) if setup.start is None else setup.start
    path, nearest, farthest, stepper = run_multivariate(scaled.rows, start)
    last = stepper.log_determinants[-1]
    if np.isnan(last):  # far rows have swamped the sums of squares, but not an orthogonal factor
        roots = np.linalg.qr(scaled.rows - stepper.mean).R.diagonal()
        last = np.log(roots**2 / (len(Y) - 1) + np.finfo(float).tiny).sum()
    return MultivariateTrace(
        names=names,
        setup=setup,
        path=path,
        statistic=nearest,
        flags=np.where(np.isnan(stepper.log_determinants), Flag.RANK_DEFICIENT, Flag.NONE),
        Y=Y,
        means=stepper.means * scaled.scales + scaled.centres,
        max_distances=farthest,
        traces=stepper.variances @ (scaled.scales / scaled.scales.max()) ** 2,
        log_determinants=stepper.log_determinants - last,
    )


def require_start(Y: Floats, start: Ints, names: tuple[str, ...]) -> None:
    """Raise an error unless the covariance of the rows of `start` can be inverted."""
    with suppress(FitError):
        if len(start) > len(names):
            return _require_full_rank(Y[start], names)
    raise OptionError(
        f"start is singular: its {len(start)} rows do not span all {len(names)} variables. Give at "
        f"least {len(names) + 1} rows that do not lie in one plane."
    )


def require_variables(Y: Floats, names: tuple[str, ...]) -> None:
    """Raise an error unless there are enough rows, and no variable follows from the others."""
    limits.SEARCH_COLUMNS.check(len(names), "The formula")
    if len(Y) < len(names) + 2:
        raise DataError(
            f"A search of {len(names)} variables needs at least {len(names) + 2} rows, and there "
            f"are {len(Y)}. Use fewer variables."
        )
    for name, column in zip(names, Y.T, strict=True):
        check_size(repr(name), column)
    try:
        _require_full_rank(Y, names)
    except FitError as error:
        # A row of codes such as 999999 makes any columns look collinear, and is what we look for.
        if np.ptp(Y, axis=0).all():
            with suppress(FitError):
                is_near = np.abs(standardise(Y).rows).max(axis=1) < _FAR
                return _require_full_rank(Y[is_near], names)
        raise DataError(str(error).replace("The response", "The variable")) from None


def _require_full_rank(Y: Floats, names: tuple[str, ...]) -> None:
    """Raise a `FitError` that names a column which follows from the others, if one does."""
    ones, centred = np.ones(len(Y)), Y - Y[0]  # exactly 0 in a constant column
    centred -= ones @ centred / len(Y)
    if not np.isnan(log_determinant(centred.T @ centred, np.empty((len(names), len(names))))):
        return
    # That fit names the cause. It must not succeed, as its covariance has v⁴ entries.
    data = ModelData(y=Y, X=ones[:, np.newaxis], weights=ones, offset=0 * ones)
    MultivariateNormal(responses=names).fit(data)


def distances_from(Y: Floats, inside: Bools) -> Floats:
    """Return every row's Mahalanobis distance from a subset of full rank."""
    centred = Y - Y[inside].mean(axis=0)
    whitened = centred @ np.linalg.inv(np.linalg.qr(centred[inside], mode="r"))
    return np.sqrt((np.count_nonzero(inside) - 1) * np.einsum("ij,ij->i", whitened, whitened))
