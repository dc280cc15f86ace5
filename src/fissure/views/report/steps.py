"""The slider that moves a report through the steps of a search."""

import numpy as np

from fissure.forward.core.records import Path
from fissure.forward.record import SearchRecord
from fissure.runtime.arrays import Ints
from fissure.views.formats import count, number
from fissure.views.plots.searches.kinds import words
from fissure.views.plots.searches.steps import some_steps
from fissure.views.report.page import StepSlider
from fissure.views.text.search import named_rows

_MOST_STEPS, _MOST_ROWS_NAMED, _MOST_ESTIMATES = 600, 4, 6


def step_slider(record: SearchRecord, rows: Ints) -> StepSlider:
    """Return a slider that starts at the clean subset, and knows when some rows are in each."""
    path, verdict = record.trace.path, record.trace.verdict
    marked = [verdict.clean_size, verdict.first_signal]
    steps = some_steps(path.first, int(path.steps[-1]), _MOST_STEPS, marked).tolist()
    return StepSlider(
        steps=steps,
        descriptions=[_describe(record, m) for m in steps],
        first_shown=steps.index(verdict.clean_size),
        switches=_switches(path, rows),
    )


def _describe(record: SearchRecord, m: int) -> str:
    trace, at = record.trace, record.trace.path.index(m)
    moves = [
        f"{named_rows(record.source, rows, _MOST_ROWS_NAMED)} {verb}{'s' * (len(rows) == 1)}"
        for rows, verb in zip(trace.path.changes(m), ("enter", "leave"), strict=True)
        if len(rows)
    ]
    if np.isfinite(trace.statistic[at]):
        moves.append(f"{words(trace.statistic_name)} {number(trace.statistic[at], 3)}")
    estimates = zip(trace.names[:_MOST_ESTIMATES], trace.coefficients[at], strict=False)
    fit = ", ".join(f"{name} {number(value)}" for name, value in estimates)
    return (
        f"m = {count(m)}: {'; '.join(moves)}.\n{fit}{', …' * (len(trace.names) > _MOST_ESTIMATES)}"
    )


def _switches(path: Path, rows: Ints) -> dict[int, list[int]]:
    moved = np.maximum(path.moves, ~path.moves)
    wanted = np.flatnonzero(np.isin(moved, rows))
    steps = path.first + np.searchsorted(path.ends, wanted, side="right")
    switches: dict[int, list[int]] = {row: [] for row in rows.tolist()}
    for row, m in zip(moved[wanted].tolist(), steps.tolist(), strict=True):
        switches[row].append(m)
    return switches
