"""Choose the splits on half of the cases, and estimate on the other half."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from fissure.assess.resampling import Cases, Recipe
from fissure.errors import FissureError, FitError
from fissure.tree.records import (
    FirmRecord,
    ModelTreeRecord,
    Training,
    TreeRecord,
)

Record = TypeVar("Record", FirmRecord, ModelTreeRecord)


def honest_tree(
    stump: Record,
    training: Training,
    recipe: Recipe,
    refit: Callable[[Record, pd.DataFrame], Record],
    seed: int,
) -> tuple[Record, Training]:
    """Return a tree whose estimates come from cases that had no say in its splits.

    `stump` is the unsplit tree on all of `training`. It supplies the classes and the coding of the
    regressors, of which either half may lack some.
    """
    cases = Cases(training.rows, recipe.weights, recipe.cluster)
    choosing, estimating = cases.divide([0.5, 0.5], np.random.default_rng(seed))
    rows = cases.table(estimating)
    try:
        grown: TreeRecord = recipe.grow(cases.table(choosing))
        tree = replace(stump, nodes=grown.nodes, variables=grown.variables)  # type: ignore[arg-type]
        # A value that a node never met follows its largest child, which the new sizes may change.
        for _ in range(1 + max(node.depth for node in grown.nodes)):
            sizes, tree = _sizes(tree), refit(tree, rows)
            if _largest_children(sizes, tree) == _largest_children(_sizes(tree), tree):
                break
    except FissureError as error:
        raise FitError(f"honest=True leaves too few cases in each half. {error}") from error

    note = f"The splits were chosen on {grown.nodes[0].n:,.0f} other cases."
    notes = dict.fromkeys([*stump.sample.notes, *grown.sample.notes, note])
    tree = replace(
        tree,
        honest=True,
        sample=replace(stump.sample, notes=tuple(notes)),
        options={**grown.options, "honest": True},
    )
    used, frame = training.used.copy(), training.frame
    used[training.used] = estimating > 0
    if recipe.weights is not None:
        frequencies = np.zeros(len(frame))
        frequencies[training.used] = estimating
        frame = frame.assign(**{recipe.weights: frequencies})
    return tree, Training(frame, used)


def _sizes(tree: TreeRecord) -> dict[int, float]:
    return {node.id: node.n for node in tree.nodes}


def _largest_children(sizes: dict[int, float], tree: TreeRecord) -> list[int]:
    return [max(node.children, key=sizes.__getitem__) for node in tree.nodes if node.children]
