"""Decide whether a likelihood has its maximum at infinity (Albert and Anderson, 1984)."""

import numpy as np

from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Floats

_MOST_STEPS = 60
_ZERO = 1e-9  # relative to columns of unit length


def is_separated(X: Floats, signs: Floats) -> bool:
    """Whether some direction b improves the fit to a row without limit and harms none.

    A row gains from a larger x·b where its sign is 1, as a success does, and from a smaller one
    where it is −1, as a failure or a zero count does. Where it is 0, any change harms it. This
    covers complete and quasi-complete separation, and needs no fit.
    """
    basis = X @ least_squares(X, signs, tolerance=1e-11).whitener
    held = signs == 0
    if held.any() and basis.size:
        _, lengths, directions = np.linalg.svd(np.linalg.qr(basis[held], mode="r"))
        basis = basis @ directions[np.count_nonzero(lengths > _ZERO) :].T
    gains = basis[~held] * signs[~held, np.newaxis]
    return gains.size > 0 and not _can_balance(gains)


def _can_balance(gains: Floats) -> bool:
    """Whether positive weights make the rows sum to zero, which by Stiemke's lemma bars separation.

    Newton's method on Σ exp(−gains·b) looks for them. With w the terms of that sum and s the
    change that a step makes to gains·b, the weights w(1 − s) balance the rows, so s < 1 is a proof.
    """
    margins, ones = np.zeros(len(gains)), np.ones(len(gains))
    for _ in range(_MOST_STEPS):
        weights = np.exp(-margins)
        step = least_squares(gains, ones, weights, _ZERO)
        if step.rank < gains.shape[1]:  # every row that this direction moves has run away
            return False
        change = gains @ step.coefficients
        if change.max() < 0.9:
            return True
        if change.min() > -_ZERO * change.max():  # the step is itself a separating direction
            return False
        with np.errstate(over="ignore"):
            while np.exp(-margins - change).sum() > weights.sum() * (1 + 1e-12):
                change /= 2
        margins += change
        if margins.min() > _ZERO * margins.max():
            return False
    return False
