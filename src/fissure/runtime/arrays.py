"""The array types that pass between layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]


def kernel_floats(array: Array) -> Floats:
    """Return an array as the one type that kernels are compiled for: writable, C-ordered floats."""
    array = np.ascontiguousarray(array, np.float64)
    return array if array.flags.writeable else array.copy()


def dense_ranks(codes: Array) -> Ints:
    """Close the gaps in some codes that are not negative, keeping their order."""
    return (np.bincount(codes) > 0).cumsum()[codes] - 1
