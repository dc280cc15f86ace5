"""Say what is wrong with a regression, how much it matters, and what to do about it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fissure.api.result import Result
from fissure.api.trees.model_result import ModelTree
from fissure.assess.growers import TreeCall
from fissure.assess.robust import set_aside
from fissure.data.table import as_frame, declared_types
from fissure.data.types import Types
from fissure.diagnosis.candidate import Candidate
from fissure.diagnosis.diagnosing import diagnose_table
from fissure.diagnosis.records import DiagnosisRecord, FindingRecord, Kind
from fissure.diagnosis.selection import Selection
from fissure.diagnosis.terms import tree_request
from fissure.errors import OptionError
from fissure.inference.weights import WeightType
from fissure.mob.grower import grow_tree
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

_SUBGROUP_EFFECTS = "(subgroup effects)"


def diagnose(
    formula: Any,
    data: Any = None,
    *,
    model: Any = "linear",
    alpha: float = 0.05,
    types: Types | None = None,
    weights: str | None = None,
    weight_type: WeightType | None = None,
    precision_weights: str | None = None,
    offset: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    max_depth: int = 4,
    min_child_size: int | None = None,
    rules: str = "calibrated",
    seed: int = 0,
    n_threads: int | None = None,
) -> Diagnosis:
    """Check a regression's scale, curves, interactions, subgroups, single rows and errors.

    Each is judged with the others allowed for, so a symptom that another finding explains is not
    reported.

    Args:
        formula: "response ~ regressors | variables that may define subgroups, label clusters or
            give the time". Or a fitted statsmodels result, which brings its own rows and options.
        data: A table, or a file's path.
        model: "linear", "logistic", "poisson", "negative_binomial", "gamma", "cox", "weibull", or
            any other regression with one linear predictor, such as a `models.GLM`.
        alpha: The most that the chance of any finding but influence may be, if the model is right.
        types: The type of any column that should not be inferred, by name.
        weights: A column of frequencies or of sampling weights.
        weight_type: "frequency" or "sampling". By default, a fraction means sampling weights.
        precision_weights: A column of inverse variances.
        offset: A column or expression, such as "log(exposure)", added to the linear predictor.
        strata: For Cox regression, a column whose levels each have their own baseline hazard.
        cluster: A column that labels groups of dependent rows.
        max_depth: The most conditions that define a subgroup.
        min_child_size: The fewest rows in a subgroup. By default five a coefficient.
        rules: Only "calibrated", since no other program has this procedure.
        seed: Decides the robust starts and the resampling.
        n_threads: By default, every core. The result does not depend on it.
    """
    check_choice("rules", rules, ("calibrated",))
    check_number("alpha", alpha, 1e-9, 0.5)
    check_number("seed", seed, whole=True)
    if not isinstance(formula, str):
        from fissure.api.fitted import call_of

        text, rows, own = call_of(formula)
        if data is not None or any([weights, precision_weights, offset, strata, model != "linear"]):
            raise OptionError("A fitted result brings its own rows and model. Leave those out.")
        own = {"cluster": cluster, "weight_type": weight_type} | own
        own |= {"max_depth": max_depth, "min_child_size": min_child_size}
        return diagnose(text, rows, alpha=alpha, types=types, seed=seed, n_threads=n_threads, **own)
    if data is None:
        raise OptionError(f"The formula needs a table: diagnose({formula!r}, data).")
    if weights is not None and precision_weights is not None:
        raise OptionError("Give weights or precision_weights, and not both.")
    frame = as_frame(data)
    request = Request(
        formula=formula,
        model=resolve_model(model).stratified(strata) if strata else resolve_model(model),
        rules=rules,
        options=ModelTreeOptions(alpha=alpha, max_depth=max_depth, min_child_size=min_child_size),
        types=declared_types(frame, types),
        weights=weights if precision_weights is None else precision_weights,
        weights_are_counts=precision_weights is None,
        weight_type=weight_type,
        offset=offset,
        cluster=cluster,
        seed=int(seed),
        n_threads=thread_count(n_threads),
    )
    return Diagnosis(*diagnose_table(request, frame, dict(types or {})), frame)


@dataclass(frozen=True, kw_only=True, repr=False)
class Finding:
    """One thing that is wrong with a model.

    Attributes:
        kind: "transformation" (also for a wrong link), "nonlinearity", "interaction", "subgroups",
            "outliers", "influence", "spread", "zeros", "dependence" or "hazards".
        sentence: What was found, and what to do about it.
        effect: Its size: how much the fit improves, and which coefficients move.
        is_tiny: Whether it is certain, but too small to matter. Its remedy is then not made.
        evidence: The p-value and the figures behind the sentences, as plain values.
        next_call: The Python call that takes it further, with the table named `data`.
    """

    kind: Kind
    sentence: str
    effect: str
    is_tiny: bool
    evidence: dict[str, Any]
    next_call: str
    _diagnosis: DiagnosisRecord = field(compare=False)
    _record: FindingRecord = field(compare=False)

    def plot(self) -> Figure:
        """Return the picture that shows this finding."""
        from fissure.views.plots.diagnosis import plot_finding

        return plot_finding(self._diagnosis, self._record, self.sentence)

    def __str__(self) -> str:
        return self.sentence

    def __repr__(self) -> str:
        return f"Finding({self.kind!r}, {self.sentence!r})"


class Diagnosis(Result):
    """What `diagnose` found. Rows are increasing 0-based positions in the table passed."""

    def __init__(self, record: DiagnosisRecord, chosen: Candidate, frame: pd.DataFrame) -> None:
        self.record, self._chosen, self._frame = record, chosen, frame
        self._positions = np.flatnonzero(chosen.problem.given.used)
        # The command line puts its own in their place.
        self._next_step: diagnosis_text.NextStep = next_call
        self._preamble = "import fissure as fs\n\n# data is the table that was diagnosed\n"

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The findings, the most important first. It is empty when one model fits."""
        return tuple(
            Finding(
                kind=found.kind,
                sentence=diagnosis_text.sentence(self.record, found),
                effect=diagnosis_text.effect(self.record, found),
                is_tiny=found.is_tiny,
                evidence=diagnosis_text.evidence_dict(self.record, found),
                next_call=next_call(self.record, found),
                _diagnosis=self.record,
                _record=found,
            )
            for found in self.record.findings
        )

    @property
    def formula(self) -> str:
        """The formula with any transformation, curves and interactions that were found."""
        return self.record.corrected

    @property
    def corrected(self) -> pd.DataFrame:
        """The coefficients of the model with every remedy, without the outliers.

        The standard errors are sandwiches, which allow for any clusters or time that were found.
        """
        return self.record.estimates.copy()

    @property
    def outliers(self) -> Ints:
        """The rows that fit none of the remedies."""
        return self._positions[self.record.outliers]

    @property
    def influential(self) -> Ints:
        """The other rows that each move a slope by a standard error."""
        return self._positions[self.record.influential]

    @property
    def tail_rows(self) -> Ints:
        """If the errors have a long tail, the other rows beyond three standard deviations."""
        return self._positions[self.record.tail_rows]

    @cached_property
    def tree(self) -> ModelTree | None:
        """The model tree of `formula`, without the outliers. It has one node if no subgroup was
        found, and is None if the formula lists no variables.
        """
        record = self.record
        if not record.variables:
            return None
        level = Selection(self._chosen.problem).level("tree")
        request = tree_request(self._chosen, level, record.variables)
        if all(finding.kind != "subgroups" or finding.is_tiny for finding in record.findings):
            request = replace(request, options=replace(request.options, max_depth=0))
        tree = grow_tree(request, record.rows[~record.outliers])[0]
        used, sample = self._chosen.problem.given.used, replace(record.sample, notes=())
        found = set_aside(tree, record.outliers, self._frame, used, sample)
        return ModelTree(*found, TreeCall(request, robust=bool(record.outliers.any())))

    @cached_property
    def search(self) -> Search:
        """The forward search of `formula`, with any subgroups' effects as an offset."""
        from fissure.api.searches.forward_search import forward_search

        chosen, frame, request = self._chosen, self._frame, self._chosen.problem.request
        off_scale, offset = np.zeros(len(frame), bool), request.offset
        off_scale[self._positions] = self.record.off_scale
        if off_scale.any():
            columns = chosen.problem.given.specification.response.columns
            frame = frame.assign(**{name: frame[name].mask(off_scale) for name in columns})
        shared = chosen.without(*(r.slot for r in chosen.remedies if r.kind == "subgroups"))
        if shared is not chosen:
            effects = np.zeros(len(frame))
            effects[self._positions] = (
                chosen.fitted.values - shared.fitted.values + chosen.whole.offset
            )
            frame, offset = frame.assign(**{_SUBGROUP_EFFECTS: effects}), _SUBGROUP_EFFECTS
        return forward_search(
            self.formula,
            frame,
            model=chosen.unbound,
            types=request.types,
            offset=offset,
            precision_weights=self.record.options.get("precision_weights"),
            seed=request.seed,
            n_threads=request.n_threads,
        )

    def plot(self) -> Figure:
        """Return a panel for each finding, and the residuals before and after the corrections."""
        from fissure.views.plots.diagnosis import plot_diagnosis

        return plot_diagnosis(self.record)

    def to_dict(self) -> dict[str, Any]:
        """Return the findings as strict JSON values, with `outliers` as sorted row labels."""
        return diagnosis_text.diagnosis_dict(self.record, self._next_step)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.diagnosis import diagnosis_page

        return diagnosis_page(self.record, self._next_step, self._preamble, **options)

    def __str__(self) -> str:
        return diagnosis_text.diagnosis_text(self.record, self._next_step)
