"""Analyse nodes from their tables: group and test every predictor, in threads."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from fissure.data.types import Variable
from fissure.firm.grouping.analysis import N_RESULTS, analyse
from fissure.firm.grouping.calibration import two_point_shapes
from fissure.firm.grouping.workspace import Settings, Workspace, new_workspace, settings_of
from fissure.firm.options import FirmOptions
from fissure.firm.tables import ROOT, Paths, Query, n_categories
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.interrupts import interruptible
from fissure.runtime.threads import thread_map

_TASK_CATEGORIES = 2_000  # the least work that is worth a task


class Analysis(NamedTuple):
    """What `analyse` finds in some nodes."""

    groups: Ints  # (nodes, categories)
    results: Floats  # (nodes, predictors, N_RESULTS)


class Design(NamedTuple):
    """How the rows depart from independent cases."""

    is_sampling: bool = False
    n_clusters: int = 0
    time: int | None = None  # the predictor along which neighbours may be alike, without clusters


@dataclass(frozen=True, kw_only=True)
class Analyser:
    """A response, its predictors and the options, with minimum sizes as numbers of cases."""

    target: Variable
    variables: tuple[Variable, ...]
    options: FirmOptions
    design: Design = Design()  # noqa: RUF009
    refined: frozenset[str] = frozenset()  # the predictors whose bins are fine ones
    codes: tuple[float, ...] = ()  # the values of a numeric response that may be codes of classes
    may_clip: bool = True  # whether long tails may also be tested clipped
    pooled: tuple[int, ...] = ()  # how many categories each predictor has, if some were pooled

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each predictor's position, by name."""
        return {variable.name: at for at, variable in enumerate(self.variables)}

    @cached_property
    def starts(self) -> Ints:
        """Where each predictor's categories start in a node's table, and where the last end."""
        return np.array([0, *accumulate(self.pooled or map(n_categories, self.variables))])

    @cached_property
    def ordered(self) -> Bools:
        """Whether each predictor's categories have an order."""
        return np.array([variable.kind != "nominal" for variable in self.variables])

    @property
    def is_numeric(self) -> bool:
        """Whether the response is."""
        return self.target.kind == "numeric"

    @cached_property
    def class_scores(self) -> Floats | None:
        """The standardised scores of the classes, if the tests use any."""
        options, n_classes = self.options, len(self.target.levels)
        is_scored = options.ordinal_test or options.scores is not None
        if self.target.kind != "ordinal" or not is_scored or n_classes < 2:
            return None
        scores = np.array(options.scores or range(n_classes), dtype=np.float64)
        return (scores - scores.mean()) / scores.std()

    @cached_property
    def settings(self) -> Settings:
        """The options as the kernels take them."""
        by_mean_score = self.class_scores is not None and not self.options.ordinal_test
        settings = settings_of(self.options, means=self.is_numeric or by_mean_score)
        # The kernels see effective sizes, and the least size counts rows.
        return settings._replace(min_child_size=0.0) if self.design.is_sampling else settings

    @property
    def ordinal_scores(self) -> Floats | None:
        """The scores of the ordinal test, if that is the one in use."""
        return None if self.settings.means else self.class_scores

    def span(self, predictor: int) -> slice:
        """Return a predictor's categories in a node's table."""
        return slice(self.starts[predictor], self.starts[predictor + 1])

    def query(self, centres: Floats, scales: Floats, paths: Paths = ROOT) -> Query:
        """Return the query for the tables of some nodes."""
        width = 3 if self.is_numeric else 1 + len(self.target.levels)
        return Query(paths, self.starts, width, centres, scales)

    def scored(self, cells: Floats) -> Floats:
        """Turn counts of classes into the size, sum and sum of squares of their scores."""
        assert self.class_scores is not None
        return cells[..., 1:] @ self.class_scores[:, None] ** np.arange(3)

    def tested(self, tables: Floats) -> Floats:
        """Return tables as the tests read them: classes with scores may count as numbers."""
        return self.scored(tables) if self.settings.means and not self.is_numeric else tables

    def shapes(self, tables: Floats) -> Floats:
        """Return the response's distribution in each node, as `tail_deviance` takes it."""
        if self.is_numeric:
            return two_point_shapes(tables[:, self.starts[-1] :])
        if (values := self.class_scores) is None:
            return np.zeros((len(tables), 2, 0))
        shares = tables[:, self.starts[-1], 1:]
        shares = shares / shares.sum(axis=1, keepdims=True)
        values = np.where(shares > 0, values - (shares * values).sum(axis=1, keepdims=True), 0.0)
        order = np.argsort(shares == 0, axis=1, kind="stable")[:, None]
        return np.take_along_axis(np.stack([values, shares], axis=1), order, axis=2)

    def analyse(
        self, tables: Floats, shapes: Floats, n_threads: int = 1, settings: Settings | None = None
    ) -> Analysis:
        """Analyse every predictor in some nodes."""
        tables, starts, n_predictors = self.tested(tables), self.starts, len(self.variables)
        groups = np.full((len(tables), starts[-1]), -1, np.int16)
        results = np.zeros((len(tables), n_predictors, N_RESULTS))
        most = int((starts[1:] - starts[:-1]).max())
        # A task is a range of nodes or, where one node is work enough, a range of its predictors.
        effort = int(starts[-1]) + most * most // 50
        n_nodes = max(_TASK_CATEGORIES // effort, 1)
        step = max(n_predictors * _TASK_CATEGORIES // effort, 1)

        def run(task: tuple[int, int]) -> None:
            nodes, first = slice(task[0], task[0] + n_nodes), task[1]
            analyse(
                tables[nodes],
                shapes[nodes],
                starts[first : first + step + 1],
                self.ordered[first : first + step],
                settings or self.settings,
                self.ordinal_scores,
                new_workspace(most, tables.shape[2]),
                groups[nodes],
                results[nodes, first : first + step],
            )

        tasks = product(range(0, len(tables), n_nodes), range(0, n_predictors, step))
        if most > 1000:  # one task can then take seconds
            thread_map(lambda task: interruptible(lambda: run(task)), tasks, n_threads)
        else:
            thread_map(run, tasks, n_threads)
        return Analysis(groups, results)

    def analyse_one(
        self,
        table: Floats,
        shape: Floats,
        predictor: int,
        settings: Settings,
        groups: Ints,
        work: Workspace | None = None,
    ) -> Floats:
        """Analyse a predictor in a node with other settings. Return results; write `groups`."""
        table, results = self.tested(table), np.zeros((1, 1, N_RESULTS))
        analyse(
            table[None],
            shape[None],
            self.starts[predictor : predictor + 2],
            self.ordered[predictor : predictor + 1],
            settings,
            self.ordinal_scores,
            work or new_workspace(*table[self.span(predictor)].shape),
            groups[None],
            results,
        )
        return results[0, 0]
