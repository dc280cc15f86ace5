"""Test all the variables of a node against one form of its response, and confirm a test."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fissure.data.encoding import Column
from fissure.errors import FitError
from fissure.inference.dependence import Dependence, times_of
from fissure.mob.evidence.calibration import Calibration, PValue
from fissure.mob.evidence.clipping import clipped, light_scores
from fissure.mob.evidence.clusters import cluster_scores
from fissure.mob.evidence.instability import InstabilityTest, Tester, VariableTests, log_sidak
from fissure.mob.evidence.nuisance import binned_scores
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import NodeRows, NodeVariable
from fissure.mob.scores import Scores, information_proportions, standardized_scores
from fissure.models.base import Fit, NodeModel
from fissure.runtime.arrays import Ints
from fissure.runtime.threads import thread_map
from fissure.tree.records import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class TreeSetup:
    """The model, variables and options, which are the same in every node."""

    model: NodeModel
    columns: Sequence[Column]  # the partitioning variables, in all the table's rows
    options: ModelTreeOptions  # with `min_child_size` resolved
    seed: int
    root_size: float = math.nan
    least_gain: float = 0.0  # of a split, on the scale of `criteria.gain`
    _times: dict[int, Ints | None] = field(default_factory=dict)

    def times(self, index: int, rows: NodeRows) -> tuple[Ints | None, bool]:
        """Return the rows' times for a variable's test, and whether they are its own values."""
        for other in (index, *range(len(self.columns))):
            column = self.columns[other]
            if rows.frequencies is not None and not column.variable.is_date:
                continue  # it cannot number rows that stand for several
            if other not in self._times:
                self._times[other] = times_of(column)
            if (times := self._times[other]) is not None:
                return Dependence(times=times).take(rows.positions).times, other == index
        return None, False


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingNode:
    """A node that has been fitted, and awaits its analysis."""

    path: Path
    rows: NodeRows
    fit: Fit
    variables: list[NodeVariable]
    scores: list[Scores | None] = field(default_factory=list)  # held only while they are needed
    raw: NodeRows | None = None  # the rows as they were, if these have a clipped response


class Confirmed(NamedTuple):
    """The p-value that decides a variable, and what a search for its split should use."""

    p_value: PValue
    part: InstabilityTest
    binned: Scores | None = None


def node_scores(setup: TreeSetup, node: PendingNode) -> Scores | None:
    """Return a node's standardised scores, or None if it cannot be tested."""
    if not node.scores:
        try:
            node.scores.append(standardized_scores(setup.model, node.rows, node.fit, setup.options))
        except FitError:
            return None
    return node.scores[0]


def forms_of(setup: TreeSetup, node: PendingNode) -> list[PendingNode]:
    """Return the node, and the node with its response clipped if its tails are long."""
    if setup.options.calibrate and (found := clipped(setup.model, node.rows, node.fit)):
        return [node, replace(node, rows=found[0], fit=found[1], scores=[], raw=node.rows)]
    return [node]


class Evidence:
    """The large-sample tests of some variables in a node."""

    def __init__(
        self, setup: TreeSetup, node: PendingNode, indices: Sequence[int], n_threads: int
    ) -> None:
        self.setup, self.node, self.n_threads = setup, node, n_threads
        self.names = tuple(name for name in self.scores.names if name not in node.fit.unbounded)
        tested = setup.options.test_coefficients
        self.tests_some = tested is not None and not set(tested) >= set(node.fit.names)
        self.has_nuisance = self.tests_some or setup.model.has_free_baseline
        results = thread_map(partial(self._test, self._tester(self.scores)), indices, n_threads)
        self.results = dict(zip(indices, results, strict=True))
        self._binned: dict[int, Scores | None] = {}

    @property
    def scores(self) -> Scores:
        """The node's standardised scores."""
        scores = node_scores(self.setup, self.node)
        assert scores is not None
        return scores

    def refine(self, index: int, *, by_name: bool = False) -> bool:
        """Repeat a variable's tests with the untested part free to change. False if needless."""
        setup, node, options = self.setup, self.node, self.setup.options
        is_asked = options.calibrate and options.efficient_scores
        if index in self._binned or not (is_asked and self.has_nuisance and self.names):
            return False
        variable, self._binned[index] = node.variables[index], None
        binned = binned_scores(setup.model, node.rows, node.fit, self.names, variable, by_name)
        if binned is not None and (result := self._test(self._tester(binned), index)).parts:
            self.results[index], self._binned[index] = result, binned
        return True

    def scores_for(self, index: int) -> Scores:
        """Return the scores that a variable's tests come from."""
        return self._binned.get(index) or self.scores

    def confirm(self, index: int, log_level: float) -> Confirmed:
        """Check a variable's tests, whose joint p-value must reach a level."""
        setup, node, result = self.setup, self.node, self.results[index]
        binned = self._binned.get(index)
        if not setup.options.calibrate or setup.options.alpha == 1:
            return Confirmed(PValue(result.log_p), min(result.parts, key=lambda p: p.log_p), binned)
        log_level = log_sidak(log_level, 1 / len(result.parts))
        checked = self._checker(index, self.scores_for(index), log_level)
        p_values = [
            checked(test=part, seed=(setup.seed, len(node.path), *node.path, index, i)).p_value()
            if part.log_p <= log_level
            else PValue(part.log_p)
            for i, part in enumerate(result.parts)
        ]
        best = p_values[at := int(np.argmin([each.log_p for each in p_values]))]
        p_value = PValue(log_sidak(best.log_p, len(p_values)), best.resampled)
        return Confirmed(p_value, result.parts[at], binned)

    def _tester(self, scores: Scores) -> Tester:
        options, rows, clustered = self.setup.options, self.node.rows, None
        if options.calibrate and rows.clusters is not None:
            clustered = cluster_scores(self.setup.model, rows, self.node.fit, scores)
        return Tester(rows, scores.values, options, clustered)

    def _test(self, tester: Tester, index: int) -> VariableTests:
        return tester.test(self.node.variables[index], self.setup.columns[index].variable.kind)

    def _checker(self, index: int, scores: Scores, log_level: float) -> Callable[..., Calibration]:
        model, options, rows = self.setup.model, self.setup.options, self.node.rows
        is_free = self.tests_some or rows.data.weights_are_sampling
        raw, light = self.node.raw, None
        if raw is not None and scores.transform is not None:
            light = light_scores(model, raw, rows, self.node.fit)
            light = None if light is None else light @ scores.transform
        return partial(
            Calibration,
            rows=rows,
            scores=scores.values,
            clustered=self._tester(scores).clustered,
            log_level=log_level,
            min_child_size=1 if options.multiway else options.min_child_size or 1,
            is_clipped=raw is not None,
            light=light,
            n_variables=len(self.results),
            spread_may_vary=is_free or not model.coefficients_fix_spread,
            proportions=partial(information_proportions, model, rows, self.node.fit, scores),
            masses=scores.masses,
            times=(None, False) if rows.clusters is not None else self.setup.times(index, rows),
            n_threads=self.n_threads,
        )
