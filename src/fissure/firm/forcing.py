"""Splits that the analyst asks for. Their p-values are adjusted as if a search had found them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fissure.data.types import Variable, as_label
from fissure.errors import OptionError, listing
from fissure.firm.grouping.analysis import LOG_P_SAFE, N_GROUPS
from fissure.firm.node_tests import NodeTests, category_labels
from fissure.runtime.arrays import Bools, Floats, Ints


def force_split(
    tests: NodeTests,
    table: Floats,
    shape: Floats,
    name: str,
    groups: Sequence[Sequence[Any]] | None,
) -> int:
    """Regroup a predictor in a node as asked, update its test, and return its position.

    Without `groups`, merging finds them, but stops at two.
    """
    analyser = tests.analyser
    at = analyser.positions[name]
    if not tests.results[at, N_GROUPS]:
        raise OptionError("it has too few categories or cases there")
    settings = analyser.settings._replace(min_groups=2, preset=groups is not None)
    if groups is not None:
        present = table[analyser.span(at), 0] > 0
        tests.groups[analyser.span(at)] = _group_ids(analyser.variables[at], groups, present)
    tests.results[at] = analyser.analyse_one(table, shape, at, settings, tests.groups)
    tests.adjusted = tests.for_predictors(tests.results[:, LOG_P_SAFE])
    return at


def _group_ids(variable: Variable, groups: Sequence[Sequence[Any]], present: Bools) -> Ints:
    """Return the id of each category's group, which is its first placed category's rank."""
    labels = category_labels(variable)
    codes = {str(label): code for code, label in enumerate(labels) if code}
    if variable.floating is not None:
        codes[str(variable.floating)] = 0
    ranks, ids, listed = np.cumsum(present) - 1, np.full(len(labels), -1), set()
    is_ordered = variable.kind != "nominal"
    for group in groups:
        members = []
        for value in group:
            code = 0 if value is None else codes.get(str(as_label(value)))
            if code is None or code in listed:
                raise OptionError(f"{value!r} is listed twice, or is not among {listing(labels)}")
            listed.add(code)
            members += [code] if present[code] else []
        placed = ranks[[code for code in members if code or not is_ordered]]
        if is_ordered and placed.size and np.ptp(placed) >= placed.size:
            raise OptionError(f"the group {listing(group)} skips a category of an ordered scale")
        ids[members] = placed.min() if placed.size else 0
    if left_out := [labels[code] for code in np.flatnonzero(present & (ids < 0))]:
        raise OptionError(f"no group holds {listing(left_out)}")
    if np.unique(ids[present]).size < 2:
        raise OptionError("all its cases are in one of the groups")
    return ids
