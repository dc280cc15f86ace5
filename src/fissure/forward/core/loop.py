"""The compiled search loop: fit S(m), then let S(m + 1) be the m + 1 rows that fit best.

A kind of data plugs in as a `Stepper`: a NamedTuple of arrays and numbers, whose methods Numba can
compile. Its own file holds the entry to the loop, so that each kind is compiled and cached apart:

    @kernel
    def _advance(stepper: MyStepper, state: SearchState, budget: int) -> None:
        advance(stepper, state, budget)
"""

import inspect
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import types
from numba.extending import overload_method

from fissure.forward.core.bands import (
    FALL,
    FINEST,
    RISE,
    Bands,
    find_cut_off,
    interchange,
    narrow,
    new_bands,
)
from fissure.forward.core.duplicates import (
    Duplicates,
    cut_off_of_groups,
    has_many_duplicates,
    interchange_groups,
    new_duplicates,
)
from fissure.forward.core.records import Path
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import INNER_OPTIONS, inner_kernel
from fissure.runtime.progress import progress

_USABLE_ROOM = 0.85  # a band is renewed before the cut-off leaves it, which is cheaper than after
_STEPS_BETWEEN_RETRIES = 32  # of narrowing a band that ties kept large
_WORK_OF_A_FIT = 64  # counted in rows measured
_SECONDS_BETWEEN_RETURNS = 0.05


class Stepper(Protocol):
    """The fit to the present subset. `rows` are increasing int32, and `inside` covers all rows.

    Outputs are scratch arrays, to be filled from the front in the order of `rows`.
    """

    def refit(self, step: int, moves: Ints, inside: Bools) -> bool:
        """Fit the subset, which `row` has entered or `~row` has left for each of `moves`.

        At step 0 the moves are the start. This is the place to store what is monitored. False makes
        the loop return before this step, for a fit that is made outside it.
        """

    def measure(self, rows: Ints, values: Floats) -> None:
        """Fill in discrepancies, unsquared. They may be infinite, but not NaN."""

    def extremes(self, rows: Ints, values: Floats, inside: Bools) -> tuple[float, float]:
        """Return the least monitored value outside the subset, and the greatest inside it.

        A monitored value is the discrepancy (see `plain_extremes`), or else a smaller number
        outside and a larger one inside. NaN means that this step has none.
        """

    def anchor(
        self, depth: int, rows: Ints, inside: Bools, values: Floats, sensitivities: Floats
    ) -> None:
        """Remember the fit as the anchor of the band at `depth`, and bound the rows' later values.

        While the rows stay on their sides, the monitored value of one outside must be at least
        value - sensitivity * drift, and of one inside at most value + sensitivity * drift. Scale
        the two so that a typical row near the cut-off has a sensitivity of about 1.
        """

    def drift(self, depth: int) -> float:
        """Return how far the fit is from an anchor, or infinity if its bounds no longer hold."""


def _compile_method(name: str) -> None:
    def implementation(stepper: Any, *arguments: Any) -> Any:
        return getattr(stepper.instance_class, name, None)

    vars(implementation)["__signature__"] = inspect.signature(getattr(Stepper, name))
    compiled = overload_method(types.BaseNamedTuple, name, strict=False, jit_options=INNER_OPTIONS)
    compiled(implementation)


for _name in ("refit", "measure", "extremes", "anchor", "drift"):
    _compile_method(_name)


class SearchState(NamedTuple):
    """A search under way, and then its outcome. Curves have an entry for each step."""

    moves: Ints  # as in `Path`
    ends: Ints
    nearest: Floats  # the least monitored value outside the subset; infinite at the end
    farthest: Floats  # the greatest inside it
    n_steps: Ints  # (1,): the steps done
    inside: Bools
    bands: Bands
    duplicates: Duplicates | None  # if the bands have only the two ends of each group of equal rows
    tolerance: float  # discrepancies this close to the cut-off are tied
    values: Floats
    scratch: Floats

    def path(self) -> Path:
        """Return the path of a finished search. The end of `moves` was never touched."""
        return Path(n_rows=len(self.inside), moves=self.moves[: self.ends[-1]], ends=self.ends)


