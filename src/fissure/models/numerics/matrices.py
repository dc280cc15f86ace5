"""Small matrices of coefficients' covariances, information and maps."""

import itertools
from collections.abc import Sequence

import numpy as np

from fissure.runtime.arrays import Floats


def block_diagonal(*blocks: Floats) -> Floats:
    """Join matrices along the diagonal."""
    rows, columns = (spans([block.shape[axis] for block in blocks]) for axis in (0, 1))
    matrix = np.zeros((rows[-1].stop, columns[-1].stop))
    for block, own_rows, own_columns in zip(blocks, rows, columns, strict=True):
        matrix[own_rows, own_columns] = block
    return matrix


def spans(widths: Sequence[int]) -> list[slice]:
    """Return the places of some blocks that are laid end to end."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(widths, initial=0))]


def mapped_values(matrix: Floats | None, values: Floats) -> Floats:
    """Apply a `coefficient_map`. A coefficient that is NaN counts as zero, and stays NaN."""
    if matrix is None:
        return values
    return np.where(np.isnan(values), np.nan, matrix @ np.nan_to_num(values))


def mapped_covariance(matrix: Floats | None, covariance: Floats) -> Floats:
    """Do as `mapped_values` for the coefficients' covariance."""
    if matrix is None:
        return covariance
    return np.where(np.isnan(covariance), np.nan, matrix @ np.nan_to_num(covariance) @ matrix.T)


def symmetric_inverse(matrix: Floats) -> Floats:
    """Return a covariance or information matrix's pseudo-inverse, whatever its columns' units."""
    if not np.isfinite(matrix).all():
        return np.full_like(matrix, np.nan)
    scales = np.sqrt(np.abs(matrix.diagonal()))
    scales[scales == 0] = 1.0
    units = scales[:, np.newaxis] * scales
    values, vectors = np.linalg.eigh(matrix / units)
    values[values <= 1e-15 * values.max(initial=0.0)] = np.inf
    return (vectors / values) @ vectors.T / units
