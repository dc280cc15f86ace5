"""Grow a tree level by level, and refit its leaves with the shared terms after each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fissure import limits
from fissure.errors import FitError
from fissure.inference.dependence import FEWEST_TIMES, times_of
from fissure.mixed.contrasts import Evidence, NodeDesign, Units, WorkingModel
from fissure.mixed.joint import SharedRows, n_unfitted, rough_fit
from fissure.mixed.variables import NodeVariable, Ranked
from fissure.mob.analysis import untested_reason
from fissure.mob.evidence.instability import adjusted
from fissure.mob.options import ModelTreeOptions
from fissure.models.base import Fit, NodeModel
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.progress import pulse
from fissure.runtime.threads import thread_map
from fissure.tree.pruning import Path, numbered
from fissure.tree.records import ModelNode, Split, StopReason, VariableTest, whole_if_possible

FEWEST_CLUSTERS = 12  # fewer have too few sign patterns to reach a level of 5% over some variables
LARGE_CLUSTER = 20  # rows; taking out its random effects then leaves them nearly independent
_NEGLIGIBLE_SHIFT = 0.1  # of a score, in standard errors
_ROWS_WORTH_THREADS = 30_000


@dataclass(kw_only=True, eq=False)
class _GrowingNode:
    path: Path
    rows: Ints
    fit: Fit  # on its own, without the shared terms
    stop_reason: StopReason | None = None
    tests: dict[str, VariableTest] = field(default_factory=dict)
    split: Split | None = None
    gain: float = 0.0  # the split's score statistic
    overlap: tuple[Floats, ...] = ()  # its `Divisions.overlap`
    children: Sequence["_GrowingNode"] = ()

    def descend(self) -> list["_GrowingNode"]:
        return [self, *(node for child in self.children for node in child.descend())]


@dataclass(kw_only=True, eq=False)
class Growth:
    """The growth of one tree. `options` has `min_child_size` resolved."""

    model: NodeModel
    shared: SharedRows
    variables: Sequence[Ranked]
    options: ModelTreeOptions
    seed: int
    n_threads: int
    trusted_the_model: bool = False
    _units: dict[str, Units] = field(default_factory=dict)

    def run(self, root_fit: Fit) -> tuple[tuple[ModelNode, ...], Floats | None]:
        """Return the nodes, and the random effects' parameters in the last fit for tests."""
        rows, options = self.shared.rows, self.options
        root = _GrowingNode(path=(), rows=np.arange(len(rows)), fit=root_fit)
        level, parameters, leaves = [root], None, np.zeros(len(rows), np.intp)
        while level := [node for node in level if self._is_open(node)]:
            limits.TREE_DEPTH.check(max(len(node.path) for node in level), "The tree")
            for place, leaf in enumerate(node for node in root.descend() if not node.children):
                leaves[leaf.rows] = place
            fit = rough_fit(self.model, self.shared, leaves, parameters)
            working, parameters = WorkingModel(self.shared, leaves, fit), fit.parameters
            self._units.clear()
            for node in level:
                pulse()
                self._decide(node, working)
            level = _next_level(level)
        fields = {
            node.path: {
                "n": whole_if_possible(rows.size_of(node.rows)),
                "stop_reason": node.stop_reason,
                "split": node.split,
                "tests": node.tests,
                "fit": node.fit,
            }
            for node in _limited(root, options.max_leaves)
        }
        return numbered(fields), parameters

    def _is_open(self, node: _GrowingNode) -> bool:
        size = self.shared.rows.size_of(node.rows)
        reason = untested_reason(self.options, node.fit, size, len(node.path))
        node.stop_reason = "separation" if node.fit.separated else reason
        return node.stop_reason is None

    def _decide(self, node: _GrowingNode, working: WorkingModel) -> None:
        """Split on the significant variable that the model finds strongest, if it can be split."""
        options, rows = self.options, self.shared.rows
        seed = (self.seed, len(node.path), *node.path)
        design = NodeDesign(working, node.rows, rows.data.X[node.rows], self._tested())
        if not design.n_tested:
            node.stop_reason = "tests_failed"
            return
        frequencies = None if rows.frequencies is None else rows.frequencies[node.rows]
        drawn = np.random.default_rng(seed).permutation(len(self.variables))[: options.max_features]
        chosen = [self.variables[at] for at in sorted(drawn)]
        positions = rows.positions[node.rows]
        clusters = None if rows.clusters is None else rows.clusters[node.rows]
        variables = [NodeVariable(each, design, positions, frequencies, options) for each in chosen]
        names = [variable.variable.name for variable in variables]
        kinds = list(map(partial(self._kind_of_unit, node), chosen, variables))
        units = [
            self._units_of(kind, working, each) for kind, each in zip(kinds, chosen, strict=True)
        ]
        log_share = math.log(rows.size_of(node.rows) / rows.size) * options.alpha_by_share
        log_alpha = math.log(options.alpha) if options.alpha else -math.inf
        log_level = log_alpha + log_share - math.log(len(names)) * options.adjust_for_predictors

        def test(at: int) -> Evidence | None:
            rng = np.random.default_rng((*seed, at))
            return variables[at].test(units[at], clusters, log_level, rng)

        n_threads = self.n_threads if len(node.rows) >= _ROWS_WORTH_THREADS else 1
        results = thread_map(test, range(len(names)), n_threads)
        found = {at: result for at, result in enumerate(results) if result is not None}
        n_tested = len(found) if options.adjust_for_predictors else 1
        reason = "it has no split that leaves enough cases and that the shared terms do not hold"
        untested = VariableTest(
            statistic=0, log_p=math.nan, log_p_adjusted=math.nan, untested=reason
        )
        node.tests = dict.fromkeys(names, untested) | {
            names[at]: VariableTest(
                statistic=result.statistic,
                log_p=result.log_p,
                log_p_adjusted=min(adjusted(result.log_p, n_tested) - log_share, 0.0),
            )
            for at, result in found.items()
        }
        node.stop_reason = "not_significant" if found else "no_active_predictor"
        for at in sorted(found, key=lambda at: found[at].log_p_by_model):
            if node.tests[names[at]].log_p_adjusted <= log_alpha:
                by_cluster = kinds[at] == "clusters"
                self._split(node, variables[at], found[at], clusters if by_cluster else None)
                if node.split or not options.runner_up:
                    break

    def _split(
        self, node: _GrowingNode, variable: NodeVariable, evidence: Evidence, clusters: Ints | None
    ) -> None:
        rows, name = self.shared.rows, variable.variable.name
        node.stop_reason = "no_admissible_split"
        if (best := variable.split(clusters)) is None:
            return
        partition, division = best
        node.gain, node.overlap = float(division.statistics[0]), division.overlap()
        if node.gain < self.options.min_effect * rows.size:  # a deviance is about 1 for each case
            node.stop_reason = "min_effect"
            return
        parts = [node.rows[child] for child in partition.children]
        try:
            fits = [self.model.fit(rows.data.take(own)) for own in parts]
        except FitError:
            return
        node.children = [
            _GrowingNode(path=(*node.path, at), rows=parts[at], fit=fits[at]) for at in (0, 1)
        ]
        node.stop_reason = None
        node.split = Split(
            variable=name,
            log_p=evidence.log_p,
            log_p_adjusted=node.tests[name].log_p_adjusted,
            threshold=partition.threshold,
            missing_child=partition.missing_child,
            groups=partition.groups,
            permuted=evidence.resampled,
        )

    def _tested(self) -> Bools:
        names, asked = vars(self.model)["regressors"], self.options.test_coefficients
        skipped = [False] * n_unfitted(self.model, self.shared.rows.data)
        return np.array(skipped + [asked is None or name in asked for name in names])

    def _kind_of_unit(self, node: _GrowingNode, ranked: Ranked, variable: NodeVariable) -> str:
        """Say what gets random signs: "clusters", "rows", or blocks of a time, by its column."""
        if (clusters := self.shared.rows.clusters) is None:
            is_time = self.shared.dependence.is_serial and times_of(ranked.column) is not None
            return f"blocks of {variable.variable.name}" if is_time else "rows"
        own, groupings = clusters[node.rows], self.shared.groupings
        n_clusters = np.count_nonzero(np.bincount(own))
        if not groupings or n_clusters >= FEWEST_CLUSTERS or len(own) < LARGE_CLUSTER * n_clusters:
            return "clusters"
        # With a few large clusters, trust the random effects to describe them. Signs on the rows,
        # or on the clusters of an inner grouping, overstate the variance that is then left.
        values = np.zeros(own.max() + 1, dtype=variable.codes.dtype)
        values[own] = variable.codes
        if (values[own] == variable.codes).all():
            return "clusters"
        self.trusted_the_model = True
        return "rows"

    def _units_of(self, kind: str, working: WorkingModel, ranked: Ranked) -> Units:
        if kind not in self._units:
            rows, frequencies = self.shared.rows, self.shared.rows.frequencies
            if kind == "clusters":
                assert rows.clusters is not None
                codes, frequencies = rows.clusters, None
            elif kind == "rows":
                inner = [g for g in self.shared.groupings if g.n_clusters >= FEWEST_CLUSTERS]
                codes = inner[-1].codes if inner else np.arange(len(rows))
                codes = np.random.default_rng(self.seed).permutation(codes.max() + 1)[codes]
                frequencies = None if inner else frequencies
            else:
                times = np.unique(ranked.ranks[rows.positions], return_inverse=True)[1]
                n_times = int(times.max()) + 1
                codes = times * min(max(math.isqrt(n_times), FEWEST_TIMES), 512) // n_times
            self._units[kind] = Units(working, codes, frequencies)
        return self._units[kind]


def _next_level(level: Sequence[_GrowingNode]) -> list[_GrowingNode]:
    """Return the new children, and the nodes whose splits must be confirmed after a refit.

    A step in one node biases the global terms, which then leave a false trend in the others. So a
    split waits if the stronger ones will move the global coefficients enough to change its scores.
    """
    following: list[_GrowingNode] = []
    moves: list[Floats] = []
    for node in sorted((node for node in level if node.split), key=lambda node: -node.gain):
        loadings, move = node.overlap
        if moves and np.linalg.norm(sum(moves) @ loadings) > _NEGLIGIBLE_SHIFT:
            node.children, node.split = (), None
            following.append(node)
        else:
            moves.append(move)
            following += node.children
    return following


def _limited(root: _GrowingNode, max_leaves: int | None) -> list[_GrowingNode]:
    """Undo the weakest of the last splits until no more than `max_leaves` are left."""
    while (len(nodes := root.descend()) + 1) // 2 > (max_leaves or math.inf):
        last = (n for n in nodes if n.children and not any(c.children for c in n.children))
        weakest = min(last, key=lambda node: node.gain)
        weakest.children, weakest.split, weakest.stop_reason = (), None, "pruned"
    return nodes