def run_search(
    entry: Callable[[Any, SearchState, int], None],
    stepper: Stepper,
    columns: Sequence[Floats],
    start: Ints,
    tolerance: float,
    until: int | None = None,
) -> SearchState:
    """Search from `start`, and return the final state.

    Args:
        entry: The stepper's entry to `advance`.
        stepper: The kind of data, not yet fitted.
        columns: All that the stepper knows of each row, so that equal rows can be told.
        start: The rows of the first subset.
        tolerance: Discrepancies this close to the cut-off are tied, and go to the lower row.
        until: The size of the last subset, if it is not to hold every row.
    """
    n_rows = len(columns[0])
    n_steps = (until or n_rows) - len(start) + 1
    state = SearchState(
        moves=np.empty(6 * n_rows, dtype=np.int32),
        ends=np.full(n_steps, len(start)),
        nearest=np.empty(n_steps),
        farthest=np.empty(n_steps),
        n_steps=np.zeros(1, dtype=np.intp),
        inside=np.zeros(n_rows, dtype=bool),
        bands=new_bands(np.arange(n_rows, dtype=np.int32)),
        duplicates=None,
        tolerance=float(tolerance),
        values=np.empty(n_rows),
        scratch=np.empty(n_rows),
    )
    state.inside[start] = True
    state.moves[: len(start)] = np.sort(start)
    budget = 2**16
    with progress("Searching", n_steps) as count:
        if has_many_duplicates(columns):
            entry(stepper, state, 1)
            count(1)
            duplicates, ends = new_duplicates(columns, state.inside)
            bands = new_bands(ends)._replace(cut_off=state.bands.cut_off)
            state = state._replace(bands=bands, duplicates=duplicates)
        while (done := state.n_steps[0]) < n_steps:
            if state.ends[done] + n_rows > len(state.moves):
                state = state._replace(moves=np.resize(state.moves, 2 * len(state.moves)))
            began = time.monotonic()
            entry(stepper, state, budget)
            if time.monotonic() - began < _SECONDS_BETWEEN_RETURNS:
                budget = min(4 * budget, 2**26)
            count(state.n_steps[0] - done)
    return state


@inner_kernel
def advance(stepper: Stepper, state: SearchState, budget: int) -> None:
    """Take steps until `budget` rows have been measured, the list of moves is full, or the end."""
    step, ends, bands = state.n_steps[0], state.ends, state.bands
    while step < ends.size and budget > 0 and ends[step] + state.inside.size <= state.moves.size:
        moves = state.moves[ends[step - 1] if step else 0 : ends[step]]
        if not stepper.refit(step, moves, state.inside):
            break
        budget -= _WORK_OF_A_FIT + _renew_bands(stepper, state, step)
        n_moves = _select(stepper, state, state.duplicates, step)
        budget -= bands.sizes[bands.depth[0]]
        step += 1
        if step < ends.size:
            ends[step] = ends[step - 1] + n_moves
    state.n_steps[0] = step


@inner_kernel
def _renew_bands(stepper: Stepper, state: SearchState, step: int) -> int:
    """Draw again the bands that are used up, and return the number of rows that this took."""
    bands, due = state.bands, step % _STEPS_BETWEEN_RETRIES == 1
    for depth in range(1, bands.depth[0] + 1):
        shift, room = bands.cut_off[0] - bands.centres[depth], _USABLE_ROOM * bands.radii[depth]
        if not (stepper.drift(depth) < bands.radii[depth] and -FALL * room < shift < RISE * room):
            bands.depth[0] = depth - 1
            due = True
            break
    work = 0
    while due and bands.sizes[bands.depth[0]] > FINEST and bands.depth[0] + 1 < bands.sizes.size:
        depth = bands.depth[0]
        rows = bands.rows[depth][: bands.sizes[depth]]
        stepper.anchor(depth + 1, rows, state.inside, state.values, state.scratch)
        due = narrow(bands, state.inside, state.values, state.scratch, state.tolerance)
        work += rows.size
    return work


@inner_kernel
def _select(stepper: Stepper, state: SearchState, duplicates: Duplicates | None, step: int) -> int:
    """Choose the next subset in the narrowest band that settles it. Return the moves made."""
    bands, inside, values = state.bands, state.inside, state.values
    depth, gain = bands.depth[0], int(state.ends[0] + step < inside.size)
    while True:
        rows = bands.rows[depth][: bands.sizes[depth]]
        stepper.measure(rows, values)
        if duplicates is None:
            cut_off = find_cut_off(rows, values, inside, gain, state.scratch)
        else:
            cut_off = cut_off_of_groups(duplicates, rows, values, inside, gain, state.scratch)
        tied = (cut_off - state.tolerance, cut_off + state.tolerance)
        nearest, farthest = stepper.extremes(rows, values, inside)
        floor, ceiling = bands.floors[depth], bands.ceilings[depth]
        settled = floor < tied[0] and tied[1] < ceiling
        if depth == 0 or (settled and not (farthest < floor or nearest > ceiling)):
            break
        depth -= 1
    bands.cut_off[0] = cut_off
    if depth < bands.depth[0]:
        # The next band in has missed this step's moves. An empty radius has it drawn again.
        bands.depth[0] = depth + 1
        bands.radii[depth + 1] = 0.0
    state.nearest[step], state.farthest[step] = nearest, farthest
    moves = state.moves[state.ends[step] :]
    if duplicates is None:
        return interchange(rows, values, inside, gain, tied, moves)
    return interchange_groups(duplicates, rows, values, inside, gain, tied, moves)
