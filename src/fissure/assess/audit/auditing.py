"""Ask whether a model is wrong overall, where it is wrong beyond that, and where another is better.

Both trees are FIRM trees of a number whose mean is zero everywhere if there is nothing to find: the
residual from the recalibrated prediction, and the difference between two losses.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from fissure.assess.audit import calibration
from fissure.assess.audit.calibration import mean_estimate, observed_and_expected
from fissure.assess.audit.rows import Call, Reader
from fissure.assess.audit.splits import confirmed, with_absorbed_split
from fissure.assess.audit.variables import Variables
from fissure.assess.performance import Family, Scored
from fissure.data.jobs import Job
from fissure.data.sample import Sample
from fissure.data.sources import Memory, Source
from fissure.data.types import Label
from fissure.inference.intervals import UNSELECTED, Estimate
from fissure.inference.selective import Selection
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.blas import one_blas_thread
from fissure.tree.moments import node_moments
from fissure.tree.records import FirmRecord, whole_if_possible
from fissure.tree.routing import rows_by_stop
from fissure.tree.selection import node_selections
from fissure.tree.variances import dependence_of

Kind: TypeAlias = Literal["overall", "segments", "comparison"]

_REPORTED = ("weights", "weight_type", "cluster", "min_effect", "max_depth", "max_leaves", "seed")
_SMALLEST_EFFECT = 1e-4  # the share of the residual variance that a finding must explain
# The share of the variance explained above which a steep slope is suspect. Below it, honest
# predictions that were shrunk toward the mean are the likelier cause.
_TOO_GOOD = {"logistic": 0.3, "poisson": 0.6, "linear": 0.6}


@dataclass(frozen=True, kw_only=True, eq=False)
class AuditRecord:
    """All that an audit found. The tables of leaves have one row if their tree has no split."""

    formula: str
    family: Family
    target: Label | None
    sample: Sample
    options: Mapping[str, Any]
    findings: Mapping[Kind, float]  # each one's p-value, adjusted for the whole audit
    overall: pd.DataFrame  # one row
    slope: Estimate
    calibration: pd.DataFrame
    tree: FirmRecord
    segments: pd.DataFrame
    comparison_tree: FirmRecord | None = None
    comparison: pd.DataFrame | None = None  # its first row is for all rows, as node 1
    warning: str | None = None


def audit_table(call: Call, frame: pd.DataFrame) -> AuditRecord:
    """Audit the predictions for a table in memory."""
    reader = Reader(call, frame, call.request.n_threads, is_whole=True)
    return _audited(reader, Memory(reader.pack(frame)))


def audit_job(call: Call, head: pd.DataFrame, n_threads: int) -> Job[AuditRecord]:
    """Return the job that does so for a table in parts, given its first rows."""
    reader = Reader(call, head, n_threads, is_whole=False)
    return Job(reader.columns, reader.pack, partial(_audited, reader))


@one_blas_thread()
def _audited(reader: Reader, parts: Source) -> AuditRecord:
    rows, request = reader.rows(parts), reader.call.request
    scored, variables, y = rows.scored, rows.variables, rows.scored.actual
    alpha, least = request.options.alpha_split, request.options.min_effect
    # The level's shares: the search for segments needs most, and a comparison has two tests.
    overall, segments, each = (0.3, 0.7, 0.0) if rows.compared is None else (0.2, 0.5, 0.15)
    least = _SMALLEST_EFFECT * scored.information if least is None else least
    fitted = calibration.recalibrated(scored)
    smallest = least * (scored.mean(np.square(y - fitted)) if scored.family == "linear" else 1.0)

    def grow(first: str | None = None) -> FirmRecord:
        residuals = _without_rounding(y - fitted, y) * calibration.pearson_scales(scored, fitted)
        force = {1: first} if first else None
        return variables.grow(
            residuals, alpha_split=alpha * segments, min_effect=least, force=force
        )

    tree = grow()
    scored = replace(scored, dependence=dependence_of(tree, rows.units, scored.cases))
    tree = with_absorbed_split(tree, variables, scored, fitted, smallest, grow)
    tree = confirmed(tree, variables, scored, fitted)
    overall_p, by_tenth = _by_tenth(scored, smallest)
    findings: dict[Kind, float] = {"overall": overall_p / overall}
    findings["segments"] = _root_p(tree) / segments
    slope, losses = calibration.calibration_slope(scored), scored.losses(scored.predicted)

    def segment(own: Ints, selection: Selection) -> dict[str, float]:
        part = scored.take(own)
        return observed_and_expected(part, selection) | {
            "recalibrated": part.mean(fitted[own]),
            "loss": np.average(losses[own], weights=part.case_weights),
        }

    whole = _table([segment(np.arange(len(y)), UNSELECTED)])
    leaves = _leaves(tree, variables, segment)
    # A segment stands out by as much as it is off both before and after recalibration.
    observed, before, after = leaves[["observed", "expected", "recalibrated"]].to_numpy().T
    gaps = (observed - before) * (observed - after) / scored.variances(after).clip(1e-12)
    second = comparison = None
    if rows.compared is not None:
        grow_second = partial(variables.grow, alpha_split=alpha * each, min_effect=least)
        second, comparison = _comparison(scored, rows.compared, variables, grow_second)
        findings["comparison"] = min(_root_p(second), comparison["p"][0]) / each
    options = {"model": scored.family, "alpha": alpha, "exposure": reader.call.exposure}
    return AuditRecord(
        formula=request.formula,
        family=scored.family,
        target=rows.target,
        sample=replace(rows.sample, notes=(*rows.sample.notes, *tree.sample.notes)),
        options=options | {name: tree.options[name] for name in _REPORTED},
        findings={kind: p for kind, p in findings.items() if p <= alpha},
        overall=whole,
        slope=slope,
        calibration=by_tenth,
        tree=tree,
        segments=_largest_first(leaves, gaps),
        comparison_tree=second,
        comparison=comparison,
        warning=_too_good(scored, fitted, slope, whole["p"][0]),
    )


def _by_tenth(scored: Scored, least: float) -> tuple[float, pd.DataFrame]:
    """Return the p-value of the overall test, and observed against expected in each tenth."""
    groups = calibration.tenths(scored)
    is_exact = not _without_rounding(scored.actual - scored.predicted, scored.actual).any()
    p = 1.0 if is_exact else calibration.overall_p(scored, groups, least)
    return p, _table([observed_and_expected(scored.take(own)) for own in groups])


def _comparison(
    scored: Scored, other: Floats, variables: Variables, grow: Callable[[Floats], FirmRecord]
) -> tuple[FirmRecord, pd.DataFrame]:
    """Return the tree of two models' difference in loss, and a table of all rows and its leaves."""
    losses, others = scored.losses(scored.predicted), scored.losses(other)
    differences = _without_rounding(others - losses, losses)

    def compared(own: Ints, selection: Selection) -> dict[str, float]:
        part = scored.take(own)
        # Without events the differences hardly vary. A score interval still allows for z² events.
        least = max(selection.half_widths(0.95)) ** 2 * _squared_step(part, other[own])
        found = mean_estimate(
            differences[own], part.case_weights, part.dependence, selection, least
        )
        return {
            "n": part.cases.sum(),
            "loss": np.average(losses[own], weights=part.case_weights),
            "compare_loss": np.average(others[own], weights=part.case_weights),
            **dict(zip(found._fields[1:], found[1:], strict=True)),
        }

    tree = grow(differences)
    whole = _table([{"node": 1, **compared(np.arange(len(losses)), UNSELECTED)}])
    if len(tree.nodes) == 1:
        return tree, whole
    leaves = _leaves(tree, variables, compared)
    leaves = _largest_first(leaves, leaves["estimate"] ** 2)
    return tree, pd.concat([whole, leaves], ignore_index=True)


