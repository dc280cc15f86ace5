"""Grow a FIRM tree level by level, from tables that any source of rows can add up."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fissure import limits
from fissure.errors import OptionError
from fissure.firm import permuting
from fissure.firm.analysis import LOG_P, N_CATEGORIES, N_GROUPS
from fissure.firm.evidence import Evidence, KeptTable, labelled_groups
from fissure.firm.forcing import force_split
from fissure.firm.problem import Problem
from fissure.firm.sources import Source
from fissure.firm.survey import Moments
from fissure.firm.tables import SHAPE_BINS, Block, Paths, Query, add_tallies, paths_to, tally
from fissure.firm.workspace import TIE, ZERO, log_level
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map
from fissure.tree.records import (
    FirmNode,
    Outcome,
    Split,
    StopReason,
    whole_if_possible,
)

_PASS_CELLS = 2**22  # of the tables that one pass fills
_KEPT_CELLS = 2**22  # of the tables that a tree keeps for its traces
_LAXEST_LEVEL = 0.05  # lax growth is pruned later, so it chooses and confirms splits at this level


@dataclass(slots=True, kw_only=True)
class _Bud:
    """A node that is still growing."""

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
    evidence: Evidence | None = None
    chosen: int = -1
    is_forced: bool = False
    split: Split | None = None
    children: list[int] = field(default_factory=list)


class Grower:
    """Grows one tree.

    Attributes:
        unmade: Why each forced split that could not be made was not, by node id.
    """

    def __init__(self, problem: Problem, blocks: Source, seed: int, n_threads: int) -> None:
        self._problem, self._options = problem, problem.options
        self._blocks, self._seed, self._n_threads = blocks, seed, n_threads
        self._force = dict(problem.options.force or {})
        self._level = min(problem.options.alpha_split, _LAXEST_LEVEL)
        self._buds: list[_Bud] = []
        self._splits: dict[int, tuple[int, Ints]] = {}
        self._n_analysed = self._n_kept_cells = 0
        self.unmade = dict.fromkeys(self._force, "the tree has no such node")

    def grow(self, moments: Moments, row_threads: int) -> tuple[FirmNode, ...]:
        """Return the nodes in id order. `row_threads` tally each block of rows."""
        scale = math.sqrt(moments.squares / moments.size) or 1.0
        level = [
            _Bud(id=1, parent=None, depth=0, size=moments.size, mean=moments.mean, scale=scale)
        ]
        self._buds += level
        cells = (int(self._problem.starts[-1]) + SHAPE_BINS) * self._problem.width
        with progress("Growing the tree") as advance:
            while level:
                limits.TREE_DEPTH.check(level[0].depth, "The tree")
                n_before = len(self._buds)
                wanted = [bud for bud in level if self._needs_rows(bud)]
                for buds in _batches(wanted, [cells] * len(wanted), _PASS_CELLS):
                    self._develop(buds, row_threads)
                    advance(len(buds))
                level = self._buds[n_before:]
        return tuple(map(self._node, self._buds))

    def _needs_rows(self, bud: _Bud) -> bool:
        """Class counts are known exactly from the parent, so such a leaf needs no pass."""
        if bud.counts is not None:
            bud.stop_reason = self._reason_to_skip(bud)
        return bud.stop_reason is None

    def _reason_to_skip(self, bud: _Bud) -> StopReason | None:
        options = self._options
        if bud.id in self._force:
            return None
        if bud.is_pure:
            return "pure"
        if bud.size < options.min_node_size * (1 - ZERO):
            return "min_node_size"
        if bud.squares < options.min_node_ss * (1 - ZERO):
            return "min_node_ss"
        if options.max_depth is not None and bud.depth >= options.max_depth:
            return "max_depth"
        return None

    def _paths(self, buds: list[_Bud]) -> Paths:
        return paths_to([bud.id for bud in buds], buds[0].depth, self._splits, len(self._buds))

    def _develop(self, buds: list[_Bud], row_threads: int) -> None:
        """Tally some nodes of one level, analyse them, and split those that should be."""
        problem = self._problem
        only_leaves = all(map(self._reason_to_skip, buds))
        query = Query(
            self._paths(buds),
            problem.starts[:1] if only_leaves else problem.starts,
            problem.width,
            np.array([bud.mean for bud in buds]),
            np.array([bud.scale for bud in buds]),
            row_threads,
        )
        found = self._blocks.reduce(partial(tally, query), add_tallies)
        tables = problem.completed(found)
        totals = tables[:, query.starts[-1] :].sum(axis=1).tolist()
        for bud, total, low, high in zip(buds, totals, found.low, found.high, strict=True):
            self._describe(bud, total, float(low), float(high))
            bud.stop_reason = self._reason_to_skip(bud)
        is_open = np.array([bud.stop_reason is None for bud in buds])
        if not is_open.any():
            return
        if not is_open.all():
            buds, tables = [bud for bud in buds if bud.stop_reason is None], tables[is_open]
        shapes, centres = problem.shapes(tables), query.centres[is_open].tolist()
        groups, results = problem.analyse(tables, shapes, self._n_threads)
        for at, bud in enumerate(buds):
            self._n_kept_cells += tables[at].size
            kept = None
            if self._n_kept_cells <= _KEPT_CELLS:
                kept = KeptTable(tables[at].copy(), centres[at], bud.scale)
            self._choose(bud, Evidence(problem, groups[at], results[at], kept))
            if bud.id in self._force:
                self._obey(bud, tables[at], shapes[at])
        self._confirm([bud for bud in buds if self._is_doubtful(bud)])
        for bud, table, centre in zip(buds, tables, centres, strict=True):
            if bud.evidence is not None:
                self._decide(bud, bud.evidence, table, centre)

    def _describe(self, bud: _Bud, total: list[float], low: float, high: float) -> None:
        """Replace what a node's parent implied with the node's own sums."""
        if not self._problem.is_numeric:
            bud.counts, bud.is_pure = total[1:], total.count(0.0) == len(total) - 2
            return
        size, first, second = total
        bud.is_pure = low == high
        bud.mean = min(max(bud.mean + bud.scale * first / size, low), high)
        bud.squares = 0.0 if bud.is_pure else max(second - first**2 / size, 0.0) * bud.scale**2

    def _choose(self, bud: _Bud, evidence: Evidence) -> None:
        """Take the smallest p-value of those that hold up, or else the one nearest to that."""
        most, active = self._options.max_nodes_analyzed, evidence.active
        if not active.size:
            bud.stop_reason = "no_active_predictor"
        elif most is not None and self._n_analysed >= most and bud.id not in self._force:
            bud.stop_reason = "max_nodes_analyzed"
        else:
            self._n_analysed += 1
            log_p = evidence.results[active, LOG_P]
            if self._options.calibrate:
                holds = evidence.adjusted[active] < log_level(self._level)
                log_p = np.where(holds, log_p, 0.0) if holds.any() else evidence.adjusted[active]
            best = float(log_p.min())
            margin = TIE * max(1.0, -best) if best > -math.inf else 0.0
            bud.evidence, bud.chosen = evidence, int(active[(log_p <= best + margin).argmax()])

    def _obey(self, bud: _Bud, table: Floats, shape: Floats) -> None:
        try:
            if bud.evidence is None:
                raise OptionError("it has too few categories or cases there")
            bud.chosen = force_split(bud.evidence, table, shape, *self._force[bud.id])
        except OptionError as reason:
            self.unmade[bud.id] = str(reason)
            del self._force[bud.id]
            if (bud_reason := self._reason_to_skip(bud)) is not None:
                bud.stop_reason, bud.evidence = bud_reason, None
        else:
            bud.is_forced = True
            del self.unmade[bud.id]

    def _is_doubtful(self, bud: _Bud) -> bool:
        """Return whether only normal theory supports a split, and permuting is affordable."""
        evidence, level = bud.evidence, log_level(self._level)
        if evidence is None or bud.is_forced or evidence.adjusted[bud.chosen] < level:
            return False
        return bool(
            bud.size <= permuting.MOST_CASES * (1 + ZERO)
            and evidence.for_predictors(evidence.results[:, LOG_P])[bud.chosen] < level
            and len(evidence) <= permuting.MOST_PREDICTORS
            and evidence.results[:, N_CATEGORIES].sum() <= permuting.MOST_CATEGORIES
        )

    def _confirm(self, doubtful: list[_Bud]) -> None:
        sizes = [bud.size for bud in doubtful]
        for buds in _batches(doubtful, sizes, permuting.GATHERED_CASES):
            gather = partial(permuting.gather, self._paths(buds))
            gathered = self._blocks.reduce(gather, permuting.join_gathered)
            thread_map(partial(self._permute, *gathered), enumerate(buds), self._n_threads)

    def _permute(self, slots: Ints, rows: Block, task: tuple[int, _Bud]) -> None:
        """Give a node the larger of its permutation p-value and that of normal theory."""
        slot, bud = task
        evidence, seed = bud.evidence, (self._seed, bud.id)
        assert evidence is not None
        cases = Block(rows.codes[:, slots == slot], rows.y[slots == slot], None)
        log_p = permuting.permuted_log_p(self._problem, cases, self._level, seed, self._n_threads)
        by_theory = evidence.for_predictors(evidence.results[:, LOG_P])[bud.chosen]
        if log_p < evidence.adjusted[bud.chosen]:
            evidence.adjusted[bud.chosen] = max(log_p, by_theory)
            evidence.permuted = bud.chosen if log_p >= by_theory else None

    def _decide(self, bud: _Bud, evidence: Evidence, table: Floats, centre: float) -> None:
        chosen, problem = bud.chosen, self._problem
        log_p_adjusted = float(evidence.adjusted[chosen])
        is_significant = log_p_adjusted < log_level(self._options.alpha_split)
        if not (bud.is_forced or is_significant) or evidence.results[chosen, N_GROUPS] < 2:
            bud.stop_reason = "not_significant"
            return
        variable, ids = problem.variables[chosen], evidence.groups[problem.span(chosen)]
        groups, cells = labelled_groups(variable, ids), table[problem.span(chosen)]
        bud.split = Split(
            variable=variable.name,
            log_p=float(evidence.results[chosen, LOG_P]),
            log_p_adjusted=log_p_adjusted,
            groups=tuple(groups.values()),
            permuted=evidence.permuted == chosen,
            forced=bud.is_forced,
        )
        places = np.array(list(groups)).searchsorted(ids)  # an absent category has nothing to add
        self._splits[bud.id] = (chosen, len(self._buds) + 1 + places)
        totals = np.zeros((len(groups), cells.shape[1]))
        np.add.at(totals, places, cells)
        for total in totals.tolist():
            self._sprout(bud, total, centre)

    def _sprout(self, parent: _Bud, total: list[float], centre: float) -> None:
        size = total[0]
        child = _Bud(id=len(self._buds) + 1, parent=parent.id, depth=parent.depth + 1, size=size)
        if self._problem.is_numeric:
            mean, mean_square = total[1] / size, total[2] / size
            child.mean = centre + parent.scale * mean
            variance = max(mean_square - mean**2, ZERO * mean_square)
            child.scale = parent.scale * math.sqrt(variance) or parent.scale
        else:
            self._describe(child, total, 0.0, 0.0)
        parent.children.append(child.id)
        self._buds.append(child)

    def _node(self, bud: _Bud) -> FirmNode:
        if bud.counts is not None:
            outcome = Outcome(counts=tuple(map(whole_if_possible, bud.counts)))
        else:
            sd = math.sqrt(bud.squares / (bud.size - 1)) if bud.size > 1 else None
            outcome = Outcome(mean=bud.mean, sd=sd)
        return FirmNode(
            id=bud.id,
            parent=bud.parent,
            children=tuple(bud.children),
            depth=bud.depth,
            n=whole_if_possible(bud.size),
            stop_reason=bud.stop_reason,
            split=bud.split,
            tests={} if bud.evidence is None else bud.evidence,
            outcome=outcome,
        )


def _batches(buds: list[_Bud], costs: list[float], budget: float) -> Iterator[list[_Bud]]:
    """Yield runs of nodes whose costs stay within a budget, or else one node."""
    first, spent = 0, 0.0
    for at, cost in enumerate(costs):
        if spent + cost > budget and at > first:
            yield buds[first:at]
            first, spent = at, 0.0
        spent += cost
    if buds:
        yield buds[first:]
