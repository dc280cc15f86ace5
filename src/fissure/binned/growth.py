"""Grow a model tree a level at a time, from passes over blocks of binned rows."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fissure import limits
from fissure.binned.cuts import Bins, best_split, variable_test
from fissure.binned.passes import Totals, add_up, scoring_job, totals_job
from fissure.data.sources import Source
from fissure.data.types import Variable
from fissure.errors import DataError, FitError
from fissure.firm.tables import n_categories
from fissure.inference.sandwich import summed_variance
from fissure.mob.analysis import untested_reason
from fissure.mob.criteria import gain, root_deviance
from fissure.mob.evidence.instability import adjusted
from fissure.mob.growth import smallest_child
from fissure.mob.options import ModelTreeOptions
from fissure.models.base import Fit
from fissure.models.inputs import Specification
from fissure.models.regression.summed import Scoring, with_likelihood
from fissure.runtime.arrays import Bools, Floats
from fissure.tree.pruning import numbered
from fissure.tree.records import ModelNode, Path, Split, VariableTest, whole_if_possible

_PASS_BYTES = 2**24  # of the tables that one pass fills, unless a single node's are larger
_NODE_BYTES = 2**28
_TIE = 1e-9


class Builder:
    """Grows one tree. Afterwards `options` has `min_child_size` resolved."""

    def __init__(
        self,
        specification: Specification,
        variables: tuple[Variable, ...],
        options: ModelTreeOptions,
        blocks: Source,
        size: float,
    ) -> None:
        self.model, self.names = specification.model, specification.design.names
        self.variables, self.options, self.blocks, self.size = variables, options, blocks, size
        self.n_responses = len(specification.response.expressions)
        self.starts = np.cumsum([0, *map(n_categories, variables)])
        self.node_bytes = 8 * int(self.starts[-1]) * (len(self.names) + 1) ** 2
        if self.node_bytes > _NODE_BYTES:
            raise DataError(
                f"With {len(self.names):,} coefficients and {self.starts[-1]:,} bins, one node's "
                f"sums take {self.node_bytes / 1e6:,.0f} MB. Use fewer regressors or variables, or "
                "grow the tree in memory."
            )
        self.routes: dict[Path, tuple[int, Bools]] = {}
        self.fields: dict[Path, dict[str, Any]] = {}

    def grow(self, starts: list[Floats]) -> tuple[ModelNode, ...]:
        """Return the nodes, numbered depth first. `starts` are rough coefficients of the root."""
        level: dict[Path, Scoring] = {(): Scoring(self.model, starts)}
        fits = self._fit(level)
        if np.isnan(fits[()].coefficients).all():
            raise FitError("The model has no coefficient that these rows can estimate. Add one.")
        least = smallest_child(
            self.options, self.model.n_penalised(fits[()]), self.size, self.n_responses
        )
        self.options = replace(self.options, min_child_size=least)
        least_gain = self.options.min_effect * root_deviance(self.model, fits[()], self.size)
        while fits:
            self._analyse(level, fits)
            parents = {path: fit for path, fit in fits.items() if path in self.routes}
            level = {
                (*path, side): Scoring(self.model, [level[path].point])
                for path in parents
                for side in (0, 1)
            }
            fits = self._fit(level)
            for path, fit in parents.items():
                pair = [fits[*path, 0], fits[*path, 1]]
                if least_gain and gain(self.model, fit, pair, self.fields[path]["n"]) < least_gain:
                    self.fields[path] |= {"split": None, "stop_reason": "min_effect"}
                    del self.routes[path], fits[*path, 0], fits[*path, 1]
        return numbered(self.fields)

    def _fit(self, level: dict[Path, Scoring]) -> dict[Path, Fit]:
        while jobs := {
            path: partial(scoring_job, self.model, scoring.point)
            for path, scoring in level.items()
            if not scoring.is_done
        }:
            for path, sums in add_up(self.blocks, self.routes, jobs).items():
                level[path].advance(sums)
        return {path: scoring.fit(self.names) for path, scoring in level.items()}

    def _analyse(self, level: dict[Path, Scoring], fits: dict[Path, Fit]) -> None:
        paths, step = list(fits), max(_PASS_BYTES // self.node_bytes, 1)
        limits.TREE_DEPTH.check(len(paths[0]), "The tree")
        for first in range(0, len(paths), step):
            jobs = {}
            for path in paths[first : first + step]:
                is_leaf = untested_reason(self.options, fits[path], math.inf, len(path))
                starts = self.starts[:1] if is_leaf else self.starts
                jobs[path] = partial(totals_job, self.model, fits[path], level[path].bread, starts)
            for path, totals in add_up(self.blocks, self.routes, jobs).items():
                self.fields[path] = self._estimates(fits[path], level[path], totals)
                self.fields[path] |= self._decision(path, fits[path], totals)

    def _estimates(self, fit: Fit, scoring: Scoring, totals: Totals) -> dict[str, Any]:
        variance = None
        if self.options.std_errors == "sandwich" and not fit.separated:
            variance = summed_variance(self.model, fit, scoring.bread, totals.moments, totals.size)
        return {
            "n": whole_if_possible(totals.size),
            "fit": with_likelihood(self.model, fit, float(totals.log_likelihood)),
            "events": None if totals.events is None else whole_if_possible(totals.events),
            "variance": variance,
        }

    def _decision(self, path: Path, fit: Fit, totals: Totals) -> dict[str, Any]:
        """Split on the most significant variable that can be split."""
        options, variables = self.options, self.variables
        if reason := untested_reason(options, fit, totals.size, len(path)):
            return {"stop_reason": reason}
        tested = ~np.isnan(fit.coefficients) & ~np.isin(self.names, fit.unbounded)
        if fit.objective == 0 or not tested.any():
            return {"stop_reason": "tests_failed"}
        bins = [Bins.of(table, tested) for table in np.split(totals.table, self.starts[1:-1])]
        found = {
            at: test
            for at, variable in enumerate(variables)
            if (test := variable_test(variable, bins[at], options))
        }
        n_tests = len(found) if options.adjust_for_predictors else 1
        log_share = math.log(totals.size / self.size) if options.alpha_by_share else 0.0
        untested = "it cannot divide the node into large enough parts"
        blank = VariableTest(
            statistic=0, log_p=math.nan, log_p_adjusted=math.nan, untested=untested
        )
        tests = {variable.name: blank for variable in variables}
        for at, (statistic, log_p) in found.items():
            log_p_adjusted = min(adjusted(log_p, n_tests) - log_share, 0.0)
            tests[variables[at].name] = VariableTest(
                statistic=statistic, log_p=log_p, log_p_adjusted=log_p_adjusted
            )
        reason = "not_significant" if found else "no_active_predictor"
        while found:
            bar = min(log_p for _, log_p in found.values()) * (1 - _TIE)
            at = next(at for at, (_, log_p) in found.items() if log_p <= bar)
            name = variables[at].name
            log_p, log_p_adjusted = found.pop(at)[1], tests[name].log_p_adjusted
            if not options.alpha or log_p_adjusted > math.log(options.alpha):
                break
            if best := best_split(variables[at], bins[at], options):
                self.routes[path] = at, best[0]
                split = Split(variable=name, log_p=log_p, log_p_adjusted=log_p_adjusted, **best[1])
                return {"split": split, "tests": tests}
            reason = "no_admissible_split"
            if not options.runner_up:
                break
        return {"stop_reason": reason, "tests": tests}
