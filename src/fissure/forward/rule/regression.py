"""What the outlier rule needs of any regression: its predictor, its leverages and a search."""

from dataclasses import dataclass, replace

import numpy as np

from fissure.forward.core.checks import check_regression
from fissure.forward.core.records import Setup
from fissure.forward.core.subsets import row_pool
from fissure.forward.core.trace import Trace
from fissure.forward.kinds import choose_search, is_nonlinear
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Floats, Ints

_RIDGE = 1e-13  # of a column's length


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Predictor:
    """A fit of the centred design. A row that it cannot predict has a vast leverage."""

    centres: Floats
    coefficients: Floats  # zero where they cannot be estimated
    whitener: Floats  # times its transpose, the inverse of the information

    def linear(self, data: ModelData) -> Floats:
        """Return the linear predictor, with the offset."""
        return (data.X - self.centres) @ self.coefficients + data.offset

    def variances(self, gradients: Floats) -> Floats:
        """Return those of the rows' predictions, given their gradients in the coefficients."""
        whitened = gradients @ self.whitener
        return np.einsum("ij,ij->i", whitened, whitened)

    def as_start(self) -> Fit:
        """Return a fit from which a model can begin another."""
        return Fit(names=(), coefficients=self.coefficients, objective=np.nan)


def whitener_of(factor: Floats) -> Floats:
    """Return R⁻¹ for a `triangular_factor`, with a ridge that only a lack of rank can feel."""
    triangle = factor[:-1, :-1]
    lengths = np.linalg.norm(triangle, axis=0)
    ridge = np.diag(_RIDGE * np.where(lengths > 0, lengths, _RIDGE))
    return np.linalg.inv(np.linalg.qr(np.vstack([triangle, ridge]), mode="r"))


def sample_of(X: Floats, setup: Setup, size: int) -> Ints:
    """Return the rows to search: all of a small table, or a sample with any start among them."""
    rows = row_pool(X, np.random.default_rng(setup.seed), size)
    return rows if setup.start is None else np.union1d(rows, setup.start)


def search_of(model: NodeModel, data: ModelData, rows: Ints, setup: Setup) -> Trace:
    """Search the `data` of some rows, leaving out any columns that they cannot estimate."""
    has_start = setup.start is not None and np.isin(setup.start, rows).all()
    start = np.searchsorted(rows, setup.start) if setup.start is not None and has_start else None
    names = tuple(map(str, range(data.X.shape[1])))
    if not is_nonlinear(model):
        X = data.X.compress(least_squares(data.X, data.y[:, 0]).estimated, axis=1)
        data, names = replace(data, X=X), names[: X.shape[1]]
        check_regression(X, data.y[:, 0], names)
        model = replace(model, regressors=names)  # type: ignore[type-var]
    return choose_search(model, data, names, replace(setup, start=start))()
