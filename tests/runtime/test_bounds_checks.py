"""Under `make bounds`, an index out of range fails the run."""

import os

import numpy as np
import pytest

from fissure.runtime.kernel import inner_kernel, kernel, reduction_kernel

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.skipif(not os.environ.get("NUMBA_BOUNDSCHECK"), reason="runs in `make bounds`"),
]


@kernel
def read(values, index):
    return values[index]


@reduction_kernel
def add_up_to(values, index):
    total = 0.0
    for row in range(index + 1):
        total += values[row]
    return total


@inner_kernel
def inner_write(values, index):
    values[index] = 1.0


@kernel
def write(values, index):
    inner_write(values, index)


@pytest.mark.parametrize("function", [read, add_up_to, write])
def test_an_index_out_of_range_is_an_error(function):
    values = np.zeros(4)[:3]  # so that a missed check touches only the test's own memory
    function(values, 2)
    with pytest.raises(IndexError):
        function(values, 3)
