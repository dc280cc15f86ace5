"""`fissure compile` runs each method, and compiling leaves the process as it was."""

import gc

import numba
import numpy as np
import pytest

import fissure as fs
from fissure.api import compiling
from fissure.runtime.kernel import inner_kernel, kernel

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


def test_no_tree_compiles_after_the_jobs():
    for job in compiling.JOBS:
        compiling.run(job)
    frame = fs.read("data/cps1985.csv")
    with numba.core.event.install_recorder("numba:compile") as recorder:
        str(fs.firm_tree("wage ~ .", frame))
        str(fs.model_tree("log(wage) ~ education | experience + sector + union", frame))
        str(fs.model_tree("union ~ wage | experience + sector + gender", frame, model="logistic"))
    assert not recorder.buffer


def test_compiling_ahead_needs_a_cache(monkeypatch):
    monkeypatch.setattr(compiling.tails.log_chi2_tail, "_cache", numba.core.caching.NullCache())
    with pytest.raises(fs.OptionError, match="NUMBA_CACHE_DIR"):
        compiling.compile_all()


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_collector_is_left_as_it_was(is_enabled, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    last = inner_kernel(lambda values: values[-1])

    def doubled(values):
        return 2 * last(values)

    doubled.__module__ = "fissure.example"
    (gc.enable if is_enabled else gc.disable)()
    try:
        assert kernel(doubled)(np.arange(4.0)) == 6
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
