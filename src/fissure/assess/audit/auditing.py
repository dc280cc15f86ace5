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
from fissure.assess.audit.calibration import Scored, mean_estimate, observed_and_expected
from fissure.assess.audit.inputs import Family, includes_exposure, read_predictions, read_response
from fissure.assess.audit.splits import confirmed, with_absorbed_split
from fissure.assess.outcomes import dependence_in
from fissure.data.encoding import as_numbers
from fissure.data.expression import quote
from fissure.data.formula import parse_formula
from fissure.data.sample import Sample, missing_rows, require_rows, without_identifiers
from fissure.data.table import declared_types, require_columns
from fissure.data.types import Label, Numeric
from fissure.errors import DataError, FormulaError, OptionError
from fissure.firm.packing import response_values, select_rows
from fissure.firm.request import Request, grow_tree
from fissure.inference.dependence import Dependence
from fissure.inference.selective import Selection
from fissure.inference.weights import WeightSummary, weight_type_of
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.blas import one_blas_thread
from fissure.tree.estimates import Estimate
from fissure.tree.moments import node_moments
from fissure.tree.records import FirmRecord, whole_if_possible
from fissure.tree.routing import apply_tree, rows_by_stop
from fissure.tree.selection import node_selections

Kind: TypeAlias = Literal["overall", "segments", "comparison"]

_FEWEST_ROWS = 10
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


@one_blas_thread()
def audit_table(
    request: Request,
    frame: pd.DataFrame,
    given: Mapping[str, Any],
    family: Family | None,
    exposure: str | None,
) -> AuditRecord:
    """Audit `given["predicted"]`, beside any `given["compare"]`, at the request's split level."""
    request, rows, variables, scored, other, sample = _read(request, frame, given, family, exposure)
    alpha, y = request.options.alpha_split, scored.actual
    # The level's shares: the search for segments needs most, and a comparison has two tests.
    overall, segments, each = (0.3, 0.7, 0.0) if other is None else (0.2, 0.5, 0.15)
    least = request.options.min_effect
    least = _SMALLEST_EFFECT * scored.information if least is None else least

    def grow(values: Floats, share: float, first: str | None = None) -> FirmRecord:
        name = "residual" + "_" * max(map(len, rows.columns))
        options = replace(request.options, alpha_split=alpha * share, min_effect=least)
        options = replace(options, force={1: first} if first else None)
        formula = f"{name} ~ {' + '.join(map(quote, variables))}"
        types = {**(request.types or {}), name: Numeric()}
        call = replace(
            request, formula=formula, options=options, types=types, target=None, is_strict=False
        )
        return grow_tree(call, rows.assign(**{name: values}))[0]

    fitted = calibration.recalibrated(scored)
    residuals = _without_rounding(y - fitted, y) * calibration.pearson_scales(scored, fitted)
    tree = grow(residuals, segments)
    dependence = dependence_in(tree, rows, scored.cases)
    scored, losses = replace(scored, dependence=dependence), scored.losses(scored.predicted)
    smallest = least * (scored.mean(np.square(y - fitted)) if scored.family == "linear" else 1.0)
    regrow = partial(grow, residuals, segments)
    tree = with_absorbed_split(tree, rows, scored, fitted, smallest, regrow)
    tree = confirmed(tree, rows, scored, fitted)

    def mean_loss(values: Floats, own: Ints) -> float:
        return float(np.average(values[own], weights=scored.case_weights[own]))

    def segment(own: Ints, selection: Selection) -> dict[str, float]:
        after = np.average(fitted[own], weights=scored.weights[own])
        found = observed_and_expected(scored, own, selection)
        return found | {"recalibrated": after, "loss": mean_loss(losses, own)}

    groups, findings = calibration.tenths(scored), dict[Kind, float]()
    if _without_rounding(y - scored.predicted, y).any():
        findings["overall"] = calibration.overall_p(scored, groups, smallest) / overall
    findings["segments"] = _root_p(tree) / segments
    everything, slope = np.arange(len(y)), calibration.calibration_slope(scored)
    whole = _table([segment(everything, Selection())])
    leaves = _leaves(tree, rows, segment)
    # A segment stands out by as much as it is off both before and after recalibration.
    observed, before, after = leaves[["observed", "expected", "recalibrated"]].to_numpy().T
    gaps = (observed - before) * (observed - after) / scored.variances(after).clip(1e-12)
    record = AuditRecord(
        formula=request.formula,
        family=scored.family,
        target=request.target,
        sample=replace(sample, notes=(*sample.notes, *tree.sample.notes)),
        options={
            "model": scored.family,
            "alpha": alpha,
            "exposure": exposure,
            **{name: tree.options[name] for name in _REPORTED},
        },
        findings={},
        overall=whole,
        slope=slope,
        calibration=_table([observed_and_expected(scored, own) for own in groups]),
        tree=tree,
        segments=_largest_first(leaves, gaps),
        warning=_too_good(scored, fitted, slope, whole["p"][0]),
    )
    if other is not None:
        others = scored.losses(other)
        differences = _without_rounding(others - losses, losses)

        def compared(own: Ints, selection: Selection) -> dict[str, float]:
            weights, units = scored.case_weights[own], dependence.take(own)
            _, *found = mean_estimate(differences[own], weights, units, selection)
            both = {"loss": mean_loss(losses, own), "compare_loss": mean_loss(others, own)}
            estimate = dict(zip(Estimate._fields[1:], found, strict=True))
            return {"n": scored.cases[own].sum(), **both, **estimate}

        second, table = grow(differences, each), _table([compared(everything, Selection())])
        table.insert(0, "node", 1)
        findings["comparison"] = min(_root_p(second), table["p"][0]) / each
        if len(second.nodes) > 1:
            leaves = _leaves(second, rows, compared)
            leaves = _largest_first(leaves, leaves["estimate"] ** 2)
            table = pd.concat([table, leaves], ignore_index=True)
        record = replace(record, comparison_tree=second, comparison=table)
    return replace(record, findings={kind: p for kind, p in findings.items() if p <= alpha})


