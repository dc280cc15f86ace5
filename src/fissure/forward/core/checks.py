"""Refuse data and starts that a regression cannot be searched from."""

from collections.abc import Sequence

import numpy as np

from fissure import limits
from fissure.errors import DataError, OptionError, listing
from fissure.forward.core.factor import centres_of, has_intercept
from fissure.forward.core.subsets import first_full_rank
from fissure.models.numerics.least_squares import ALIASING_TOLERANCE
from fissure.runtime.arrays import Floats, Ints

_BLOCK_ROWS = 2**14
_LARGEST, _SMALLEST = 1e140, 1e-140  # beyond these, squares overflow or lose their digits


def check_regression(X: Floats, y: Floats, names: Sequence[str]) -> None:
    """Refuse a design that is too wide or lacks rank, and values whose squares are not floats."""
    limits.SEARCH_COLUMNS.check(X.shape[1], "The model")
    for name, column in zip(("The response", *map(repr, names)), (y, *X.T), strict=True):
        check_size(name, column)
    require_full_rank(X, names)


def check_size(name: str, values: Floats) -> None:
    """Refuse values whose squares overflow or vanish."""
    size = max(values.max(), -values.min())
    if not size < _LARGEST or 0 < size < _SMALLEST:
        raise DataError(
            f"{name} reaches {size:g}, whose square cannot be computed with. Rescale it, or mark "
            "such values as missing."
        )


def require_full_rank(X: Floats, names: Sequence[str]) -> None:
    """Raise a `DataError` that names the columns which are combinations of those before them."""
    n_rows, p = X.shape
    if n_rows <= p:
        raise DataError(
            f"The model has {p:,} coefficients and the table {n_rows:,} usable rows. A forward "
            "search needs more rows than coefficients: use fewer terms."
        )
    centres, triangle = centres_of(X), np.empty((0, p))
    for first in range(0, n_rows, _BLOCK_ROWS):
        block = np.vstack([triangle, X[first : first + _BLOCK_ROWS] - centres])
        triangle = np.asarray(np.linalg.qr(block, mode="r"))
    lengths = np.hypot.reduce(triangle, axis=0, initial=0.0)
    dependent = np.abs(triangle.diagonal()) <= ALIASING_TOLERANCE * lengths
    if dependent.any():
        at = int(dependent.argmax())
        weights = np.linalg.solve(triangle[:at, :at], triangle[:at, at])
        used = np.flatnonzero(np.abs(weights) * lengths[:at] > 1e-6 * lengths[at])
        used = used[used >= has_intercept(X)]  # centring has changed the intercept's part
        cause = (
            f"a combination of {listing(names[j] for j in used.tolist())}"
            if len(used)
            else "constant"
        )
        raise DataError(
            f"The column {names[at]!r} of the design is {cause}, so its coefficient cannot be "
            "estimated. Take it out of the formula."
        )


def require_usable_start(X: Floats, start: Ints) -> None:
    """Raise an `OptionError` unless the rows of `start` can estimate every coefficient."""
    rank = len(first_full_rank(X, start))
    if rank < X.shape[1]:
        raise OptionError(
            f"start is singular: its {len(start):,} rows have rank {rank}, and the model needs "
            f"{X.shape[1]}. Add rows that differ in the regressors, with every level among them."
        )
