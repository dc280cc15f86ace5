import numpy  # noqa: F401  (which loads a BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

from fissure.runtime.blas import one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}


def test_overlapping_blocks_restore_the_users_setting_once_all_have_ended():
    with threadpool_limits(2):
        before, first, second = blas_threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before
