"""Would other samples have given the same tree?"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fissure.assess.outcomes import row_weights
from fissure.assess.resampling import Cases, grow_on, run_jobs
from fissure.data.types import Label
from fissure.errors import FissureError, FitError
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.growing import Grower
from fissure.tree.records import TreeRecord
from fissure.tree.routing import apply_encoded, apply_tree, route

Cut = tuple[str, Label]  # a variable, and the last value or level on the lower side


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class StabilityRecord:
    """What trees grown on subsamples share with a tree."""

    tree: TreeRecord
    share: float
    seed: int
    n_failed: int  # subsamples on which no tree could be grown
    variables: pd.DataFrame  # variable, in_tree, chosen, at_root
    cutpoints: pd.DataFrame  # variable, cutpoint, in_tree, chosen
    together: pd.DataFrame  # leaf by leaf: the chance that a case of each shares a leaf
    n_leaves: Ints  # of each resampled tree
    agreement: Floats  # each resampled tree's adjusted Rand index with the tree


@dataclass(frozen=True, slots=True)
class _Resample:
    root: str | None
    variables: set[str]
    cuts: set[Cut]
    n_leaves: int
    overlap: Floats  # cases by the tree's leaf and the resampled tree's


def stability_of(
    tree: TreeRecord,
    grower: Grower,
    frame: pd.DataFrame,
    n_resamples: int,
    share: float,
    seed: int,
    n_threads: int | None,
) -> StabilityRecord:
    """Grow the tree afresh on subsamples drawn without replacement.

    A bootstrap sample repeats rows, which a significance test would take for evidence.
    """
    leaf_ids = np.array([leaf.id for leaf in tree.leaves])
    leaves = np.searchsorted(leaf_ids, apply_tree(tree, frame, "largest")[grower.table.used])
    weights = row_weights(tree, frame)[1][grower.table.used]
    cases = Cases.of_frame(tree, frame)

    def resample(grower: Grower, seed: np.random.SeedSequence) -> _Resample | str:
        part = cases.divide([share, 1 - share], np.random.default_rng(seed))[0]
        try:
            grown = grow_on(grower, part, seed)
        except FissureError as error:
            return str(error)
        stops = apply_encoded(grown, grower.table.values(), len(leaves), "largest")
        width = grown.nodes[-1].id + 1
        overlap = np.bincount(leaves * width + stops, weights, len(leaf_ids) * width)
        overlap = overlap.reshape(-1, width)
        root = grown.nodes[0].split
        return _Resample(
            root=None if root is None else root.variable,
            variables=_variables(grown),
            cuts=_cuts(grown),
            n_leaves=len(grown.leaves),
            overlap=overlap[:, overlap.any(axis=0)].astype(np.float64),
        )

    seeds = np.random.SeedSequence(seed).spawn(n_resamples)
    attempts = run_jobs(resample, grower, seeds, "Resampling", n_threads)
    results = [attempt for attempt in attempts if isinstance(attempt, _Resample)]
    if len(results) < n_resamples / 2:
        cause = next(attempt for attempt in attempts if isinstance(attempt, str))
        raise FitError(f"The tree cannot be grown on most subsamples. Raise share. {cause}")

    together = np.zeros((len(leaf_ids), len(leaf_ids)))
    for result in results:
        sizes = result.overlap.sum(axis=1, keepdims=True)
        spread = result.overlap / np.where(sizes > 0, sizes, np.nan)
        together += spread @ spread.T / len(results)
    return StabilityRecord(
        tree=tree,
        share=share,
        seed=seed,
        n_failed=n_resamples - len(results),
        variables=_variable_table(tree, results),
        cutpoints=_cutpoint_table(tree, results),
        together=pd.DataFrame(together, index=pd.Index(leaf_ids, name="leaf"), columns=leaf_ids),
        n_leaves=np.array([result.n_leaves for result in results]),
        agreement=np.array([adjusted_rand_index(result.overlap) for result in results]),
    )


def _variables(tree: TreeRecord) -> set[str]:
    return {node.split.variable for node in tree.nodes if node.split}


def _cuts(tree: TreeRecord) -> set[Cut]:
    cuts: set[Cut] = set()
    for way in (route(tree, node) for node in tree.nodes if node.split):
        cuts |= {(way.variable.name, cut) for cut in way.cuts}
        if way.variable.kind == "ordinal":
            steps = zip(way.variable.levels, way.targets, way.targets[1:], strict=False)
            cuts |= {(way.variable.name, level) for level, here, after in steps if here != after}
    return cuts


def _variable_table(tree: TreeRecord, results: list[_Resample]) -> pd.DataFrame:
    chosen = Counter(name for result in results for name in result.variables)
    at_root, own = Counter(result.root for result in results), _variables(tree)
    names = sorted((variable.name for variable in tree.variables), key=lambda name: -chosen[name])
    rows = [(n, n in own, chosen[n] / len(results), at_root[n] / len(results)) for n in names]
    return pd.DataFrame(rows, columns=["variable", "in_tree", "chosen", "at_root"])


def _cutpoint_table(tree: TreeRecord, results: list[_Resample]) -> pd.DataFrame:
    chosen, own = Counter(cut for result in results for cut in result.cuts), _cuts(tree)
    rows = []
    for variable in tree.variables:
        values = [value for name, value in {*chosen, *own} if name == variable.name]
        places = {level: place for place, level in enumerate(variable.levels)}
        for value in sorted(values, key=lambda value: places.get(value, value)):
            cut = (variable.name, value)
            rows.append((*cut, cut in own, chosen[cut] / len(results)))
    table = pd.DataFrame(rows, columns=["variable", "cutpoint", "in_tree", "chosen"], dtype=object)
    return table.astype({"variable": str, "in_tree": bool, "chosen": float})


def adjusted_rand_index(overlap: Floats) -> float:
    """Return Hubert and Arabie's (1985) index: 1 for equal partitions, near 0 for unrelated."""

    def pairs(sizes: Floats) -> float:
        return float((sizes * (sizes - 1)).sum() / 2)

    both, first, second = pairs(overlap), pairs(overlap.sum(axis=1)), pairs(overlap.sum(axis=0))
    by_chance = first * second / (pairs(overlap.sum(keepdims=True)) or 1.0)
    most = (first + second) / 2
    return 1.0 if math.isclose(most, by_chance) else (both - by_chance) / (most - by_chance)
