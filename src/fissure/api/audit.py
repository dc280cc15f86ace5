"""Find where a model that was fitted elsewhere is wrong, from its predictions."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from fissure.api.inputs import Input
from fissure.api.result import Result
from fissure.assess.audit.auditing import AuditRecord, Kind, audit_job, audit_table
from fissure.assess.audit.rows import Call
from fissure.data.types import Label, Types
from fissure.errors import OptionError
from fissure.firm.options import FirmOptions
from fissure.firm.plan import Request
from fissure.firm.request import STREAMED_BYTES
from fissure.runtime.options import check_choice, check_column_names, check_number
from fissure.runtime.threads import thread_count
from fissure.views.text import audit as audit_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page


def audit(
    formula: str,
    data: Any,
    *,
    predicted: Any,
    compare: Any = None,
    model: Literal["logistic", "poisson", "linear"] | None = None,
    target: Label | None = None,
    exposure: str | None = None,
    weights: str | None = None,
    weight_type: Literal["frequency", "sampling"] | None = None,
    cluster: str | None = None,
    types: Types | None = None,
    alpha: float = 0.05,
    max_depth: int | None = 4,
    max_leaves: int | None = None,
    min_child_size: float | None = None,
    min_effect: float | None = None,
    stream: bool | None = None,
    read_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
) -> Audit:
    """Test a model's predictions overall, by segment, and against those of a second model.

    Args:
        formula: "response ~ variables that may define segments". The model need not use them.
        data: A table, a Dask DataFrame or a path, with rows that the model was not trained on.
        predicted: Probabilities or expected values, as a column's name or an array, or else a
            fitted scikit-learn, LightGBM or statsmodels model. One that was fitted without column
            names gets the formula's variables, in their order.
        compare: A second model, in any of those forms.
        model: The kind of response. By default two values are "logistic", whole numbers that
            start at 0 or 1 are "poisson", and other numbers are "linear".
        target: The class whose probability was predicted. By default, the one that plainly means
            yes, or else the second of two.
        exposure: For counts, a column such as years at risk. Predictions are then per unit of it,
            unless they plainly allow for it already.
        weights: A column of frequencies, or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        cluster: A column that labels groups of dependent rows. Tests and intervals allow for them.
        types: The type of any column that should not be inferred, by name.
        alpha: The most that the chance of any finding may be, if there is nothing to find.
        max_depth: The most conditions that define a segment.
        max_leaves: The most segments.
        min_child_size: The fewest cases in a segment. By default 20, or 2% if that is less.
        min_effect: The least share of the residual variance that a finding must explain. By
            default 0.0001, and less for rare events.
        stream: Whether to read a path in batches, and keep only the response, the predictions and
            a code for each variable. By default, files above 32 MB are. The result is the same.
        read_options: For a path, the options of `fissure.read`, such as {"delimiter": ";"}.
        seed: Decides the permutations that test a borderline split.
        n_threads: By default, every core. The result does not depend on it.
    """
    check_choice("model", model, (None, "logistic", "poisson", "linear"))
    check_choice("weight_type", weight_type, (None, "frequency", "sampling"))
    check_number("alpha", alpha, 1e-9, 0.25)
    check_number("seed", seed, whole=True)
    check_column_names(weights=weights, cluster=cluster, exposure=exposure)
    options = FirmOptions(
        alpha_split=alpha,
        max_depth=max_depth,
        max_leaves=max_leaves,
        min_child_size=min_child_size,
        min_effect=min_effect,
    )
    request = Request(
        formula=formula,
        options=options,
        types=types,
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        target=target,
        seed=int(seed),
        n_threads=thread_count(n_threads),
    )
    given = {"predicted": predicted} | ({} if compare is None else {"compare": compare})
    call, rows = Call(request, given, model, exposure), Input(data, stream, read_options, n_threads)
    has_array = not all(isinstance(v, str) or hasattr(v, "predict") for v in given.values())
    if has_array and stream:
        raise OptionError("A stream needs its predictions as a column or a model, not an array.")
    if not has_array and rows.is_in_parts(STREAMED_BYTES):
        record = rows.run(partial(audit_job, call))
    else:
        record = audit_table(call, rows.frame())
    if record.warning is not None:
        warnings.warn(record.warning, stacklevel=2)
    return Audit(record)


@dataclass(frozen=True, slots=True)
class AuditFinding:
    """One thing that an audit found.

    Attributes:
        kind: "overall", "segments" or "comparison".
        sentence: What was found.
        p_adjusted: Its p-value, which allows for the search and for the audit's other questions.
    """

    kind: Kind
    sentence: str
    p_adjusted: float

    def __str__(self) -> str:
        return self.sentence


class Audit(Result):
    """What `audit` found.

    Attributes:
        findings: It is empty when there is nothing to report.
        slope: The calibration slope, with `estimate`, `lower` and `upper`. Below 1, the
            predictions are too extreme.
        warning: Why the predictions look too good to be from unseen rows, or None.
    """

    def __init__(self, record: AuditRecord) -> None:
        self.record, self.slope, self.warning = record, record.slope, record.warning
        self.findings = tuple(
            AuditFinding(kind, audit_text.sentence(record, kind), p)
            for kind, p in record.findings.items()
        )

    def overall(self) -> pd.DataFrame:
        """Return one row for all the cases, with the figures of `segments`."""
        return audit_text.named(self.record, self.record.overall)

    def calibration(self) -> pd.DataFrame:
        """Return observed against expected in up to ten groups, by rising prediction."""
        return audit_text.named(self.record, self.record.calibration)

    def segments(self) -> pd.DataFrame:
        """Return a row for each segment, the most unusual first, or none if none was found.

        `observed` and `expected` are means, or rates per unit of exposure. The `estimate` is their
        `ratio` or, for a number, their `difference`; its 95% interval allows for the search.
        `recalibrated` is what the model would expect after an overall correction.
        """
        return audit_text.segments_table(self.record)

    def comparison(self) -> pd.DataFrame:
        """Return both models' losses in all rows, then in any segments where the gap differs.

        The `estimate` is `compare_loss` less `loss`: below zero, the second model is better.
        """
        if (table := audit_text.comparison_table(self.record)) is None:
            raise OptionError("This audit had no second model. Give one as compare.")
        return table

    def plot(self) -> Figure:
        """Return the calibration overall and by segment, and any comparison."""
        from fissure.views.plots.audit import plot_audit

        return plot_audit(self.record)

    def to_dict(self) -> dict[str, Any]:
        """Return the findings and every table as strict JSON values."""
        return audit_text.audit_dict(self.record)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.audit import audit_page

        return audit_page(self.record)

    def __str__(self) -> str:
        return audit_text.audit_text(self.record)