_REPORTED = ("weights", "weight_type", "cluster", "min_effect", "max_depth", "max_leaves", "seed")


def _read(
    request: Request,
    frame: pd.DataFrame,
    given: Mapping[str, Any],
    family: Family | None,
    exposure: str | None,
) -> tuple[Request, pd.DataFrame, list[str], Scored, Floats | None, Sample]:
    """Return the resolved call, the usable rows, their variables, numbers and second prediction."""
    design = list(filter(None, (request.weights, request.cluster, exposure)))
    named = [value for value in given.values() if isinstance(value, str)]
    require_columns(frame.columns, [*design, *named])
    formula = parse_formula(request.formula, frame.columns, [*design, *named])
    types, listed = declared_types(frame, request.types), formula.predictors()
    variables, notes = without_identifiers(frame, listed, types, trust_named=bool(request.weights))
    left = formula.response
    if left.form != "single" or not variables or set(variables) & set(left.columns):
        raise FormulaError(
            f"An audit needs one response left of the ~, and other columns to look for segments "
            f"in, as in 'y ~ age + region'. Change {request.formula!r}."
        )
    if exposure is not None and family not in (None, "poisson"):
        raise OptionError(f"An exposure is for counts. Leave it out, or model={family!r}.")
    keep, sample, _ = select_rows(frame, left, request.weights, types)
    require_rows(sample)
    column = response_values(left, frame, keep)
    response = read_response(column, "poisson" if exposure else family, request.target)
    numbers = {
        name: read_predictions(name, value, frame, listed.names, response.target)
        for name, value in given.items()
    }
    for name, model in given.items():
        fitted = getattr(model, "model", None)  # statsmodels predicts new rows without these
        if not exposure and any(
            getattr(fitted, a, None) is not None for a in ("exposure", "offset")
        ):
            raise OptionError(
                f"The model {name} has an exposure or an offset. Name the column of exposures as "
                "exposure, or pass the model's predictions as an array."
            )
    is_negative = any((values < 0).any() for values in numbers.values())
    if is_negative and response.family == "poisson" and not (family or exposure):
        response = replace(response, family="linear")
    reasons = {f"no {name} value": np.isnan(values) for name, values in numbers.items()}
    reasons |= missing_rows(frame, filter(None, (request.cluster, exposure)), types)
    sizes = np.ones(len(frame)) if exposure is None else as_numbers(frame[exposure])
    wrong = (sizes < 0) | np.isinf(sizes) | ((sizes == 0) & (response.values > 0))
    _refuse(f"The exposure {exposure!r}", sizes, keep & wrong, "above 0 and finite", frame)
    reasons["zero exposure"] = sizes == 0
    keep, sample, weights = select_rows(frame, left, request.weights, types, reasons)
    require_rows(sample)
    low, high, need = {
        "logistic": (0, 1, "a probability, from 0 to 1"),
        "poisson": (0, 1e100, "an expected count or rate, of 0 or more"),
        "linear": (-1e100, 1e100, "finite"),
    }[response.family]
    for name, values in numbers.items():
        _refuse(name, values, keep & ((values < low) | (values > high)), need, frame)
        if exposure and includes_exposure(response.values[keep], values[keep], sizes[keep]):
            numbers[name] = values / np.where(keep, sizes, 1.0)
            notes.append(f"{name} was read as expected counts: it already allows for {exposure!r}.")
        if n_sure := np.count_nonzero(is_sure := keep & ((values == low) | (values == high))):
            n_wrong = np.count_nonzero(is_sure & (values != response.values))
            notes.append(
                f"{name} is exactly 0{' or 1' * (high == 1)} in {n_sure:,} rows, and wrong in "
                f"{n_wrong:,} of them. The slope omits those, and the loss is kept finite."
            )
    counts = None
    if weights is not None and request.weights is not None:
        kind = weight_type_of(WeightSummary.of(weights), request.weight_type, request.weights)
        counts = weights if kind == "frequency" else None
    if (n_cases := sample.n_used if counts is None else counts.sum()) < _FEWEST_ROWS:
        raise DataError(f"An audit needs {_FEWEST_ROWS} cases, and has {n_cases:g}. Give it more.")
    scored = Scored(
        family=response.family,
        actual=response.values[keep] / sizes[keep],
        predicted=numbers["predicted"][keep],
        case_weights=np.ones(sample.n_used) if weights is None else weights,
        exposure=sizes[keep],
        dependence=Dependence(frequencies=counts),
    )
    rows = frame[list(dict.fromkeys([*variables, *design]))]
    types = {name: kind for name, kind in types.items() if name in rows}
    return (
        replace(request, types=types, target=response.target, may_clip=False),
        rows if keep.all() else rows[keep],
        variables,
        scored,
        numbers["compare"][keep] if "compare" in numbers else None,
        replace(sample, notes=tuple(notes)),
    )


