"""Decide one node: test every variable, confirm the best, and search it for a split."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fissure.data.encoding import Column
from fissure.errors import FitError
from fissure.mob.calibration import Calibration, Verdict
from fissure.mob.contrast import log_p_of_difference
from fissure.mob.instability import Cells, Evidence, Tester, adjusted, log_any_of
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import Arranged, NodeRows
from fissure.mob.scores import Scores, information_proportions, standardized_scores
from fissure.mob.splitting import Division, SplitSearch
from fissure.models.base import Fit, NodeModel
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.threads import thread_map
from fissure.tree.records import Split, StopReason, VariableTest

_TIE = 1e-9  # log p-values this close, relatively, differ only by rounding


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    """What is the same in every node."""

    model: NodeModel
    columns: Sequence[Column]  # the partitioning variables, in the root's rows
    options: ModelTreeOptions  # with `min_child_size` resolved
    seed: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Bud:
    """A node that has been fitted, and awaits its analysis."""

    path: tuple[int, ...]  # which child it is at each step from the root
    rows: NodeRows
    fit: Fit
    variables: list[Arranged]
    scores: list[Scores | None] = field(default_factory=list)  # held only while they are needed


@dataclass(kw_only=True)
class Decision:
    """What becomes of a node. It has a `stop_reason` or a `split`."""

    stop_reason: StopReason | None = None
    tests: dict[str, VariableTest] = field(default_factory=dict)
    split: Split | None = None
    child_rows: Sequence[Ints] = ()
    children: Sequence[tuple[NodeRows, Fit]] = ()
    n_failed: int = 0  # candidate splits that could not be fitted
    approximated: Sequence[str] = ()  # variables whose groupings were not all tried


def untested_reason(
    options: ModelTreeOptions, fit: Fit, size: float, depth: int
) -> StopReason | None:
    """Return why a node is a leaf whatever its tests would say."""
    if fit.separated and options.separation == "stop":
        return "separation"
    if options.max_depth is not None and depth >= options.max_depth:
        return "max_depth"
    return "min_child_size" if size < 2 * (options.min_child_size or 1) * (1 - 1e-12) else None


def decide(problem: Problem, bud: Bud, n_threads: int) -> Decision:
    """Analyse a node."""
    if reason := untested_reason(problem.options, bud.fit, bud.rows.size, len(bud.path)):
        return Decision(stop_reason=reason)
    if _scores(problem, bud) is None:
        return Decision(stop_reason="tests_failed")
    return _Analysis(problem, bud, n_threads).decision()


def _scores(problem: Problem, bud: Bud) -> Scores | None:
    if not bud.scores:
        try:
            bud.scores.append(
                standardized_scores(problem.model, bud.rows, bud.fit, problem.options)
            )
        except FitError:
            return None
    return bud.scores[0]


class _Analysis:
    def __init__(self, problem: Problem, bud: Bud, n_threads: int) -> None:
        self.problem, self.bud, self.n_threads = problem, bud, n_threads
        self.options = problem.options
        self.seed = (problem.seed, len(bud.path), *bud.path)
        self.evidence = self._test_variables()
        n_tested = sum(bool(evidence.parts) for evidence in self.evidence.values())
        self.n_variables = max(n_tested, 1) if self.options.adjust_for_predictors else 1
        self.log_alpha = math.log(self.options.alpha) if self.options.alpha else -math.inf
        self.search = SplitSearch(
            model=problem.model, rows=bud.rows, fit=bud.fit, options=self.options
        )
        self.tests = {
            self._name(index): VariableTest(
                statistic=evidence.statistic,
                log_p=evidence.log_p,
                log_p_adjusted=adjusted(evidence.log_p, self.n_variables),
            )
            for index, evidence in self.evidence.items()
        }

    @property
    def scores(self) -> Scores:
        scores = _scores(self.problem, self.bud)
        assert scores is not None
        return scores

    def decision(self) -> Decision:
        """Split on the most significant variable that is confirmed and can be split."""
        testable = any(evidence.parts for evidence in self.evidence.values())
        decision = Decision(stop_reason="not_significant" if testable else "no_active_predictor")
        for index, verdict in self._significant():
            attempt = self._attempt(index, verdict)
            if attempt.stop_reason != "not_significant":
                decision = attempt
                if attempt.split or not self.options.runner_up:
                    break
        decision.tests, decision.n_failed = self.tests, self.search.n_failed
        decision.approximated = tuple(self.search.approximated)
        return decision

    def _name(self, index: int) -> str:
        return self.problem.columns[index].variable.name

    def _test_variables(self) -> Mapping[int, Evidence]:
        columns, most = self.problem.columns, self.options.max_features
        indices = list(range(len(columns)))
        if most is not None and most < len(columns):
            drawn = np.random.default_rng(self.seed).choice(len(columns), most, replace=False)
            indices = sorted(drawn.tolist())
        tester = Tester(self.bud.rows, self.scores.values, self.options)

        def test(index: int) -> Evidence:
            return tester.evidence(self.bud.variables[index], columns[index].variable.kind)

        return dict(zip(indices, thread_map(test, indices, self.n_threads), strict=True))

    def _significant(self) -> Iterator[tuple[int, Verdict]]:
        """Yield the confirmed variables, strongest first. The first listed wins a tie.

        The order is that of the large-sample p-values, which no seed can change.
        """
        waiting = {
            index: test.log_p
            for index, test in zip(self.evidence, self.tests.values(), strict=True)
            if test.log_p_adjusted <= self.log_alpha
        }
        while waiting:
            bar = min(waiting.values()) * (1 - _TIE)
            index = next(index for index, log_p in waiting.items() if log_p <= bar)
            del waiting[index]
            if self._stands(index, verdict := self._calibrated(index)):
                yield index, verdict

    def _attempt(self, index: int, verdict: Verdict) -> Decision:
        column, tested = self.problem.columns[index], self.scores.names
        self.bud.scores.clear()  # to make room; only many levels or a runner-up need them again
        division = self.search.best(column, self.bud.variables[index], lambda: self.scores.values)
        self.bud.scores.clear()
        children = self._fit_children(division) if division else None
        if division is None or children is None:
            return Decision(stop_reason="no_admissible_split")
        if self._tests_some_coefficients() and self.options.calibrate and self.options.alpha < 1:
            log_p = log_p_of_difference(self.problem.model, children, tested)
            verdict = max(verdict, Verdict(log_p))
            if not self._stands(index, verdict):
                return Decision(stop_reason="not_significant")
        split = Split(
            variable=self._name(index),
            log_p=verdict.log_p,
            log_p_adjusted=adjusted(verdict.log_p, self.n_variables),
            threshold=division.threshold,
            missing_child=division.missing_child,
            groups=division.groups,
            permuted=verdict.resampled,
        )
        return Decision(split=split, child_rows=division.children, children=children)

    def _stands(self, index: int, verdict: Verdict) -> bool:
        """Record the p-value that decides a variable, and return whether it is significant."""
        name, log_p_adjusted = self._name(index), adjusted(verdict.log_p, self.n_variables)
        self.tests[name] = replace(self.tests[name], log_p_adjusted=log_p_adjusted)
        return log_p_adjusted <= self.log_alpha

    def _tests_some_coefficients(self) -> bool:
        tested = self.options.test_coefficients
        return tested is not None and not set(tested) >= set(self.bud.fit.names)

    def _calibrated(self, index: int) -> Verdict:
        evidence = self.evidence[index]
        if not self.options.calibrate or self.options.alpha == 1:
            return Verdict(evidence.log_p)
        n_parts = len(evidence.parts)
        log_level = log_any_of(self.log_alpha, 1 / (self.n_variables * n_parts))
        spread_is_fixed = self.problem.model.coefficients_fix_spread
        verdicts = [
            Calibration(
                test=part,
                rows=self.bud.rows,
                scores=self.scores.values,
                log_level=log_level,
                min_child_size=1 if self.options.multiway else self.options.min_child_size or 1,
                spread_may_vary=not spread_is_fixed or self._tests_some_coefficients(),
                proportions=self._proportions,
                seed=(*self.seed, index, number),
                n_threads=self.n_threads,
            ).verdict()
            if part.log_p <= log_level
            else Verdict(part.log_p)
            for number, part in enumerate(evidence.parts)
        ]
        best = min(verdicts)
        return Verdict(log_any_of(best.log_p, n_parts), best.resampled)

    def _proportions(self, cells: Cells) -> Floats | None:
        model, bud = self.problem.model, self.bud
        return information_proportions(model, bud.rows, bud.fit, self.scores, cells.sums)

    def _fit_children(self, division: Division) -> list[tuple[NodeRows, Fit]] | None:
        def fitted(chosen: Ints) -> tuple[NodeRows, Fit]:
            rows = self.bud.rows.take(chosen)
            return rows, self.problem.model.fit(rows.data, self.bud.fit)

        try:
            return thread_map(fitted, division.children, self.n_threads)
        except FitError:
            self.search.n_failed += 1
            return None
