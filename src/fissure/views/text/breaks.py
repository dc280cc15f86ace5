"""The tables and sentences of a search for breaks, and of its monitoring."""

import math
from collections.abc import Mapping

import pandas as pd

from fissure.breaks.monitoring import MonitorRecord
from fissure.breaks.records import BreaksRecord
from fissure.tree.estimates import node_estimates
from fissure.views.cells import cells
from fissure.views.formats import (
    counted,
    moment,
    number,
    p_value,
    paragraph,
    sample_sentences,
    some,
    text_table,
)

_MOST_DESCRIBED = 3


def time_text(record: BreaksRecord, time: float) -> str:
    """Write a value of `along` in full."""
    return moment(time) if record.tree.variables[0].is_date else f"{time:.15g}"


def breaks_title(record: BreaksRecord) -> str:
    """Name the model and the order."""
    return f"Breaks in a {record.tree.model.title} along {record.tree.variables[0].name}"


def breaks_sentences(record: BreaksRecord) -> list[str]:
    """Say what was found. The first sentence is the headline."""
    times = some([time_text(record, each.after) for each in record.breaks], 6)
    if record.breaks:
        found = [f"{counted(len(record.breaks), 'break')}, after {times}."]
    elif math.isnan(record.log_p):
        return ["Nothing was tested, because one model fits or separates all the rows exactly."]
    else:
        is_capped = record.log_p <= math.log(record.tree.options["alpha"])
        found = ["The model changes, but no break was placed." if is_capped else "No break found."]
    found.append(f"The tests of no change together give p = {p_value(record.log_p)}.")
    if not record.is_drift and len(record.breaks) <= _MOST_DESCRIBED:
        found += _changes(record)
    if record.is_drift:
        found.append(
            "A drift fits better than a step: the coefficients seem to change gradually, so do not "
            "read these times as events. Consider a trend in the formula."
        )
    if record.inflation > 1.1:
        found.append(
            "The tests allow for serial dependence, which multiplies a variance by up to "
            f"{number(record.inflation, 2)}."
        )
    return found


def _changes(record: BreaksRecord) -> list[str]:
    """Name the coefficient that moves most clearly at each break, if one does so alone."""
    found, estimates = [], [node_estimates(record.tree, leaf) for leaf in record.tree.leaves]
    for each, before, after in zip(record.breaks, estimates, estimates[1:], strict=False):
        moves = [
            (abs(b.estimate - a.estimate) / (math.hypot(a.std_error, b.std_error) or 1e-300), a, b)
            for a, b in zip(before, after, strict=True)
        ]
        if clear := [move for move in moves if move[0] > 2]:
            _, a, b = max(clear, key=lambda move: move[0])
            found.append(
                f"After {time_text(record, each.after)}, {a.term} goes from {number(a.estimate)} "
                f"to {number(b.estimate)}."
            )
    return found


def monitor_sentences(record: BreaksRecord, watched: MonitorRecord, alpha: float) -> list[str]:
    """Say whether the last segment's model still holds."""
    first, last = (time_text(record, time) for time in record.spans[-1])
    rows = f"{counted(watched.sample.n_used, 'new row')}, up to "
    rows += time_text(record, watched.times[-1])
    return [
        "No alarm." if watched.alarm is None else f"Alarm at {time_text(record, watched.alarm)}.",
        f"The model of {first} to {last} was checked on {rows}. If it holds, the chance of ever "
        f"raising an alarm is {100 * alpha:g}%.",
    ]


def printed(
    record: BreaksRecord,
    sentences: list[str],
    tables: Mapping[str, pd.DataFrame],
    watched: MonitorRecord | None = None,
) -> str:
    """Return a result's printed form."""
    notes = sample_sentences((watched or record.tree).sample)
    parts = [f"{breaks_title(record)}: {record.formula}\n{paragraph(' '.join(sentences))}"]
    parts += [f"{title}\n{text_table(*cells(table))}" for title, table in tables.items()]
    return "\n\n".join(parts + [paragraph(" ".join(notes))] * bool(notes))
