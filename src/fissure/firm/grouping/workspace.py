"""What the grouping kernels are given: the options as plain numbers, and room to work in.

A row of a kernel's table is one category or group. It holds the number of cases, and then either
the sum and the sum of squares of the response, or the count of each class.
"""

import math
from typing import NamedTuple

import numpy as np

from fissure.firm.options import FirmOptions
from fissure.runtime.arrays import Floats, Ints

FREE, MONOTONIC, FLOATING = range(3)  # which groups may merge; a floating category is the first
MERGE, STOP, RESPLIT, MERGE_SMALL = range(4)
TIE = 1e-9  # log p-values this close, relatively, are tied
ZERO = 1e-12  # a sum of squares that is this share of the node's, or less, is nothing

_NO_CAP = 2**62


class Settings(NamedTuple):
    """The options that the kernels read."""

    means: bool  # whether rows hold sums of the response, and not counts of classes
    likelihood_ratio: bool
    pooled: bool  # whether a pair of means is tested with the variance of the whole node
    exhaustive: bool
    resplit: bool
    grouped: bool
    bonferroni: bool
    multiple_comparison: bool
    calibrate_below: float  # the log p-values below this get a calibrated version too
    log_alpha_merge: float
    log_alpha_resplit: float
    min_child_size: float
    max_groups: int
    min_groups: int = 1
    preset: bool = False  # whether the groups are given, and only to be tested
    design_effect: float = 1.0  # divides every statistic (Rao and Scott, 1984)


class Workspace(NamedTuple):
    """Scratch arrays for one predictor in one node. A group's id is its first placed category."""

    cells: Floats  # (categories, width): the categories present
    sums: Floats  # (categories + 2, width): the groups by id, empty for other rows; then two spares
    group: Ints  # of each category
    partner: Ints  # of each group: the most similar later group that it may join, or -1
    similarity: Floats  # to that partner
    indices: Ints  # (5, categories): spare
    values: Floats  # (categories + 2,): spare
    history: Ints  # a hash of the grouping at the end of each merge phase
    steps: Ints  # for a trace. Row 0 counts the rest: an action, two groups, and `group` before it


def settings_of(options: FirmOptions, *, means: bool) -> Settings:
    """Translate the options."""
    resplit_level = options.alpha_merge if options.alpha_resplit is None else options.alpha_resplit
    return Settings(
        means=means,
        likelihood_ratio=options.statistic == "likelihood_ratio",
        pooled=means and options.pair_variance == "node",
        exhaustive=options.search == "exhaustive",
        resplit=bool(options.resplit) and options.search == "stepwise",
        grouped=options.multiple_comparison == "grouped",
        bonferroni=options.adjust in ("min", "bonferroni"),
        multiple_comparison=options.adjust in ("min", "multiple_comparison"),
        calibrate_below=0.0 if options.calibrate else -math.inf,
        log_alpha_merge=log_level(options.alpha_merge),
        log_alpha_resplit=log_level(resplit_level),
        min_child_size=float(options.min_child_size or 0),
        max_groups=int(min(options.max_children or _NO_CAP, max(options.max_leaves or _NO_CAP, 2))),
    )


def log_level(alpha: float) -> float:
    """Return the log of a significance level, which may be 0."""
    return math.log(alpha) if alpha > 0 else -math.inf


def new_workspace(n_categories: int, width: int, *, traced: bool = False) -> Workspace:
    """Make room for any predictor with up to `n_categories`."""
    most_phases = 4 * n_categories + 64
    most_steps = n_categories + 4 * most_phases if traced else 0
    return Workspace(
        cells=np.empty((n_categories, width)),
        sums=np.empty((n_categories + 2, width)),
        group=np.empty(n_categories, np.int64),
        partner=np.empty(n_categories, np.int64),
        similarity=np.empty(n_categories),
        indices=np.empty((5, n_categories), np.int64),
        values=np.empty(n_categories + 2),
        history=np.empty(most_phases, np.int64),
        steps=np.zeros((1 + most_steps, 3 + n_categories), np.int32),
    )
