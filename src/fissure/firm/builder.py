"""Grow a FIRM tree level by level, from tables that any source of rows can add up."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fissure import limits
from fissure.data.sources import Source
from fissure.errors import OptionError
from fissure.firm.analyser import Analyser
from fissure.firm.coding import Moments
from fissure.firm.estimates import Rows, central_moments, mean_variance
from fissure.firm.evidence import permuting
from fissure.firm.evidence.forms import FormTester
from fissure.firm.evidence.monotone import directions
from fissure.firm.evidence.node_tests import NodeTests, labelled_groups
from fissure.firm.finishing import Demands, Grouping, deviance
from fissure.firm.grouping.analysis import LOG_P, N_GROUPS
from fissure.firm.grouping.workspace import ZERO, log_level
from fissure.firm.pending import PendingNode
from fissure.firm.plan import Request
from fissure.firm.tables import (
    SHAPE_BINS,
    Block,
    Paths,
    locate,
    n_categories,
    paths_to,
    tally,
)
from fissure.inference.dependence import unit_sums
from fissure.runtime.arrays import Ints, dense_ranks
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map
from fissure.tree.records import FirmNode, Split, StopReason

_PASS_CELLS = 2**22  # of the tables that one pass fills
_KEPT_CELLS = 2**22  # of the tables that a tree keeps for its traces
_LAXEST_LEVEL = 0.05  # lax growth is pruned later, so it chooses and confirms splits at this level


class TreeBuilder:
    """Builds one tree, breadth first, with one pass over the rows for each level.

    Attributes:
        failed_forced_splits: Why each forced split that could not be made was not, by node id.
        serial: The ids of the nodes in and below which the response is correlated in time.
    """

    def __init__(self, analyser: Analyser, blocks: Source, request: Request) -> None:
        self._analyser, self._options = analyser, analyser.options
        self._blocks, self._request = blocks, request
        self._tester = FormTester(analyser, blocks, request.n_threads)
        self._deviances: dict[bool, float] = {}  # of the root, by whether the response is numeric
        self.serial: set[int] = set()
        self._force = dict(analyser.options.force or {})
        self._level = min(analyser.options.alpha_split, _LAXEST_LEVEL)
        self._nodes: list[PendingNode] = []
        self._splits: dict[int, tuple[int, Ints]] = {}
        self._n_analysed = self._n_kept_cells = 0
        self.failed_forced_splits = dict.fromkeys(self._force, "the tree has no such node")

    def grow(self, moments: Moments, row_threads: int) -> tuple[FirmNode, ...]:
        """Return the nodes in id order. `row_threads` tally each block of rows."""
        scale = math.sqrt(moments.squares / moments.size) or 1.0
        level = [PendingNode(id=1, size=moments.size, mean=moments.mean, scale=scale)]
        self._nodes += level
        width = max(1 + len(self._analyser.target.levels), 3)
        cells = (int(self._analyser.starts[-1]) + SHAPE_BINS) * width
        with progress("Growing the tree") as advance:
            while level:
                limits.TREE_DEPTH.check(level[0].depth, "The tree")
                n_before = len(self._nodes)
                wanted = [node for node in level if self._needs_rows(node)]
                for nodes in _batches(wanted, [cells] * len(wanted), _PASS_CELLS):
                    self._expand(nodes, row_threads)
                    advance(len(nodes))
                level = self._nodes[n_before:]
        return tuple(node.record() for node in self._nodes)

    def _needs_rows(self, node: PendingNode) -> bool:
        """Class counts are known exactly from the parent, so such a leaf needs no pass."""
        if node.counts is not None:
            node.stop_reason = self._reason_to_skip(node)
        return node.stop_reason is None

    def _reason_to_skip(self, node: PendingNode) -> StopReason | None:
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

    def _paths(self, nodes: list[PendingNode]) -> Paths:
        return paths_to([node.id for node in nodes], nodes[0].depth, self._splits, len(self._nodes))

    def _expand(self, nodes: list[PendingNode], row_threads: int) -> None:
        """Tally some nodes of one level, analyse them, and split those that should be."""
        analyser = self._analyser
        centres, scales = np.array([(node.mean, node.scale) for node in nodes]).T.copy()
        query = analyser.query(centres, scales, self._paths(nodes))._replace(n_threads=row_threads)
        if all(map(self._reason_to_skip, nodes)):
            query = query._replace(starts=analyser.starts[:1])
        found = tally(query, self._blocks)
        tables, bins = found.tables, found.tables[:, query.starts[-1] :]
        has_variance = analyser.is_numeric and self._options.std_errors == "sandwich"
        moments = central_moments(bins).tolist() if has_variance else None
        for at, (node, total) in enumerate(zip(nodes, bins.sum(axis=1).tolist(), strict=True)):
            node.describe(analyser, total, found.low.item(at), found.high.item(at))
            node.stop_reason = self._reason_to_skip(node)
            if moments and not node.is_pure:
                node.variance = mean_variance(node.size, node.scale, *moments[at])
        still_open = [at for at, node in enumerate(nodes) if node.stop_reason is None]
        if not still_open:
            return
        if len(still_open) < len(nodes):
            nodes, tables = [nodes[at] for at in still_open], tables[still_open]
            query = query.among(np.array(still_open))
        if self._options.monotone and nodes[0].parent is None:
            nodes[0].monotone = directions(analyser, nodes[0].counts, self._request.target)
        log_shares = [self._log_share(node) for node in nodes]
        tested = self._tester.test(query, tables, log_shares, [node.monotone for node in nodes])
        for node, tests in zip(nodes, tested, strict=True):
            self._note_root(node, tests)
            self._choose(node, tests)
            if node.id in self._force:
                self._force_split(node)
        self._run_permutation_tests(list(filter(self._is_borderline, nodes)))
        for node, tests in zip(nodes, tested, strict=True):
            if node.stop_reason is None:
                self._decide(node, tests)
            self._n_kept_cells += sum(table.fine.size for table in tests.tables)
            if self._n_kept_cells > _KEPT_CELLS:
                tests.release()

    def _log_share(self, node: PendingNode) -> float:
        """The first true nulls have shares that add to 1 at most (Meinshausen, 2008)."""
        return math.log(node.size / self._nodes[0].size) if self._options.alpha_by_share else 0.0

    def _note_root(self, node: PendingNode, tests: NodeTests) -> None:
        """Keep the deviances that effects are shares of, and note where time matters."""
        if node.parent is None:  # a clipped response comes later, and replaces the plain one
            self._deviances = {t.analyser.is_numeric: deviance(t) for t in tests.tables}
        time = self._analyser.design.time
        if time is not None and tests.tables[0].effect(time).is_serial:
            self.serial.add(node.id)

    def _choose(self, node: PendingNode, tests: NodeTests) -> None:
        most = self._options.max_nodes_analyzed
        if not tests.active.size:
            node.stop_reason, node.tests = "no_active_predictor", tests
        elif most is not None and self._n_analysed >= most and node.id not in self._force:
            node.stop_reason = "max_nodes_analyzed"
        else:
            self._n_analysed += 1
            node.tests, node.chosen = tests, tests.best(tests.active, log_level(self._level))

    def _force_split(self, node: PendingNode) -> None:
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

    def _is_borderline(self, node: PendingNode) -> bool:
        """Only independent cases can be permuted."""
        design = self._analyser.design
        if design.is_sampling or design.n_clusters or node.id in self.serial:
            return False
        if node.tests is None or node.stop_reason or node.is_forced or self._options.monotone:
            return False
        return permuting.is_borderline(node.tests, node.chosen, node.size, self._level)

    def _run_permutation_tests(self, borderline: list[PendingNode]) -> None:
        sizes = [node.size for node in borderline]
        for nodes in _batches(borderline, sizes, permuting.GATHERED_CASES):
            gather = partial(permuting.gather, self._paths(nodes))
            slots, codes, y = self._blocks.reduce(gather, permuting.join_gathered)
            masks = (slots == slot for slot in range(len(nodes)))
            tasks = zip(nodes, (Block(codes[:, own], y[own], None) for own in masks), strict=True)
            thread_map(lambda task: self._permute(*task), tasks, self._request.n_threads)

    def _permute(self, node: PendingNode, cases: Block) -> None:
        assert node.tests is not None
        permuting.settle(node.tests, node.chosen, cases, self._level, (self._request.seed, node.id))

    def _decide(self, node: PendingNode, tests: NodeTests) -> None:
        """Split on the best of the significant predictors whose groups meet every demand."""
        chosen, has_groups = node.chosen, tests.results[:, N_GROUPS] > 1
        is_open = has_groups & (tests.adjusted < log_level(self._options.alpha_split))
        node.stop_reason = "not_significant"
        while is_open[chosen] or (node.is_forced and has_groups[chosen]):
            variable, grouping = (
                self._analyser.variables[chosen],
                Grouping(tests.table(chosen), chosen),
            )
            cuts = variable if variable.name in self._analyser.refined else None
            is_slight = not node.is_forced and grouping.finish(
                self._demands(node, tests, chosen), cuts, node.monotone.get(chosen)
            )
            if grouping.ids.min() < grouping.ids.max():
                self._split(node, tests, chosen, grouping)
                return
            node.stop_reason = "min_effect" if is_slight else "no_admissible_split"
            is_open[chosen] = False
            if is_open.any():
                chosen = tests.best(np.flatnonzero(is_open), log_level(self._level))

    def _demands(self, node: PendingNode, tests: NodeTests, chosen: int) -> Demands:
        options, table = self._options, tests.table(chosen)
        log_bar = math.inf  # a lax `alpha_merge` asks for weak children
        if options.alpha_by_share and options.alpha_merge <= _LAXEST_LEVEL:
            log_bar = log_level(options.alpha_split) - tests.log_factor
        whole = self._deviances[table.analyser.is_numeric]
        if table.analyser.is_numeric:  # a node in a long tail is no measure of what matters
            whole = max(whole, deviance(table) * self._nodes[0].size / node.size)
        return Demands(log_bar, (options.min_effect or 0) * whole, options.min_child_size or 0)

    def _split(self, node: PendingNode, tests: NodeTests, chosen: int, grouping: Grouping) -> None:
        variable, plain, present = (
            self._analyser.variables[chosen],
            tests.tables[0],
            grouping.present,
        )
        places = np.full(n_categories(variable), -1)  # each category's child, from 0
        places[present] = ranks = dense_ranks(grouping.ids)
        node.stop_reason = None
        node.split = Split(
            variable=variable.name,
            log_p=float(tests.results[chosen, LOG_P]),
            log_p_adjusted=float(tests.adjusted[chosen]),
            groups=labelled_groups(variable, places),
            permuted=tests.permuted == chosen,
            forced=node.is_forced,
        )
        first = len(self._nodes) + 1
        self._splits[node.id] = (
            chosen,
            first + np.maximum(places, 0),
        )  # no row is in an absent one
        totals = unit_sums(plain.fine[plain.starts[chosen] + present], ranks)
        for total, size in zip(
            totals.tolist(), np.bincount(ranks, grouping.sizes).tolist(), strict=True
        ):
            self._nodes.append(
                node.add_child(len(self._nodes) + 1, self._analyser, plain.centre, total, size)
            )
        if node.id in self.serial:
            self.serial.update(node.children)
        if monotone := node.monotone.get(chosen):
            placed = np.unique(ranks[present > 0])
            for child, within in zip(placed, monotone.within(plain, totals[placed]), strict=True):
                self._nodes[first - 1 + child].monotone[chosen] = within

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
    nodes: list[PendingNode], costs: list[float], budget: float
) -> Iterator[list[PendingNode]]:
    """Yield runs of nodes whose costs stay within a budget, or else one node."""
    first, spent = 0, 0.0
    for at, cost in enumerate(costs):
        if spent + cost > budget and at > first:
            yield nodes[first:at]
            first, spent = at, 0.0
        spent += cost
    if nodes:
        yield nodes[first:]
