"""The slider that moves a report through the steps of a search."""

import numpy as np

from fissure.forward.core.records import Flag, Path
from fissure.forward.record import SearchRecord
from fissure.runtime.arrays import Ints
from fissure.views.formats import count, number, some_rows
from fissure.views.plots.lettering import in_reading_order
from fissure.views.plots.searches.kinds import a_few, named_terms, words
from fissure.views.plots.searches.steps import some_steps
from fissure.views.report.page import StepSlider

_MOST_STEPS, _MOST_ROWS_NAMED, _MOST_ESTIMATES = 600, 4, 6
_NO_FIT = {Flag.SEPARATED: "is separated", Flag.RANK_DEFICIENT: "has no fit"}


def step_slider(record: SearchRecord, rows: Ints) -> StepSlider:
    """Return a slider that starts at the clean subset, and knows when some rows are in each."""
    path, verdict = record.trace.path, record.trace.verdict
    marked = [verdict.clean_size, verdict.first_signal]
    steps = some_steps(path.first, int(path.steps[-1]), _MOST_STEPS, marked).tolist()
    terms, _ = a_few(record.trace.names, named_terms(record), _MOST_ESTIMATES, "terms")
    return StepSlider(
        steps=steps,
        descriptions=[_describe(record, m, terms) for m in steps],
        first_shown=steps.index(verdict.clean_size),
        switches=_switches(path, rows, steps),
    )


def _describe(record: SearchRecord, m: int, terms: list[str]) -> str:
    trace, at = record.trace, record.trace.path.index(m)
    labels = record.source.labels
    moves = [
        f"{some_rows(labels[rows], _MOST_ROWS_NAMED)} {verb}{'s' * (len(rows) == 1)}"
        for rows, verb in zip(trace.path.changes(m), ("enter", "leave"), strict=True)
        if len(rows)
    ]
    if at and np.isfinite(before := trace.statistic[at - 1]):  # of the rows then outside
        moves.append(f"just before, the {words(trace.statistic_name)} was {number(before, 3)}")
    if trace.flags[at] in _NO_FIT:
        moves.append(f"the subset {_NO_FIT[Flag(trace.flags[at])]}")
    estimates = dict(zip(trace.names, trace.coefficients[at], strict=True))
    fit = ", ".join(f"{name} {number(estimates[name])}" for name in terms)
    rest = ", …" * (len(terms) < len(estimates))
    return in_reading_order(f"m = {count(m)}: {'; '.join(moves)}.\n{fit}{rest}")


def _switches(path: Path, rows: Ints, shown: list[int]) -> dict[int, list[int]]:
    """Return, for each row, the steps `shown` at which it has changed sides since the last one."""
    moved = np.maximum(path.moves, ~path.moves)
    wanted = np.flatnonzero(np.isin(moved, rows))
    steps = path.first + np.searchsorted(path.ends, wanted, side="right")
    switches: dict[int, set[int]] = {row: set() for row in rows.tolist()}
    for row, at in zip(moved[wanted].tolist(), np.searchsorted(shown, steps), strict=True):
        switches[row] ^= {shown[at]}
    return {row: sorted(changes) for row, changes in switches.items()}
