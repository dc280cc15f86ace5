"""The seeded, sequential permutation test of both tree engines (Besag and Clifford, 1991)."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import special

from fissure.runtime.arrays import Floats
from fissure.runtime.threads import thread_map

Draw: TypeAlias = Callable[[np.random.Generator, int], Floats]

MOST_DRAWS = 19_999
_STOPPING_COUNT = 20  # with this many draws as extreme as the data, the p-value is known to 22%
_LAXEST_ALPHA = 0.05  # a tree grown at a laxer level is pruned later, so it needs fine p-values too
_SETTLED = 0.05  # the level of the binomial tests that end the draws early
_TIE = 1e-9


@dataclass(frozen=True, slots=True, kw_only=True)
class Permutation:
    """The outcome of a permutation test. Reject if `log_p` is below log(alpha)."""

    log_p: float
    n_draws: int
    counted: bool  # whether `log_p` comes from the draws, and not from `log_p_beyond`


def permutation_test(
    draw: Draw,
    observed: float,
    *,
    alpha: float,
    seed: Sequence[int],
    log_p_beyond: float = 0.0,
    batch_size: int = 25,
    n_threads: int = 1,
) -> Permutation:
    """Return the chance, under permutation, of a statistic at least as large as `observed`.

    Up to n = 20 / alpha - 1 statistics are drawn: 399 at 5% or any laxer level, and never more
    than `MOST_DRAWS`. If g < 20 of them reach `observed`, p is (g + 1) / (n + 1). Otherwise the
    test stops at the 20th that does, the l-th draw, with p = 20 / l, so noise costs few draws.
    Unless `alpha` is above 5%, the draws also end once a binomial test says on which side of it p
    lies (Davidson and MacKinnon, 2000). The two kinds of error in that cancel, so the level holds.
    At a stricter level than `alpha`, p may then be too small by up to a fifth.

    Counting cannot go below 1 / (n + 1), and the draws say nothing about the tail beyond their
    largest. So if none reaches `observed`, `log_p_beyond` is reported where it is smaller. That
    is also the only way to reject at an alpha below 1 / (`MOST_DRAWS` + 1).

    Args:
        draw: `draw(generator, size)` returns that many statistics, each from a fresh permutation.
            Large is extreme, so pass minus a log p-value. NaN counts as extreme. It must take all
            its randomness from `generator`, and be safe to call from several threads.
        observed: The statistic of the data.
        alpha: The level at which the caller will decide.
        seed: Whole numbers, not negative, such as the user's seed and a key for the node.
        log_p_beyond: The engine's own p-value for a clear result. The outcome stays valid at
            levels below 1 / (n + 1) if this is, as a tail bound is.
        batch_size: Draws for each call. The result depends on it, but not on `n_threads`.
        n_threads: Batches to draw side by side.
    """
    level = min(max(alpha, 1 / (MOST_DRAWS + 1)), _LAXEST_ALPHA)
    most = min(math.ceil(_STOPPING_COUNT / level) - 1, MOST_DRAWS)
    stopping = min(math.ceil(level * (most + 1)), _STOPPING_COUNT)
    threshold = observed - _TIE * max(1.0, abs(observed)) if math.isfinite(observed) else observed
    n_draws = n_extreme = 0
    for statistics in _batches(draw, most, batch_size, seed, n_threads):
        extreme = np.flatnonzero(~(statistics < threshold))
        if n_extreme + extreme.size >= stopping:
            n_draws += int(extreme[stopping - n_extreme - 1]) + 1
            return Permutation(log_p=math.log(stopping / n_draws), n_draws=n_draws, counted=True)
        n_draws += statistics.size
        n_extreme += extreme.size
        if alpha <= _LAXEST_ALPHA and (
            special.bdtr(n_extreme, n_draws, level) < _SETTLED
            or (n_extreme > 2 and special.bdtrc(n_extreme - 1, n_draws, level) < _SETTLED)
        ):
            break
    log_p = math.log((n_extreme + 1) / (n_draws + 1))
    if n_extreme == 0 and log_p_beyond < log_p:
        return Permutation(log_p=log_p_beyond, n_draws=n_draws, counted=False)
    return Permutation(log_p=log_p, n_draws=n_draws, counted=True)


def _batches(
    draw: Draw, n_draws: int, batch_size: int, seed: Sequence[int], n_threads: int
) -> Iterator[Floats]:
    """Yield the batches in order. Each has its own generator, so threads cannot change it."""

    def batch(start: int) -> Floats:
        return draw(np.random.default_rng([*seed, start]), min(batch_size, n_draws - start))

    starts = range(0, n_draws, batch_size)
    for first in range(0, len(starts), n_threads):
        yield from thread_map(batch, starts[first : first + n_threads], n_threads)
