"""The search for models whose every fit visits the whole subset, and orders all the rows.

A step then takes time in proportion to n, and a search to n². So in a large table one fit serves a
batch of steps, as in the batch forward search of Torti, Corbellini and Atkinson (2021). A batch is
a fixed share of the way to the nearer end of the search, which makes about 64 log(n / 50) fits.
"""

from collections.abc import Iterator

import numpy as np

from fissure.forward.core.bands import find_cut_off, interchange, plain_extremes
from fissure.forward.core.records import Path
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.progress import progress

EXACT_ROWS = 3_000  # a table of no more rows is refitted at every step

_BATCHES_TO_THE_END = 32


class BatchSearch:
    """A search under way. For each step that it yields, fit the rows `inside` and call `advance`.

    Attributes:
        inside: The present subset.
        moves: The changes that made it, as in `Path`.
        nearest: By stratum and step, the least monitored value outside the subset.
        farthest: Likewise the greatest inside it.
        totals: By step, the sum over the subset of the `terms` given to `advance`.
    """

    def __init__(
        self, start: Ints, n_rows: int, tolerance: float, ones: Bools | None = None
    ) -> None:
        """Values within `tolerance` are tied. Each subset keeps the table's share of any `ones`."""
        self.inside = np.zeros(n_rows, dtype=bool)
        self.inside[start] = True
        self.moves = np.sort(start).astype(np.int32)
        self._tolerance = float(tolerance)
        self._step = 0

        rows = np.arange(n_rows, dtype=np.int32)
        sizes = np.minimum(np.arange(len(start), n_rows + 2), n_rows)
        if ones is None:
            self._strata = [rows]
            self._gains = np.diff([sizes])
        else:
            n_ones = np.clip(np.rint(sizes * ones.sum() / n_rows).astype(np.intp), 1, sizes - 1)
            n_ones[0] = ones[start].sum()
            self._strata = [rows[ones], rows[~ones]]
            self._gains = np.diff([n_ones, sizes - n_ones])

        self.nearest, self.farthest = np.empty((2, *self._gains.shape))
        self.totals = np.full(len(sizes) - 1, np.nan)
        self._history = [self.moves]
        self._n_moves = np.ones(len(sizes), dtype=np.intp)
        self._n_moves[0] = len(start)
        self._scratch = np.empty(n_rows)
        self._moved = np.empty(n_rows, dtype=np.int32)

    def __iter__(self) -> Iterator[int]:
        with progress("Searching", len(self.totals)) as count:
            while (step := self._step) < len(self.totals):
                yield step
                count(self._step - step)

    def path(self) -> Path:
        """Return the path of a finished search."""
        moves = np.concatenate(self._history)
        return Path(n_rows=len(self.inside), moves=moves, ends=self._n_moves[:-1].cumsum())

    def advance(self, values: Floats, monitored: Floats, terms: Floats | None = None) -> slice:
        """Take a batch of steps in the order of the discrepancies `values`, and return them.

        The arrays have an entry for each row. Only the first step can see rows leave.
        """
        step, n_rows = self._step, len(self.inside)
        n_outside = len(self.totals) - 1 - step
        n_steps = min(n_outside, n_rows - n_outside) // _BATCHES_TO_THE_END
        self._step += max(n_steps, 1) if n_rows > EXACT_ROWS else 1

        if terms is not None:
            self.totals[step] = terms[self.inside].sum()
        moves = [self._interchange(at, step, values, monitored) for at in range(len(self._strata))]
        self._n_moves[step + 1] = sum(map(len, moves))
        if self._step > step + 1:
            moves.append(self._admit(slice(step + 1, self._step), values, monitored, terms))
        self.moves = np.concatenate(moves)
        self._history.append(self.moves)
        return slice(step, self._step)

    def _interchange(self, stratum: int, step: int, values: Floats, monitored: Floats) -> Ints:
        """Put inside a stratum's rows of least value, and return the moves."""
        rows, gain = self._strata[stratum], self._gains[stratum, step]
        extremes = plain_extremes(rows, monitored.take(rows), self.inside)
        self.nearest[stratum, step], self.farthest[stratum, step] = extremes
        values = values.take(rows)
        cut_off = find_cut_off(rows, values, self.inside, gain, self._scratch)
        tied = (cut_off - self._tolerance, cut_off + self._tolerance)
        return self._moved[: interchange(rows, values, self.inside, gain, tied, self._moved)].copy()

    def _admit(self, steps: slice, values: Floats, monitored: Floats, terms: Floats | None) -> Ints:
        """Let one row enter after each of some steps, and return the rows in that order."""
        entering = np.empty(steps.stop - steps.start, dtype=np.int32)
        for stratum, rows in enumerate(self._strata):
            gains, is_inside = self._gains[stratum, steps], self.inside.take(rows)
            outside = rows[~is_inside]
            places = _smallest(values.take(outside), gains.sum())
            entering[gains > 0] = outside[places]
            chosen, n_entered = monitored[outside[places]], gains.cumsum() - gains
            beyond = monitored.take(np.delete(outside, places)).min(initial=np.inf)
            within = monitored.take(rows[is_inside]).max()
            nearest = np.minimum.accumulate(np.append(beyond, chosen[::-1]))[::-1]
            farthest = np.maximum.accumulate(np.append(within, chosen))
            self.nearest[stratum, steps] = nearest[n_entered]
            self.farthest[stratum, steps] = farthest[n_entered]
        if terms is not None:
            self.totals[steps] = np.append(terms[self.inside].sum(), terms[entering[:-1]]).cumsum()
        self.inside[entering] = True
        return entering


def _smallest(values: Floats, count: int) -> Ints:
    """Return the places of the `count` smallest values in order, with ties going to the lower."""
    near = np.flatnonzero(values <= np.partition(np.append(values, np.inf), count)[count])
    return near[np.argsort(values[near], kind="stable")[:count]]
