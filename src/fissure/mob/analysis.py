"""Decide one node: test every variable, confirm the best, and search it for a split."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fissure.errors import FitError
from fissure.mob.criteria import gain
from fissure.mob.evidence.calibration import PValue
from fissure.mob.evidence.contrast import log_p_of_difference
from fissure.mob.evidence.instability import adjusted, log_sidak
from fissure.mob.evidence.node import (
    Confirmed,
    Evidence,
    PendingNode,
    TreeSetup,
    forms_of,
    node_scores,
)
from fissure.mob.evidence.nuisance import ScoreSearch
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import NodeRows
from fissure.mob.several_cuts import series_along, with_more_cuts
from fissure.mob.splitting import Partition, SplitSearch
from fissure.models.base import Fit
from fissure.runtime.arrays import Ints
from fissure.runtime.threads import thread_map
from fissure.tree.records import Split, StopReason, VariableTest

_TIE = 1e-9  # log p-values this close, relatively, differ only by rounding
_AS_GOOD = 7.35  # the likelihood ratio that bounds a cut's 95% confidence set (Hansen, 2000)
_LOG_SCREEN = math.log(0.5)
_HANDFUL = 3  # times the smallest child's size

Children = list[tuple[NodeRows, Fit]]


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


def decide(setup: TreeSetup, node: PendingNode, n_threads: int) -> Decision:
    """Analyse a node."""
    if reason := untested_reason(setup.options, node.fit, node.rows.size, len(node.path)):
        return Decision(stop_reason=reason)
    if node_scores(setup, node) is None:
        return Decision(stop_reason="tests_failed")
    return _Analysis(setup, node, n_threads).decision()


class _Analysis:
    def __init__(self, setup: TreeSetup, node: PendingNode, n_threads: int) -> None:
        self.setup, self.node, self.n_threads = setup, node, n_threads
        self.options = options = setup.options
        indices = self._drawn_variables()
        # The forms of the response share the level: as it is, and clipped if its tails are long.
        forms = [form for form in forms_of(setup, node) if node_scores(setup, form) is not None]
        self.forms = [Evidence(setup, form, indices, n_threads) for form in forms]
        self.simulated: set[tuple[Evidence, int]] = set()  # tests that need no confirming
        for form in self.forms if options.numeric_test != "sup_lm" else ():
            self._retest_numbers(form)
        self.n_tested = sum(bool(result.parts) for result in self.forms[0].results.values())
        self.n_variables = max(self.n_tested, 1) if options.adjust_for_predictors else 1
        self.log_alpha = math.log(options.alpha) if options.alpha else -math.inf
        # The shares of the first nodes without a change add to at most 1 (Meinshausen, 2008).
        self.log_share = math.log(node.rows.size / setup.root_size) if options.alpha_by_share else 0
        self.searches: list[SplitSearch] = []
        self.tests = {self._name(index): self._first_test(index) for index in indices}

    def decision(self) -> Decision:
        """Split on the most significant variable that is confirmed and can be split."""
        decision = Decision(
            stop_reason="not_significant" if self.n_tested else "no_active_predictor"
        )
        for form, index, confirmed in self._significant():
            attempt = self._attempt(form, index, confirmed)
            if attempt.stop_reason != "not_significant":
                decision = attempt
                if attempt.split or attempt.stop_reason == "min_effect":
                    break
                if not self.options.runner_up:
                    break
        decision.tests = self.tests
        decision.n_failed = sum(search.n_failed for search in self.searches)
        decision.approximated = [name for search in self.searches for name in search.approximated]
        return decision

    def _retest_numbers(self, form: Evidence) -> None:
        """Put the `numeric_test` in place of supLM."""
        for index, result in form.results.items():
            series = series_along(self.setup, form.node, index) if result.parts else None
            if series and (test := series.test(0, len(form.node.rows))):
                statistic = float(test.statistics[test.log_p_values.argmin()])
                form.results[index] = result._replace(statistic=statistic, log_p=test.log_p)
                self.simulated.add((form, index))

    def _name(self, index: int) -> str:
        return self.setup.columns[index].variable.name

    def _drawn_variables(self) -> list[int]:
        n_variables, most, path = len(self.setup.columns), self.options.max_features, self.node.path
        if most is None or most >= n_variables:
            return list(range(n_variables))
        generator = np.random.default_rng((self.setup.seed, len(path), *path))
        return sorted(generator.choice(n_variables, most, replace=False).tolist())

    def _adjusted(self, log_p: float) -> float:
        """Turn the p-value of a variable in one form into the one that is compared with alpha."""
        log_p = adjusted(log_sidak(log_p, len(self.forms)), self.n_variables)
        return min(log_p - self.log_share, 0.0)

    def _first_test(self, index: int) -> VariableTest:
        best = min((form.results[index] for form in self.forms), key=lambda result: result.log_p)
        if not best.parts:
            return VariableTest(
                statistic=0.0, log_p=math.nan, log_p_adjusted=math.nan, untested=best.untested
            )
        return VariableTest(
            statistic=best.statistic,
            log_p=log_sidak(best.log_p, len(self.forms)),
            log_p_adjusted=self._adjusted(best.log_p),
        )

    def _significant(self) -> Iterator[tuple[Evidence, int, Confirmed]]:
        """Yield the confirmed variables, strongest first. The first listed wins a tie.

        The order is that of the large-sample p-values, which no seed can change.
        """
        # Changes in untested coefficients blunt the first test, so it only picks what to refine.
        screen = max(self.log_alpha, _LOG_SCREEN) if self.forms[0].tests_some else self.log_alpha
        waiting = {
            (form, index): result.log_p
            for form in self.forms
            for index, result in form.results.items()
            if result.parts and self._adjusted(result.log_p) <= screen
        }
        n_tests = self.n_variables * len(self.forms)
        log_level = log_sidak(self.log_alpha + self.log_share, 1 / n_tests)
        while waiting:
            bar = min(waiting.values()) * (1 - _TIE)
            form, index = next(key for key, log_p in waiting.items() if log_p <= bar)
            del waiting[form, index]
            if (form, index) in self.simulated:
                result = form.results[index]
                if self._is_significant(index, PValue(result.log_p)):
                    yield form, index, Confirmed(PValue(result.log_p), result.parts[0])
            elif form.refine(index):
                self.tests[self._name(index)] = self._first_test(index)
                waiting[form, index] = form.results[index].log_p
            elif self._adjusted(form.results[index].log_p) <= self.log_alpha:
                confirmed = form.confirm(index, log_level)
                if self._is_significant(index, confirmed.p_value):
                    yield form, index, confirmed

    def _attempt(self, form: Evidence, index: int, confirmed: Confirmed) -> Decision:
        model, options, p_value = self.setup.model, self.options, confirmed.p_value
        is_checked = options.calibrate and options.alpha < 1
        needs_wald = is_checked and form.has_nuisance
        if options.min_effect == 1 and not needs_wald:  # only the tests are wanted
            return Decision(stop_reason="min_effect")
        found = self._finite_split(form, index, confirmed, must=needs_wald and len(form.names) < 2)
        if found is None:
            return Decision(stop_reason="no_admissible_split")
        partition, children = found
        if needs_wald:
            p_value = max(p_value, PValue(log_p_of_difference(model, children, form.names)))
            if not self._is_significant(index, p_value):
                return Decision(stop_reason="not_significant")
        if options.max_children > 2 and partition.threshold is not None:
            log_level = self.log_alpha + self.log_share - math.log(self.n_variables)
            more = with_more_cuts(self.setup, form.node, index, partition, log_level)
            if more and (fitted := self._fit_children(form.node, more)):
                partition, children = more, fitted
        fits, least = [fit for _, fit in children], self.setup.least_gain
        if least and gain(model, form.node.fit, fits, self.node.rows.size) < least:
            return Decision(stop_reason="min_effect")
        if form.node.raw is not None:
            children = self._fit_children(self.node, partition) or []
        if (
            is_checked
            and model.scaling
            and model.scaling.is_negligible([r.data for r, _ in children])
        ):
            return Decision(stop_reason="negligible_bias")
        if not children:
            return Decision(stop_reason="no_admissible_split")
        split = Split(
            variable=self._name(index),
            log_p=log_sidak(p_value.log_p, len(self.forms)),
            log_p_adjusted=self._adjusted(p_value.log_p),
            threshold=partition.threshold,
            later_thresholds=partition.later_thresholds,
            missing_child=partition.missing_child,
            groups=partition.groups,
            permuted=p_value.resampled,
        )
        return Decision(split=split, child_rows=partition.children, children=children)

    def _finite_split(
        self, form: Evidence, index: int, confirmed: Confirmed, *, must: bool
    ) -> tuple[Partition, Children] | None:
        """Return the best split, or one with larger children if that keeps their estimates finite.

        A likelihood favours a small child that happens to be separated. One stays only if it is
        more than a handful of rows and fits clearly better, and not if they `must` be finite.
        """
        model, node, least = self.setup.model, form.node, self.options.min_child_size or 1
        best = found = self._split(form, index, confirmed, least)
        if best is None or self.options.separation != "stop" or self.options.multiway:
            return best

        def separated_size(children: Children) -> float:
            finite = set(form.names)
            sizes = [r.size for r, fit in children if fit.separated or finite & set(fit.unbounded)]
            return min(sizes, default=0.0)

        def deviance(children: Children) -> float:
            objective = model.split_objective(node.fit, [fit for _, fit in children])
            return model.deviance(objective, node.rows.size)

        while found is not None and (size := separated_size(found[1])):
            found = self._split(form, index, confirmed, math.ceil(1.25 * size))
            may_stay = not must and separated_size(best[1]) >= _HANDFUL * least
            if found and may_stay and deviance(found[1]) > deviance(best[1]) + _AS_GOOD:
                return best
        return found or best

    def _split(
        self, form: Evidence, index: int, confirmed: Confirmed, least: int
    ) -> tuple[Partition, Children] | None:
        node, binned = form.node, confirmed.binned if form.tests_some else None
        search = SplitSearch(
            model=self.setup.model if binned is None else ScoreSearch(binned),
            rows=node.rows,
            fit=node.fit,
            options=self.options,
            least=least,
            pooled=confirmed.part.pooled,
        )
        self.searches.append(search)
        node.scores.clear()  # to make room; only many levels or a runner-up need them again
        column, variable = self.setup.columns[index], node.variables[index]
        partition = search.best(column, variable, lambda: (binned or form.scores).values)
        node.scores.clear()
        children = self._fit_children(node, partition) if partition else None
        return None if partition is None or children is None else (partition, children)

    def _is_significant(self, index: int, p_value: PValue) -> bool:
        """Record the p-value that decides a variable, and return whether it is significant."""
        name, log_p_adjusted = self._name(index), self._adjusted(p_value.log_p)
        self.tests[name] = replace(self.tests[name], log_p_adjusted=log_p_adjusted)
        return log_p_adjusted <= self.log_alpha

    def _fit_children(self, node: PendingNode, partition: Partition) -> Children | None:
        def fitted(chosen: Ints) -> tuple[NodeRows, Fit]:
            rows = node.rows.take(chosen)
            return rows, self.setup.model.fit(rows.data, node.fit)

        try:
            return thread_map(fitted, partition.children, self.n_threads)
        except FitError:
            self.searches[-1].n_failed += 1
            return None