def _refuse(name: str, values: Floats, wrong: Bools, need: str, frame: pd.DataFrame) -> None:
    for row in np.flatnonzero(wrong)[:1]:
        raise DataError(
            f"{name} must be {need}, but is {values[row]:g} in row {frame.index[row]}. Correct it, "
            "or set model to 'logistic', 'poisson' or 'linear' if the response was misread."
        )


def _without_rounding(differences: Floats, values: Floats) -> Floats:
    """Return zeros if the differences are only the rounding errors of some values."""
    return differences * (np.abs(differences).max() > 1e-7 * np.ptp(values))


def _root_p(tree: FirmRecord) -> float:
    return 1.0 if (split := tree.nodes[0].split) is None else math.exp(split.log_p_adjusted)


def _table(rows: list[dict[str, float]]) -> pd.DataFrame:
    return pd.DataFrame([row | {"n": whole_if_possible(row["n"])} for row in rows])


def _leaves(
    tree: FirmRecord, rows: pd.DataFrame, describe: Callable[[Ints, Selection], dict[str, float]]
) -> pd.DataFrame:
    """Describe each leaf.

    A leaf's estimate moves almost in step with its mean in the tree, and takes over its selection.
    """
    found = []
    for at, own in rows_by_stop(apply_tree(tree, rows)).items():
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
    elif share > _TOO_GOOD[scored.family] and excess.lower > 0.02 * scored.mean(x * x):
        sign = "the outcomes follow them more closely than the model itself expects"
    else:
        return None
    return (
        f"The predictions look too good to be from unseen rows: {sign}. If the model was trained "
        "on these rows, audit held-out or cross-validated predictions instead."
    )
