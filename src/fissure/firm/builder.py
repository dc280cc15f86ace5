"""Grow a FIRM tree level by level, from tables that any source of rows can add up."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fissure import limits
from fissure.data.sources import Source
from fissure.data.types import Label
from fissure.errors import OptionError
from fissure.firm import permuting
from fissure.firm.analyser import Analyser
from fissure.firm.coding import Moments
from fissure.firm.estimates import Rows, central_moments, mean_variance
from fissure.firm.finishing import Demands, Grouping, Monotone, deviance
from fissure.firm.forms import FormTester
from fissure.firm.grouping.analysis import LOG_P, N_GROUPS
from fissure.firm.grouping.workspace import TIE, ZERO, log_level
from fissure.firm.node_tests import NodeTable, NodeTests, labelled_groups
from fissure.firm.tables import (
    SHAPE_BINS,
    Block,
    Paths,
    locate,
    n_categories,
    paths_to,
    tally,
)
from fissure.inference.sandwich import Variance
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map
from fissure.tree.records import FirmNode, Outcome, Split, StopReason, whole_if_possible
from fissure.tree.target import plain_yes, rarest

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
    weight: float | None = None  # the sum of its sampling weights
    counts: list[float] | None = None
    mean: float = 0.0  # of a numeric response; these three are estimates until the node is tallied
    scale: float = 1.0
    squares: float = math.inf
    variance: Variance | None = None
    bounds: dict[int, tuple[float, float]] = field(default_factory=dict)  # see `Monotone`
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
        serial: The ids of the nodes in and below which the response is correlated in time.
    """

    def __init__(
        self, analyser: Analyser, blocks: Source, seed: int, n_threads: int, target: Label | None
    ) -> None:
        self._tester, self._target = FormTester(analyser, blocks, n_threads), target
        self._deviances: dict[bool, float] = {}  # of the root, by whether the response is numeric
        self.serial: set[int] = set()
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
        cells = (int(self._analyser.starts[-1]) + SHAPE_BINS) * max(
            len(self._analyser.target.levels) + 1, 3
        )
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
        if options.max_leaves is not None and node.depth >= options.max_leaves - 1:
            return "pruned"
        return None

    def _paths(self, nodes: list[_PendingNode]) -> Paths:
        return paths_to([node.id for node in nodes], nodes[0].depth, self._splits, len(self._nodes))

    def _expand(self, nodes: list[_PendingNode], row_threads: int) -> None:
        """Tally some nodes of one level, analyse them, and split those that should be."""
        analyser = self._analyser
        centres, scales = np.array([(node.mean, node.scale) for node in nodes]).T.copy()
        query = analyser.query(centres, scales, self._paths(nodes))._replace(n_threads=row_threads)
        if all(map(self._reason_to_skip, nodes)):
            query = query._replace(starts=analyser.starts[:1])
        tables, lows, highs = tally(query, self._blocks)
        bins = np.ascontiguousarray(tables[:, query.starts[-1] :])
        for node, total, low, high in zip(
            nodes, bins.sum(axis=1).tolist(), lows, highs, strict=True
        ):
            self._describe(node, total, float(low), float(high))
            node.stop_reason = self._reason_to_skip(node)
        if analyser.is_numeric and self._options.std_errors == "sandwich":
            for node, moments in zip(nodes, central_moments(bins).tolist(), strict=True):
                node.variance = (
                    None if node.is_pure else mean_variance(node.size, node.scale, *moments)
                )
        still_open = np.flatnonzero([node.stop_reason is None for node in nodes])
        if not still_open.size:
            return
        if still_open.size < len(nodes):
            nodes, tables = [nodes[at] for at in still_open], tables[still_open]
        limits = [self._monotone(node) for node in nodes]
        log_shares = [self._log_share(node) for node in nodes]
        tested = self._tester.test(query.among(still_open), tables, log_shares, limits)
        for node, tests in zip(nodes, tested, strict=True):
            self._note_root(node, tests)
            self._choose(node, tests)
            if node.id in self._force:
                self._force_split(node)
        self._run_permutation_tests(list(filter(self._is_borderline, nodes)))
        for node, tests, own in zip(nodes, tested, limits, strict=True):
            if node.stop_reason is None:
                self._decide(node, tests, own)
            self._n_kept_cells += sum(table.fine.size for table in tests.tables)
            tests.release(keep_tables=self._n_kept_cells <= _KEPT_CELLS)

    def _log_share(self, node: _PendingNode) -> float:
        """The first true nulls have shares that add to 1 at most (Meinshausen, 2008)."""
        return math.log(node.size / self._nodes[0].size) if self._options.alpha_by_share else 0.0

    def _note_root(self, node: _PendingNode, tests: NodeTests) -> None:
        """Keep the deviances that effects are shares of, and note where time matters."""
        if node.parent is None:  # a clipped response comes later, and replaces the plain one
            self._deviances = {t.analyser.is_numeric: deviance(t) for t in tests.tables}
        time = self._analyser.design.time
        if time is not None and tests.tables[0].effect(time).df < math.inf:
            self.serial.add(node.id)

    def _monotone(self, node: _PendingNode) -> dict[int, Monotone]:
        limits = {}
        for name, way in (self._options.monotone or {}).items():
            rates = np.array([0.0, 1.0, 0.0])
            if (counts := self._nodes[0].counts) is not None:
                rates = np.append(0.0, self._class_values(counts))
            at = self._analyser.positions[name]
            limits[at] = Monotone(
                rates if way == "increasing" else -rates, *node.bounds.get(at, ())
            )
        return limits

    def _class_values(self, counts: list[float]) -> Floats:
        """Return what each class adds to the rate that `monotone` constrains, given the root's."""
        classes, target = self._analyser.target.levels, self._target
        if target is None and self._analyser.target.kind == "ordinal":
            return np.array(self._options.scores or range(len(classes)), np.float64)
        if target is None and (target := plain_yes(classes)) is None:
            target = rarest(classes, counts)
        return np.array([label == target or str(label) == str(target) for label in classes], float)

    def _describe(self, node: _PendingNode, total: list[float], low: float, high: float) -> None:
        """Replace what a node's parent implied with the node's own sums."""
        per_weight = 1.0
        if self._analyser.design.is_sampling:
            node.weight, per_weight = total[0], node.size / total[0]
        if not self._analyser.is_numeric:
            node.counts = [count * per_weight for count in total[1:]]
            node.is_pure = total.count(0.0) == len(total) - 2
            return
        size, first, second = total
        node.is_pure = low == high
        node.mean = min(max(node.mean + node.scale * first / size, low), high)
        squares = max(second - first**2 / size, 0.0) * per_weight
        node.squares = 0.0 if node.is_pure else squares * node.scale**2

    def _choose(self, node: _PendingNode, tests: NodeTests) -> None:
        most = self._options.max_nodes_analyzed
        if not tests.active.size:
            node.stop_reason, node.tests = "no_active_predictor", tests
        elif most is not None and self._n_analysed >= most and node.id not in self._force:
            node.stop_reason = "max_nodes_analyzed"
        else:
            self._n_analysed += 1
            node.tests, node.chosen = tests, self._best(tests, tests.active)

    def _best(self, tests: NodeTests, among: Ints) -> int:
        """Take the least p-value of the significant predictors, or else the least adjusted one."""
        log_p = tests.results[among, LOG_P]
        if self._options.calibrate:
            adjusted, level = tests.adjusted[among], log_level(self._level)
            log_p = np.where(adjusted < level, log_p, 0.0) if adjusted.min() < level else adjusted
        best = log_p.min()
        margin = TIE * max(1.0, -best) if best > -math.inf else 0.0
        return int(among[(log_p <= best + margin).argmax()])

    def _force_split(self, node: _PendingNode) -> None:
        try:
            if node.tests is None:
                raise OptionError("it has too few categories or cases there")
            node.chosen = node.tests.force(*self._force[node.id])
        except OptionError as reason:
            self.failed_forced_splits[node.id] = str(reason)
            del self._force[node.id]
            if (stop_reason := self._reason_to_skip(node)) is not None:
                node.stop_reason, node.tests = stop_reason, None
        else:
            node.is_forced = True
            del self.failed_forced_splits[node.id]

    def _is_borderline(self, node: _PendingNode) -> bool:
        """Only independent cases can be permuted."""
        design = self._analyser.design
        if design.is_sampling or design.n_clusters or node.id in self.serial:
            return False
        if node.tests is None or node.stop_reason or node.is_forced or self._options.monotone:
            return False
        return permuting.is_borderline(node.tests, node.chosen, node.size, self._level)

    def _run_permutation_tests(self, borderline: list[_PendingNode]) -> None:
        sizes = [node.size for node in borderline]
        for nodes in _batches(borderline, sizes, permuting.GATHERED_CASES):
            gather = partial(permuting.gather, self._paths(nodes))
            gathered = self._blocks.reduce(gather, permuting.join_gathered)
            thread_map(partial(self._permute, *gathered), enumerate(nodes), self._n_threads)

    def _permute(self, slots: Ints, codes: Ints, y: Array, task: tuple[int, _PendingNode]) -> None:
        slot, node = task
        assert node.tests is not None
        cases, seed = Block(codes[:, slots == slot], y[slots == slot], None), (self._seed, node.id)
        permuting.settle(node.tests, node.chosen, cases, self._level, seed)

    def _decide(self, node: _PendingNode, tests: NodeTests, limits: dict[int, Monotone]) -> None:
        """Split on the best of the significant predictors whose groups meet every demand."""
        options, chosen = self._options, node.chosen
        is_open = (tests.adjusted < log_level(options.alpha_split)) & (
            tests.results[:, N_GROUPS] > 1
        )
        node.stop_reason = "not_significant"
        while is_open[chosen] or (node.is_forced and tests.results[chosen, N_GROUPS] > 1):
            variable, table = self._analyser.variables[chosen], tests.table(chosen)
            cuts = variable if variable.name in self._analyser.refined else None
            log_bar = math.inf  # a lax `alpha_merge` asks for weak children
            if options.alpha_by_share and options.alpha_merge <= _LAXEST_LEVEL:
                log_bar = log_level(options.alpha_split) - tests.log_factor
            whole = self._deviances[table.analyser.is_numeric]
            if table.analyser.is_numeric:  # a node in a long tail is no measure of what matters
                whole = max(whole, deviance(table) * self._nodes[0].size / node.size)
            gain = (options.min_effect or 0) * whole
            demands = Demands(log_bar, float(gain), float(options.min_child_size or 0))
            grouping = Grouping(table, chosen)
            is_slight = not node.is_forced and grouping.finish(demands, cuts, limits.get(chosen))
            if grouping.ids.min() < grouping.ids.max():
                ids = np.full(n_categories(variable), -1)
                ids[grouping.present] = grouping.ids
                self._split(node, tests, chosen, ids, limits.get(chosen))
                return
            node.stop_reason = "min_effect" if is_slight else "no_admissible_split"
            is_open[chosen] = False
            chosen = self._best(tests, np.flatnonzero(is_open)) if is_open.any() else chosen

    def _split(
        self,
        node: _PendingNode,
        tests: NodeTests,
        chosen: int,
        ids: Ints,
        monotone: Monotone | None,
    ) -> None:
        variable, span, plain = (
            self._analyser.variables[chosen],
            self._analyser.span(chosen),
            tests.tables[0],
        )
        groups = labelled_groups(variable, ids)
        node.stop_reason = None
        node.split = Split(
            variable=variable.name,
            log_p=float(tests.results[chosen, LOG_P]),
            log_p_adjusted=float(tests.adjusted[chosen]),
            groups=tuple(groups.values()),
            permuted=tests.permuted == chosen,
            forced=node.is_forced,
        )
        places = np.array(list(groups)).searchsorted(ids)  # an absent category has nothing to add
        self._splits[node.id] = (chosen, len(self._nodes) + 1 + places)
        totals = np.zeros((len(groups), plain.fine.shape[1]))
        np.add.at(totals, places, plain.fine[span])
        sizes = np.bincount(places, plain.rows[span])
        children = list(map(partial(self._add_child, node, plain), totals.tolist(), sizes.tolist()))
        if monotone is not None:  # further cuts of this predictor must not cross their neighbours
            placed = np.unique(places[1:][ids[1:] >= 0])
            means = monotone.means(plain, totals[placed])
            ends = [monotone.low, *((means[1:] + means[:-1]) / 2).tolist(), monotone.high]
            for at, child in enumerate(placed):
                children[child].bounds = {chosen: (ends[at], ends[at + 1])}

    def _add_child(
        self, parent: _PendingNode, table: NodeTable, total: list[float], size: float
    ) -> _PendingNode:
        child = _PendingNode(
            id=len(self._nodes) + 1, parent=parent.id, depth=parent.depth + 1, size=size
        )
        if self._analyser.is_numeric:
            mean, mean_square = total[1] / total[0], total[2] / total[0]
            child.mean = table.centre + parent.scale * mean
            variance = max(mean_square - mean**2, ZERO * mean_square)
            child.scale = parent.scale * math.sqrt(variance) or parent.scale
        else:
            self._describe(child, total, 0.0, 0.0)
        if parent.id in self.serial:
            self.serial.add(child.id)
        parent.children.append(child.id)
        self._nodes.append(child)
        return child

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
            tests=node.tests or {},
            variance=node.variance,
            outcome=outcome,
            weight=node.weight,
        )

    def reader(self) -> Callable[[Block], Rows]:
        """Return what sends a block's rows to the leaves of the grown tree."""
        ids, depth = range(1, len(self._nodes) + 1), self._nodes[-1].depth
        paths = paths_to(ids, depth, self._splits, len(self._nodes))
        return partial(_routed, paths, self._analyser.design.time)


def _routed(paths: Paths, time: int | None, block: Block) -> Rows:
    stops = locate(paths, block.codes, 0, block.y.size)[1].astype(np.intp) + 1
    y = block.y if block.y.dtype.kind == "f" else block.y - 1
    return Rows(stops, y, block.weights, block.clusters if time is None else block.codes[time])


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
