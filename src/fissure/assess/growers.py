"""Growers that add a step to an engine's: honest estimation, and pruning."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fissure.assess.resampling import Cases
from fissure.data.encoding import EncodedTable
from fissure.errors import FissureError, FitError, FormulaError, OptionError
from fissure.runtime.arrays import Floats
from fissure.runtime.options import check_choice
from fissure.tree.growing import Grower
from fissure.tree.records import Training, TreeRecord

GrowerFactory: TypeAlias = Callable[[pd.DataFrame], Grower]  # it can be pickled


def honest_growers(factory: GrowerFactory, seed: int) -> GrowerFactory:
    """Return a factory whose trees are honest."""
    return partial(_HonestGrower, factory, seed)


def pruned_growers(factory: GrowerFactory, prune: Callable[[Any], TreeRecord]) -> GrowerFactory:
    """Return a factory whose trees go through `prune`."""
    return partial(_PrunedGrower, factory, prune)


def with_options(factory: GrowerFactory, changes: Mapping[str, Any]) -> GrowerFactory:
    """Return a factory whose call has some options changed."""

    def changed(part: Any) -> Any:
        if isinstance(part, partial):
            return partial(part.func, *map(changed, part.args), **part.keywords)
        if not is_dataclass(options := getattr(part, "options", None)):
            return part
        for name in changes:
            check_choice("The option", name, [field.name for field in fields(options)])
        return replace(part, options=replace(part.options, **changes))

    return changed(factory)


def honest_tree(
    grower: Grower, frame: pd.DataFrame, weights_column: str | None, seed: int
) -> tuple[Any, Training]:
    """Return an honest tree, and the rows and frequencies that its estimates come from."""
    tree, estimating = _grow_honestly(grower, None, seed)
    weights = np.zeros(len(frame))
    weights[grower.table.used] = estimating
    if weights_column is not None and grower.table.weights_are_counts:
        frame = frame.assign(**{weights_column: weights})
    return tree, Training(frame, weights > 0)


def engine_of(grower: Grower) -> Grower:
    """Return a grower without its honest halves or pruning."""
    return engine_of(grower.inner) if isinstance(grower, _Wrapper) else grower


class _Wrapper:
    def __init__(self, inner: Grower) -> None:
        self.inner, self.table, self.runs_in_threads = inner, inner.table, inner.runs_in_threads

    def refit(self, tree: TreeRecord, weights: Floats) -> TreeRecord:
        return self.inner.refit(tree, weights)


class _PrunedGrower(_Wrapper):
    def __init__(
        self, factory: GrowerFactory, prune: Callable[[Any], TreeRecord], frame: pd.DataFrame
    ) -> None:
        super().__init__(factory(frame))
        self.prune = prune

    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> TreeRecord:
        return self.prune(self.inner.grow(weights, offset, seed))


class _HonestGrower(_Wrapper):
    def __init__(self, factory: GrowerFactory, seed: int, frame: pd.DataFrame) -> None:
        super().__init__(factory(frame))
        self.seed = seed

    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> TreeRecord:
        if offset is not None:
            raise OptionError("An honest tree takes no offset but that of its call.")
        return _grow_honestly(self.inner, weights, self.seed if seed is None else seed)[0]


def _grow_honestly(grower: Grower, weights: Floats | None, seed: int) -> tuple[TreeRecord, Floats]:
    """Choose the splits on half of the cases, and estimate on the other, which is also returned."""
    choosing, estimating = _halves(grower.table, weights, seed)
    try:
        tree = grown = grower.grow(choosing, seed=seed)
        # A value that a node never met follows its largest child, which the new sizes may change.
        for _ in range(1 + max(node.depth for node in grown.nodes)):
            before, tree = tree, grower.refit(tree, estimating)
            if _largest_children(tree, before) == _largest_children(tree, tree):
                break
    except (FormulaError, OptionError):
        raise
    except FissureError as error:
        raise FitError(f"honest=True leaves too few cases in each half. {error}") from error
    notes = (*grown.sample.notes, f"The splits were chosen on {grown.nodes[0].n:,.0f} other cases.")
    sample = replace(grown.sample, n_used=int(np.count_nonzero(choosing + estimating)), notes=notes)
    options = {**grown.options, "honest": True}
    return replace(tree, honest=True, sample=sample, options=options), estimating


def _halves(table: EncodedTable, weights: Floats | None, seed: int) -> Floats:
    """Return the weights of two random halves of the cases."""
    if weights is None:
        weights = np.ones(len(table)) if table.weights is None else table.weights
    rows, halves = weights.nonzero()[0], np.zeros((2, len(table)))
    clusters = table.clusters
    if clusters is not None:
        clusters = np.unique(clusters[rows], return_inverse=True)[1]
    is_weighted = table.weights is not None and table.weights_are_counts
    cases = Cases(weights[rows], clusters, is_weighted=is_weighted)
    halves[:, rows] = cases.divide([0.5, 0.5], np.random.default_rng(seed))
    return halves


def _largest_children(tree: TreeRecord, sized: TreeRecord) -> list[int]:
    inner = (node for node in tree.nodes if node.children)
    return [max(node.children, key=lambda child: sized.node(child).n) for node in inner]
