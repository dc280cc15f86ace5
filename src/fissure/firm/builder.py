"""Grow a FIRM tree level by level, from tables that any source of rows can add up."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fissure import limits
from fissure.data.sources import Source
from fissure.errors import OptionError
from fissure.firm import permuting
from fissure.firm.analyser import Analyser
from fissure.firm.coding import Moments
from fissure.firm.grouping.analysis import LOG_P, N_CATEGORIES, N_GROUPS
from fissure.firm.grouping.workspace import TIE, ZERO, log_level
from fissure.firm.node_tests import KeptTable, NodeTests, labelled_groups
from fissure.firm.tables import SHAPE_BINS, Block, Paths, Query, add_tallies, paths_to, tally
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map
from fissure.tree.records import FirmNode, Outcome, Split, StopReason, whole_if_possible

_PASS_CELLS = 2**22  # of the tables that one pass fills
_KEPT_CELLS = 2**22  # of the tables that a tree keeps for its traces
_LAXEST_LEVEL = 0.05  # lax growth is pruned later, so it chooses and confirms splits at this level


@dataclass(slots=True, kw_only=True)
class _PendingNode:
    """A node whose sums, tests and split are filled in as they become known."""

    id: int
    parent: int | None
    depth: int
    size: float
    counts: list[float] | None = None
    mean: float = 0.0  # of a numeric response; these three are estimates until the node is tallied
    scale: float = 1.0
    squares: float = math.inf
    is_pure: bool = False
    stop_reason: StopReason | None = None
    tests: NodeTests | None = None
    chosen: int = -1
    is_forced: bool = False
    split: Split | None = None
    children: list[int] = field(default_factory=list)


class TreeBuilder:
    """Builds one tree, breadth first, with one pass over the rows for each level.

    Attributes:
        failed_forced_splits: Why each forced split that could not be made was not, by node id.
    """

    def __init__(self, analyser: Analyser, blocks: Source, seed: int, n_threads: int) -> None:
        self._analyser, self._options = analyser, analyser.options
        self._blocks, self._seed, self._n_threads = blocks, seed, n_threads
        self._force = dict(analyser.options.force or {})
        self._level = min(analyser.options.alpha_split, _LAXEST_LEVEL)
        self._nodes: list[_PendingNode] = []
        self._splits: dict[int, tuple[int, Ints]] = {}
        self._n_analysed = self._n_kept_cells = 0
        self.failed_forced_splits = dict.fromkeys(self._force, "the tree has no such node")

    def grow(self, moments: Moments, row_threads: int) -> tuple[FirmNode, ...]:
        """Return the nodes in id order. `row_threads` tally each block of rows."""
        scale = math.sqrt(moments.squares / moments.size) or 1.0
        level = [
            _PendingNode(
                id=1, parent=None, depth=0, size=moments.size, mean=moments.mean, scale=scale
            )
        ]
        self._nodes += level
        cells = (int(self._analyser.starts[-1]) + SHAPE_BINS) * self._analyser.width
        with progress("Growing the tree") as advance:
            while level:
                limits.TREE_DEPTH.check(level[0].depth, "The tree")
                n_before = len(self._nodes)
                wanted = [node for node in level if self._needs_rows(node)]
                for nodes in _batches(wanted, [cells] * len(wanted), _PASS_CELLS):
                    self._expand(nodes, row_threads)
                    advance(len(nodes))
                level = self._nodes[n_before:]
        return tuple(map(self._record, self._nodes))

    def _needs_rows(self, node: _PendingNode) -> bool:
        """Class counts are known exactly from the parent, so such a leaf needs no pass."""
        if node.counts is not None:
            node.stop_reason = self._reason_to_skip(node)
        return node.stop_reason is None

    def _reason_to_skip(self, node: _PendingNode) -> StopReason | None:
        options = self._options
        if node.id in self._force:
            return None
        if node.is_pure:
            return "pure"
        if node.size < options.min_node_size * (1 - ZERO):
            return "min_node_size"
        if node.squares < options.min_node_ss * (1 - ZERO):
            return "min_node_ss"
        if options.max_depth is not None and node.depth >= options.max_depth:
            return "max_depth"
        return None

    def _paths(self, nodes: list[_PendingNode]) -> Paths:
        return paths_to([node.id for node in nodes], nodes[0].depth, self._splits, len(self._nodes))

    def _expand(self, nodes: list[_PendingNode], row_threads: int) -> None:
        """Tally some nodes of one level, analyse them, and split those that should be."""
        analyser = self._analyser
        only_leaves = all(map(self._reason_to_skip, nodes))
        query = Query(
            self._paths(nodes),
            analyser.starts[:1] if only_leaves else analyser.starts,
            analyser.width,
            np.array([node.mean for node in nodes]),
            np.array([node.scale for node in nodes]),
            row_threads,
        )
        found = self._blocks.reduce(partial(tally, query), add_tallies)
        tables = analyser.completed(found)
        totals = tables[:, query.starts[-1] :].sum(axis=1).tolist()
        for node, total, low, high in zip(nodes, totals, found.low, found.high, strict=True):
            self._describe(node, total, float(low), float(high))
            node.stop_reason = self._reason_to_skip(node)
        still_open = [at for at, node in enumerate(nodes) if node.stop_reason is None]
        if not still_open:
            return
        if len(still_open) < len(nodes):
            nodes, tables = [nodes[at] for at in still_open], tables[still_open]
        shapes, centres = analyser.shapes(tables), query.centres[still_open].tolist()
        groups, results = analyser.analyse(tables, shapes, self._n_threads)
        for at, node in enumerate(nodes):
            self._n_kept_cells += tables[at].size
            kept = None
            if self._n_kept_cells <= _KEPT_CELLS:
                kept = KeptTable(tables[at].copy(), centres[at], node.scale)
            self._choose(node, NodeTests(analyser, groups[at], results[at], kept))
            if node.id in self._force:
                self._force_split(node, tables[at], shapes[at])
        self._run_permutation_tests([node for node in nodes if self._needs_permutation_test(node)])
        for node, table, centre in zip(nodes, tables, centres, strict=True):
            if node.tests is not None:
                self._decide(node, node.tests, table, centre)

    def _describe(self, node: _PendingNode, total: list[float], low: float, high: float) -> None:
        """Replace what a node's parent implied with the node's own sums."""
        if not self._analyser.is_numeric:
            node.counts, node.is_pure = total[1:], total.count(0.0) == len(total) - 2
            return
        size, first, second = total
        node.is_pure = low == high
        node.mean = min(max(node.mean + node.scale * first / size, low), high)
        node.squares = 0.0 if node.is_pure else max(second - first**2 / size, 0.0) * node.scale**2

    def _choose(self, node: _PendingNode, tests: NodeTests) -> None:
        """Take the least p-value of the significant predictors, or else the least adjusted one."""
        most, active = self._options.max_nodes_analyzed, tests.active
        if not active.size:
            node.stop_reason = "no_active_predictor"
        elif most is not None and self._n_analysed >= most and node.id not in self._force:
            node.stop_reason = "max_nodes_analyzed"
        else:
            self._n_analysed += 1
            log_p = tests.results[:, LOG_P][active].tolist()
            if self._options.calibrate:
                adjusted, level = tests.adjusted[active].tolist(), log_level(self._level)
                log_p = [
                    p if safe < level else 0.0 for p, safe in zip(log_p, adjusted, strict=True)
                ]
                log_p = log_p if min(adjusted) < level else adjusted
            best = min(log_p)
            margin = TIE * max(1.0, -best) if best > -math.inf else 0.0
            first_tied = [p <= best + margin for p in log_p].index(True)
            node.tests, node.chosen = tests, int(active[first_tied])

    def _force_split(self, node: _PendingNode, table: Floats, shape: Floats) -> None:
        try:
            if node.tests is None:
                raise OptionError("it has too few categories or cases there")
            node.chosen = node.tests.force(table, shape, *self._force[node.id])
        except OptionError as reason:
            self.failed_forced_splits[node.id] = str(reason)
            del self._force[node.id]
            if (stop_reason := self._reason_to_skip(node)) is not None:
                node.stop_reason, node.tests = stop_reason, None
        else:
            node.is_forced = True
            del self.failed_forced_splits[node.id]

    def _needs_permutation_test(self, node: _PendingNode) -> bool:
        """Return whether only normal theory supports a split, and permuting is affordable."""
        tests, level = node.tests, log_level(self._level)
        if tests is None or node.is_forced or tests.adjusted[node.chosen] < level:
            return False
        return bool(
            node.size <= permuting.MOST_CASES * (1 + ZERO)
            and tests.for_predictors(tests.results[:, LOG_P])[node.chosen] < level
            and len(tests) <= permuting.MOST_PREDICTORS
            and tests.results[:, N_CATEGORIES].sum() <= permuting.MOST_CATEGORIES
        )

    def _run_permutation_tests(self, borderline: list[_PendingNode]) -> None:
        sizes = [node.size for node in borderline]
        for nodes in _batches(borderline, sizes, permuting.GATHERED_CASES):
            gather = partial(permuting.gather, self._paths(nodes))
            gathered = self._blocks.reduce(gather, permuting.join_gathered)
            thread_map(partial(self._permute, *gathered), enumerate(nodes), self._n_threads)

    def _permute(self, slots: Ints, rows: Block, task: tuple[int, _PendingNode]) -> None:
        """Give a node the larger of its permutation p-value and that of normal theory."""
        slot, node = task
        tests, seed = node.tests, (self._seed, node.id)
        assert tests is not None
        cases = Block(rows.codes[:, slots == slot], rows.y[slots == slot], None)
        log_p = permuting.permuted_log_p(self._analyser, cases, self._level, seed, self._n_threads)
        by_theory = tests.for_predictors(tests.results[:, LOG_P])[node.chosen]
        if log_p < tests.adjusted[node.chosen]:
            tests.adjusted[node.chosen] = max(log_p, by_theory)
            tests.permuted = node.chosen if log_p >= by_theory else None

    def _decide(self, node: _PendingNode, tests: NodeTests, table: Floats, centre: float) -> None:
        chosen, analyser = node.chosen, self._analyser
        log_p_adjusted = float(tests.adjusted[chosen])
        is_significant = log_p_adjusted < log_level(self._options.alpha_split)
        if not (node.is_forced or is_significant) or tests.results[chosen, N_GROUPS] < 2:
            node.stop_reason = "not_significant"
            return
        variable, ids = analyser.variables[chosen], tests.groups[analyser.span(chosen)]
        groups, cells = labelled_groups(variable, ids), table[analyser.span(chosen)]
        node.split = Split(
            variable=variable.name,
            log_p=float(tests.results[chosen, LOG_P]),
            log_p_adjusted=log_p_adjusted,
            groups=tuple(groups.values()),
            permuted=tests.permuted == chosen,
            forced=node.is_forced,
        )
        places = np.array(list(groups)).searchsorted(ids)  # an absent category has nothing to add
        self._splits[node.id] = (chosen, len(self._nodes) + 1 + places)
        totals = np.zeros((len(groups), cells.shape[1]))
        np.add.at(totals, places, cells)
        for total in totals.tolist():
            self._add_child(node, total, centre)

    def _add_child(self, parent: _PendingNode, total: list[float], centre: float) -> None:
        size = total[0]
        child = _PendingNode(
            id=len(self._nodes) + 1, parent=parent.id, depth=parent.depth + 1, size=size
        )
        if self._analyser.is_numeric:
            mean, mean_square = total[1] / size, total[2] / size
            child.mean = centre + parent.scale * mean
            variance = max(mean_square - mean**2, ZERO * mean_square)
            child.scale = parent.scale * math.sqrt(variance) or parent.scale
        else:
            self._describe(child, total, 0.0, 0.0)
        parent.children.append(child.id)
        self._nodes.append(child)

    def _record(self, node: _PendingNode) -> FirmNode:
        if node.counts is not None:
            outcome = Outcome(counts=tuple(map(whole_if_possible, node.counts)))
        else:
            sd = math.sqrt(node.squares / (node.size - 1)) if node.size > 1 else None
            outcome = Outcome(mean=node.mean, sd=sd)
        return FirmNode(
            id=node.id,
            parent=node.parent,
            children=tuple(node.children),
            depth=node.depth,
            n=whole_if_possible(node.size),
            stop_reason=node.stop_reason,
            split=node.split,
            tests={} if node.tests is None else node.tests,
            outcome=outcome,
        )


def _batches(
    nodes: list[_PendingNode], costs: list[float], budget: float
) -> Iterator[list[_PendingNode]]:
    """Yield runs of nodes whose costs stay within a budget, or else one node."""
    first, spent = 0, 0.0
    for at, cost in enumerate(costs):
        if spent + cost > budget and at > first:
            yield nodes[first:at]
            first, spent = at, 0.0
        spent += cost
    if nodes:
        yield nodes[first:]
