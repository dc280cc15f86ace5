"""Say what is wrong with a regression: its scale, a curve, outliers or subgroups."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fissure.api.result import Result
from fissure.api.trees.model_tree import ModelTree, growers
from fissure.data.table import as_frame, declared_types
from fissure.data.types import Types
from fissure.diagnosis.diagnosing import (
    Diagnosed,
    corrected_tree,
    diagnose_table,
    searchable,
)
from fissure.diagnosis.records import Evidence, Kind
from fissure.diagnosis.robust import set_aside
from fissure.mob.options import ModelTreeOptions
from fissure.mob.request import Request
from fissure.models.catalog import resolve_model
from fissure.runtime.arrays import Ints
from fissure.runtime.options import check_choice, check_number
from fissure.runtime.threads import thread_count
from fissure.views.text import diagnosis as diagnosis_text
from fissure.views.text.next_steps import next_call

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.api.searches.search import Search
    from fissure.views.report.page import Page


def diagnose(
    formula: str,
    data: Any,
    *,
    model: Any = "linear",
    alpha: float = 0.05,
    types: Types | None = None,
    offset: str | None = None,
    max_depth: int = 4,
    min_child_size: int | None = None,
    rules: str = "calibrated",
    seed: int = 0,
    n_threads: int | None = None,
) -> Diagnosis:
    """Tell apart a wrong scale or link, curved effects, outliers and subgroups.

    Each is judged with the others allowed for, so a symptom that another finding explains is not
    reported.

    Args:
        formula: "response ~ regressors | variables that may define subgroups". With no `|`,
            subgroups are not looked for.
        data: A table, or a file's path.
        model: "linear", "logistic", "poisson", "gamma", "inverse_gaussian" or a `models.GLM`.
        alpha: The most that the chance of any finding may be, if the model is right.
        types: The type of any column that should not be inferred, by name.
        offset: A column or expression, such as "log(exposure)", added to the linear predictor.
        max_depth: The most conditions that define a subgroup.
        min_child_size: The fewest rows in a subgroup. By default five a coefficient, or else 12.
        rules: Only "calibrated", since no other program has this procedure.
        seed: Decides the robust starts and the resampling.
        n_threads: By default, every core. The result does not depend on it.
    """
    check_choice("rules", rules, ("calibrated",))
    check_number("alpha", alpha, 1e-9, 0.5)
    check_number("seed", seed, whole=True)
    frame = as_frame(data)
    request = Request(
        formula=formula,
        model=resolve_model(model),
        rules=rules,
        options=ModelTreeOptions(alpha=alpha, max_depth=max_depth, min_child_size=min_child_size),
        types=declared_types(frame, types),
        weights=None,
        weights_are_counts=True,
        offset=offset,
        cluster=None,
        seed=int(seed),
        n_threads=thread_count(n_threads),
    )
    return Diagnosis(diagnose_table(request, frame, dict(types or {})), frame)


@dataclass(frozen=True, kw_only=True, repr=False)
class Finding:
    """One thing that is wrong with a model.

    Attributes:
        kind: "transformation" (also for a wrong link), "nonlinearity", "subgroups" or "outliers".
        sentence: What was found.
        evidence: The p-value and the figures behind the sentence, as plain values.
        next_call: The Python call that takes it further, with the table named `data`.
    """

    kind: Kind
    sentence: str
    evidence: dict[str, Any]
    next_call: str
    _diagnosis: Diagnosis = field(compare=False)
    _record: Evidence = field(compare=False)

    def plot(self) -> Figure:
        """Return the picture that shows this finding."""
        from fissure.views.plots.diagnosis import plot_finding

        if self.kind == "subgroups" and self._diagnosis.tree is not None:
            return self._diagnosis.tree.plot()
        return plot_finding(self._diagnosis.record, self._record, self.sentence)

    def __str__(self) -> str:
        return self.sentence

    def __repr__(self) -> str:
        return f"Finding({self.kind!r}, {self.sentence!r})"


class Diagnosis(Result):
    """What `diagnose` found."""

    def __init__(self, diagnosed: Diagnosed, frame: pd.DataFrame) -> None:
        self.record = diagnosed.record
        self._diagnosed, self._frame = diagnosed, frame

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The findings, the most important first. It is empty when one model fits."""
        return tuple(
            Finding(
                kind=found.kind,
                sentence=diagnosis_text.sentence(self.record, found),
                evidence=diagnosis_text.evidence_dict(self.record, found),
                next_call=next_call(self.record, found),
                _diagnosis=self,
                _record=found,
            )
            for found in self.record.findings
        )

    @property
    def formula(self) -> str:
        """The formula with any transformation and curves that were found."""
        return self.record.corrected

    @property
    def outliers(self) -> Ints:
        """The outliers, as increasing 0-based positions in the table passed."""
        return np.flatnonzero(self._diagnosed.used)[self.record.outliers]

    @property
    def tail_rows(self) -> Ints:
        """The positions of the rows that are too far out for normal errors, but that a longer tail
        explains. The checks set them aside; the estimates do not.
        """
        return np.flatnonzero(self._diagnosed.used)[np.sort(self.record.tail_rows)]

    @cached_property
    def tree(self) -> ModelTree | None:
        """The corrected model's tree, without the outliers. It has one node if no subgroup was
        found, and is None if the formula lists no variables.
        """
        problem, account = self._diagnosed.problem, self._diagnosed.account
        if not problem.variables:
            return None
        formula = problem.formula(account, with_variables=True)
        request = replace(problem.request, formula=formula, model=problem.model(account))
        sample = replace(self.record.sample, notes=())
        tree, used = corrected_tree(self._diagnosed), self._diagnosed.used
        record, training = set_aside(tree, account.outliers, self._frame, used, sample)
        regrow = growers(request, robust=bool(self._diagnosed.checked.outliers.any()))
        return ModelTree(record, training, regrow)

    @cached_property
    def search(self) -> Search:
        """The forward search of the corrected model, with any subgroups' effects as an offset.

        It pools the subgroups' variances and has a level of its own, so in a close case its
        outliers can differ from the diagnosis's.
        """
        from fissure.api.searches.forward_search import forward_search

        problem, account = self._diagnosed.problem, self._diagnosed.account
        request = problem.request
        frame, offset = searchable(self._diagnosed, self._frame)
        return forward_search(
            problem.formula(account),
            frame,
            model=problem.model(account),
            types=request.types,
            offset=offset,
            seed=request.seed,
            n_threads=request.n_threads,
        )

    def plot(self) -> Figure:
        """Return a panel for each finding, and the residuals before and after the corrections."""
        from fissure.views.plots.diagnosis import plot_diagnosis

        return plot_diagnosis(self.record)

    def to_dict(self) -> dict[str, Any]:
        """Return the findings as strict JSON values, with `outliers` as sorted row labels."""
        return diagnosis_text.diagnosis_dict(self.record)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.diagnosis import diagnosis_page

        tree = self.tree
        divided = None if tree is None or len(tree.nodes) == 1 else (tree.record, tree._training)
        return diagnosis_page(self.record, divided, **options)

    def __str__(self) -> str:
        return diagnosis_text.diagnosis_text(self.record)
