"""A compile cache that is damaged or cannot be written costs only time."""

import errno

import numba
import pytest
from numba.core import caching

from fissure.runtime.kernel import kernel

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


def fresh_kernel():
    def double(x):
        return 2 * x

    return kernel(double)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("n_bytes", [0, 30])
def test_a_file_that_was_cut_short_is_written_again(cache, suffix, n_bytes):
    assert fresh_kernel()(2) == 4
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:n_bytes])
    assert fresh_kernel()(3) == 6
    assert (again := fresh_kernel())(4) == 8
    assert sum(again.stats.cache_hits.values()) == 1


def test_a_full_disk_runs_uncached(cache, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert fresh_kernel()(2) == 4
    assert not list(cache.rglob("*.nbc"))
