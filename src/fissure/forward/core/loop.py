"""The one search loop: fit S(m), then let S(m + 1) be the m + 1 rows that fit best.

A kind of data plugs in as a `Stepper`. To be compiled it is a NamedTuple of arrays and numbers,
whose methods Numba can compile, and its own file holds the entry to the loop:

    @kernel
    def _advance(stepper: MyStepper, state: SearchState, budget: int) -> None:
        advance(stepper, state, budget)

Only that kernel is cached, and it is renewed when either file changes. Any other object with the
same methods runs through the same loop in Python, and so may call a user's functions.
"""

import inspect
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import types
from numba.extending import overload_method, register_jitable

from fissure.forward.core.bands import (
    FALL,
    FINEST,
    MAX_DEPTH,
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
from fissure.runtime.kernel import INNER_OPTIONS
from fissure.runtime.progress import progress

N_ANCHORS = 2 * MAX_DEPTH

_USABLE_ROOM = 0.85  # a band is renewed before the cut-off leaves it, which is cheaper than after
_STEPS_BETWEEN_RETRIES = 32  # of narrowing a band that ties kept large
_WORK_OF_A_FIT = 64  # counted in rows measured
_SECONDS_BETWEEN_RETURNS = 0.05

_generic = register_jitable(_nrt=False, **INNER_OPTIONS)


class Stepper(Protocol):
    """The fit to the present subset. `rows` are increasing int32, and `inside` covers all rows.

    Outputs are scratch arrays, to be filled from the front in the order of `rows`.
    """

    def refit(self, step: int, moves: Ints, inside: Bools) -> None:
        """Fit the subset, which `row` has entered or `~row` has left for each of `moves`.

        At step 0 the moves are the start. This is the place to store what is monitored.
        """

    def measure(self, rows: Ints, values: Floats) -> None:
        """Fill in discrepancies, unsquared. They may be infinite, but not NaN."""

    def extremes(self, rows: Ints, values: Floats, inside: Bools) -> tuple[float, float]:
        """Return the least monitored value outside the subset, and the greatest inside it.

        A monitored value is the discrepancy (see `plain_extremes`), or else a smaller number
        outside and a larger one inside. NaN means that this step has none.
        """

    def anchor(
        self, anchor: int, rows: Ints, inside: Bools, values: Floats, sensitivities: Floats
    ) -> None:
        """Remember the fit as `anchor`, below N_ANCHORS, and bound the rows' later values.

        While the rows stay on their sides, the monitored value of one outside must be at least
        value - sensitivity * drift, and of one inside at most value + sensitivity * drift. Scale
        the two so that a typical row near the cut-off has a sensitivity of about 1.
        """

    def drift(self, anchor: int) -> float:
        """Return how far the fit is from `anchor`, or infinity if its bounds no longer hold."""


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
    strata: tuple[Bands, ...]  # one, or the ones and the zeros of a balanced search
    totals: Ints  # the rows, by stratum
    counts: Ints  # the rows inside, by stratum
    duplicates: Duplicates | None  # if the bands have only the two ends of each group of equal rows
    tolerance: float  # discrepancies this close to the cut-off are tied
    values: Floats
    scratch: Floats

    def path(self) -> Path:
        """Return the path of a finished search. The end of `moves` was never touched."""
        return Path(n_rows=len(self.inside), moves=self.moves[: self.ends[-1]], ends=self.ends)


@_generic
def advance(stepper: Stepper, state: SearchState, budget: int) -> None:
    """Take steps until `budget` rows have been measured, the list of moves is full, or the end."""
    step, n_rows = state.n_steps[0], state.inside.size
    while step < state.ends.size and budget > 0 and state.ends[step] + n_rows <= state.moves.size:
        end = state.ends[step]
        stepper.refit(step, state.moves[state.ends[step - 1] if step else 0 : end], state.inside)
        for stratum in range(len(state.strata)):
            bands = state.strata[stratum]
            gain = _quota(state, stratum, state.ends[0] + step + 1) - state.counts[stratum]
            budget -= _WORK_OF_A_FIT + _renew_bands(stepper, state, bands, step)
            end += _select(stepper, state, bands, state.duplicates, gain, step, end)
            budget -= bands.sizes[bands.depth[0]]
            state.counts[stratum] += gain
        step += 1
        if step < state.ends.size:
            state.ends[step] = end
    state.n_steps[0] = step


@_generic
def _quota(state: SearchState, stratum: int, size: int) -> int:
    """Return a stratum's rows in a subset of `size`: its share, rounded half to even."""
    n_rows = state.inside.size
    if size >= n_rows:
        return state.totals[stratum]
    if len(state.strata) == 1:
        return size
    ones = min(max(int(np.rint(size * state.totals[0] / n_rows)), 1), size - 1)
    return size - ones if stratum else ones


@_generic
def _renew_bands(stepper: Stepper, state: SearchState, bands: Bands, step: int) -> int:
    """Draw again the bands that are used up, and return the number of rows that this took."""
    due = step % _STEPS_BETWEEN_RETRIES == 1
    for depth in range(1, bands.depth[0] + 1):
        shift, room = bands.cut_off[0] - bands.centres[depth], _USABLE_ROOM * bands.radii[depth]
        holds = stepper.drift(bands.first_anchor + depth) < bands.radii[depth]
        if not (holds and -FALL * room < shift < RISE * room):
            bands.depth[0], due = depth - 1, True
            break
    work = 0
    while due and bands.sizes[bands.depth[0]] > FINEST and bands.depth[0] + 1 < bands.sizes.size:
        depth = bands.depth[0]
        rows = bands.rows[depth][: bands.sizes[depth]]
        stepper.anchor(
            bands.first_anchor + depth + 1, rows, state.inside, state.values, state.scratch
        )
        due = narrow(bands, state.inside, state.values, state.scratch, state.tolerance)
        work += rows.size
    return work


@_generic
def _select(
    stepper: Stepper,
    state: SearchState,
    bands: Bands,
    duplicates: Duplicates | None,
    gain: int,
    step: int,
    end: int,
) -> int:
    """Choose the next subset in the narrowest band that settles it. Return the moves made."""
    depth = bands.depth[0]
    while True:
        rows = bands.rows[depth][: bands.sizes[depth]]
        stepper.measure(rows, state.values)
        if duplicates is None:
            cut_off = find_cut_off(rows, state.values, state.inside, gain, state.scratch)
        else:
            cut_off = cut_off_of_groups(
                duplicates, rows, state.values, state.inside, gain, state.scratch
            )
        tied = (cut_off - state.tolerance, cut_off + state.tolerance)
        nearest, farthest = stepper.extremes(rows, state.values, state.inside)
        floor, ceiling = bands.floors[depth], bands.ceilings[depth]
        settled = floor < tied[0] and tied[1] < ceiling
        if depth == 0 or (settled and not (farthest < floor or nearest > ceiling)):
            break
        depth -= 1
    bands.cut_off[0] = cut_off
    if depth < bands.depth[0]:
        # The next band in has missed this step's moves. An empty radius has it drawn again.
        bands.depth[0], bands.radii[depth + 1] = depth + 1, 0.0
    state.nearest[step] = np.minimum(state.nearest[step], nearest)
    state.farthest[step] = np.maximum(state.farthest[step], farthest)
    if duplicates is None:
        return interchange(rows, state.values, state.inside, gain, tied, state.moves[end:])
    return interchange_groups(
        duplicates, rows, state.values, state.inside, gain, tied, state.moves[end:]
    )


def run_search(
    stepper: Stepper,
    start: Ints,
    n_rows: int,
    tolerance: float,
    *,
    entry: Callable[[Any, SearchState, int], None] | None = None,
    ones: Bools | None = None,
    until: int | None = None,
    columns: Sequence[Floats] = (),
) -> SearchState:
    """Search from `start`, and return the final state.

    Args:
        stepper: The kind of data, not yet fitted.
        start: The rows of the first subset.
        n_rows: The number of rows.
        tolerance: Discrepancies this close to the cut-off are tied, and go to the lower row.
        entry: The stepper's compiled entry to `advance`. Without one the loop runs in Python and
            measures every row at every step, so the stepper needs no `anchor` or `drift`.
        ones: For a balanced search, the rows whose share in each subset is held.
        until: The size of the last subset, if not `n_rows`.
        columns: All that the stepper knows of each row. Given these, many equal rows cost no time.
    """
    every = np.arange(n_rows, dtype=np.int32)
    groups = [every] if ones is None else [every[ones], every[~ones]]
    strata = tuple(
        new_bands(rows, at * MAX_DEPTH, banded=entry is not None) for at, rows in enumerate(groups)
    )
    del groups, every
    state = _new_state(start, n_rows, (until or n_rows) - len(start) + 1, strata, tolerance)
    budget = 2**16 if entry else 2**10
    with progress("Searching", len(state.ends)) as count:
        if entry and columns and has_many_duplicates(columns):
            entry(stepper, state, 1)
            count(1)
            state = _by_groups(state, columns)
        while (done := state.n_steps[0]) < len(state.ends):
            if state.ends[done] + n_rows > len(state.moves):
                state = state._replace(moves=np.resize(state.moves, 2 * len(state.moves)))
            began = time.monotonic()
            (entry or advance)(stepper, state, budget)
            if time.monotonic() - began < _SECONDS_BETWEEN_RETURNS:
                budget = min(4 * budget, 2**26)
            count(state.n_steps[0] - done)
    return state


def _by_groups(state: SearchState, columns: Sequence[Floats]) -> SearchState:
    duplicates, is_end = new_duplicates(columns, state.inside)
    strata = []
    for bands in state.strata:
        rows = bands.rows[0]
        strata.append(new_bands(rows[is_end[rows]], bands.first_anchor, banded=True))
        strata[-1].cut_off[:] = bands.cut_off
    return state._replace(strata=tuple(strata), duplicates=duplicates)


def _new_state(
    start: Ints, n_rows: int, n_steps: int, strata: tuple[Bands, ...], tolerance: float
) -> SearchState:
    inside = np.zeros(n_rows, dtype=bool)
    inside[start] = True
    values, scratch = np.empty((2, n_rows))
    moves = np.empty(6 * n_rows, dtype=np.int32)
    moves[: len(start)] = np.sort(start)
    return SearchState(
        moves=moves,
        ends=np.full(n_steps, len(start)),
        nearest=np.full(n_steps, np.inf),
        farthest=np.full(n_steps, -np.inf),
        n_steps=np.zeros(1, dtype=np.intp),
        inside=inside,
        strata=strata,
        totals=np.array([bands.sizes[0] for bands in strata]),
        counts=np.array([np.count_nonzero(inside[bands.rows[0]]) for bands in strata]),
        duplicates=None,
        tolerance=float(tolerance),
        values=values,
        scratch=scratch,
    )
