"""Cutpoints, whole and from parts, against their definition."""

import functools

import numpy as np
import pytest

from fissure.data import binning
from tests.oracles import firm as oracle

VALUES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "tied": lambda rng, n: np.round(rng.normal(size=n) * 3) * -1.0,
    "few": lambda rng, n: 1e9 + rng.integers(0, 6, n) * 1e-3,
    "mostly one": lambda rng, n: np.where(rng.random(n) < 0.8, 0.0, rng.lognormal(0, 30, n)),
    "close": lambda rng, n: 1 + rng.integers(0, 300, n) * 2.0**-52,
    "single precision": lambda rng, n: rng.normal(size=n).astype(np.float32),
    "absent": lambda rng, n: np.full(n, np.nan),
}


def from_parts(parts, rule):
    runs = functools.reduce(binning.add_runs, (binning.first_runs(*part) for part in parts))
    while (wanted := binning.open_runs(runs, rule)).ids.size:
        finer = (binning.finer_runs(*part, wanted, bits=2) for part in parts)
        runs = binning.replace_runs(runs, wanted, functools.reduce(binning.add_runs, finer))
    cuts = binning.first_cuts(runs.high, runs.weight.cumsum(), rule)
    if not rule.is_fine:
        return tuple(cuts)
    return binning.cuts_within(np.min([binning.gaps_at(v, cuts) for v, _ in parts], axis=0), rule)


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("n_bins", [2, 10, 60])
@pytest.mark.parametrize("weighted", [False, True])
def test_cutpoints_are_exact(kind, n_bins, weighted):
    rng = np.random.default_rng([n_bins, weighted])
    for n_rows in (1, 11, 40, 900):
        values = VALUES[kind](rng, n_rows)
        values[rng.random(n_rows) < 0.1] = np.nan
        counts = rng.integers(1, 5, n_rows) * 1.0 if weighted else np.ones(n_rows)
        expected = tuple(oracle.cutpoints(values, counts, n_bins))
        whole = functools.partial(binning.exact_cutpoints, values, counts if weighted else None)
        assert whole(binning.Rule(n_bins)) == expected
        pieces = np.split(np.arange(n_rows), np.sort(rng.integers(0, n_rows, 3)))
        parts = [(values[rows], counts[rows] if weighted else None) for rows in pieces]
        assert from_parts(parts, binning.Rule(n_bins)) == expected
        fine = binning.Rule(n_bins, is_fine=True)
        assert from_parts(parts, fine) == whole(fine)
        assert len(whole(fine)) < 255


def test_fine_bins_isolate_a_point_mass_and_reach_into_the_tails():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(50_000) < 0.3, 7.3, rng.lognormal(2, 1, 50_000).round(3))
    cuts = binning.exact_cutpoints(values, None, binning.Rule(10, is_fine=True))
    codes = binning.bin_codes(values, cuts)
    assert set(values[codes == codes[values == 7.3][0]]) == {7.3}
    assert np.bincount(codes)[[1, -1]].max() <= 5
    assert (binning.bin_codes(values.astype(np.float32), cuts) == codes).all()
    assert {10, 20, 50, 100} <= set(cuts)


@pytest.mark.parametrize("n_cuts", [0, 3, 31, 32, 254, 300])
def test_a_cutpoint_falls_in_the_bin_below_it(n_cuts):
    cuts = np.arange(n_cuts) * 2.0
    values = np.append(np.arange(-1, 2 * n_cuts + 1), np.nan)
    expected = [1 + (cuts < value).sum() for value in values[:-1]]
    assert binning.bin_codes(values, cuts).tolist() == [*expected, 0]


@pytest.mark.parametrize(
    ("low", "high", "cut"),
    [
        (0.1, 0.2, 0.15),
        (0.5, 0.6, 0.55),
        (12, 13, 12),
        (12, 31, 20),
        (-3, 0, -2),
        (-1, 0, -1),
        (0, 37.5, 0),
        (2487.31, 2503.2, 2500),
        (1.2e-7, 3.4e-7, 2e-7),
        (1e15 + 1, 1e15 + 2, 1e15 + 1),
        (1.0, 1 + 2**-52, 1.0),
    ],
)
def test_a_cut_is_the_roundest_number_in_its_gap(low, high, cut):
    assert binning.round_cut(low, high) == cut


def test_a_round_cut_parts_both_spellings_of_a_value():
    rng = np.random.default_rng(0)
    texts = {f"{v:.4g}" for v in rng.normal(size=3000) * 10.0 ** rng.integers(-8, 9, 3000)}
    doubles = np.unique(np.array(list(texts), float))
    spellings = (doubles, doubles.astype(np.float32).astype(float))
    for grown in spellings:
        cuts = binning.round_cuts(grown[:-1], grown[1:])
        for scored in spellings:
            assert ((scored[:-1] <= cuts) & (cuts < scored[1:])).all()


@pytest.mark.parametrize(
    ("low", "high", "cut"),
    [
        ("2019-12-20", "2020-02-10", "2020-01-01"),
        ("2020-03-04", "2020-03-05", "2020-03-04"),
        ("1960-03-04T22:10", "1960-03-05T09:00", "1960-03-05"),
        ("2020-03-04T10:10:07", "2020-03-04T10:11:30", "2020-03-04T10:11"),
    ],
)
def test_a_date_is_cut_at_the_start_of_the_longest_unit(low, high, cut):
    low, high, cut = np.array([low, high, cut], "datetime64[s]").astype(np.int64).tolist()
    assert binning.round_cut(low, high, is_date=True) == cut