def _squared_step(scored: Scored, other: Floats) -> float:
    """Return the mean square by which one more event would move the mean difference in loss."""
    if scored.family == "linear":
        return 0.0
    steps = scored.link - replace(scored, predicted=other).link
    steps *= scored.case_weights / scored.cases / scored.case_weights.sum()
    steps *= 2 if scored.family == "poisson" else 1  # a deviance is twice a log loss
    variances = scored.variances(scored.inside(scored.predicted))
    return scored.mean(variances, steps, steps) / scored.mean(variances)


def _without_rounding(differences: Floats, values: Floats) -> Floats:
    """Return zeros if the differences are only the rounding errors of some values."""
    return differences * (np.abs(differences).max() > 1e-7 * np.ptp(values))


def _root_p(tree: FirmRecord) -> float:
    return 1.0 if (split := tree.nodes[0].split) is None else math.exp(split.log_p_adjusted)


def _table(rows: list[dict[str, float]]) -> pd.DataFrame:
    return pd.DataFrame([row | {"n": whole_if_possible(row["n"])} for row in rows])


def _leaves(
    tree: FirmRecord, variables: Variables, describe: Callable[[Ints, Selection], dict[str, float]]
) -> pd.DataFrame:
    """Describe each leaf.

    A leaf's estimate moves almost in step with its mean in the tree, and takes over its selection.
    """
    found = []
    for at, own in rows_by_stop(variables.stops(tree)).items():
        variance = node_moments(tree, leaf := tree.node(at)).covariance
        (selection,) = node_selections(tree, leaf, 1 / np.sqrt(variance.clip(1e-300)))
        found.append({"node": at, **describe(own, selection)})
    return _table(found)


def _largest_first(table: pd.DataFrame, gaps: Floats | pd.Series) -> pd.DataFrame:
    return table.iloc[np.argsort(-table["n"] * gaps, kind="stable")].reset_index(drop=True)


def _too_good(scored: Scored, fitted: Floats, slope: Estimate, level_p: float) -> str | None:
    """Name the sign, if any, that the model has seen these rows.

    A regression or a tree is calibrated on them exactly. An ensemble has moved each prediction
    toward its row's outcome, so the outcomes follow the predictions more steeply than it claims.
    """
    y, x = scored.actual, scored.predicted - scored.mean(scored.predicted)
    residuals = y - scored.predicted - scored.mean(y - scored.predicted)
    excess = mean_estimate(x * residuals, scored.weights, scored.dependence)
    is_exact = abs(slope.estimate - 1) < 0.1 * slope.std_error or excess.p > 0.99
    total = scored.mean(np.square(y - scored.mean(y)))
    share = 1 - scored.mean(np.square(y - fitted)) / total if total > 0 else 0.0
    if share > (0.9999 if scored.family == "linear" else 0.99):
        sign = "they match the outcomes almost perfectly"
    elif level_p > 0.999 and is_exact:
        sign = "they are calibrated more exactly than chance allows"
    elif share > _TOO_GOOD[scored.family] and excess.lower > 0.02 * scored.mean(x, x):
        sign = "the outcomes follow them more closely than the model itself expects"
    else:
        return None
    return (
        f"The predictions look too good to be from unseen rows: {sign}. If the model was trained "
        "on these rows, audit held-out or cross-validated predictions instead."
    )
