"""From a call of `diagnose` and its table to the record of what was found."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fissure.data.expression import display_name
from fissure.data.formula import parse_formula
from fissure.data.sample import Sample
from fissure.data.types import Types
from fissure.diagnosis.account import Account, Levels, Problem, Spread
from fissure.diagnosis.curves import decide_curves
from fissure.diagnosis.evidence import against_fitted, findings_of
from fissure.diagnosis.fitting import Fitted, fit_account
from fissure.diagnosis.records import DiagnosisRecord
from fissure.diagnosis.residuals import family_name, link_name, require_regression
from fissure.diagnosis.scale import decide_scale, untested_reason
from fissure.diagnosis.settling import CURVES, SCALE, SUBGROUPS
from fissure.diagnosis.spread import decide_spread
from fissure.diagnosis.subgroups import decide_subgroups, grown, refitted
from fissure.diagnosis.tails import is_merely_skewed, settle_with_tails
from fissure.errors import DataError, FormulaError
from fissure.mob.request import Request, partitioning_names
from fissure.models.inputs import offset_columns, prepare
from fissure.runtime.arrays import Bools
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelTreeRecord

# Shares of alpha. The tenth that is left covers the tests' approximations.
_SCALE, _CURVES, _SUBGROUPS, _OUTLIERS = 0.2, 0.2, 0.3, 0.2
_CASES_PER_COEFFICIENT, _SMALLEST_SUBGROUP = 5, 12
_OVERDISPERSED = 1.5
_SUBGROUP_EFFECTS = "(subgroup effects)"
_SKEWED = "The errors are skewed, but the model fits better as it is than on any other scale."


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosed:
    """A diagnosis, with what is needed to fit the corrected model again."""

    record: DiagnosisRecord
    problem: Problem
    account: Account
    checked: Account  # the same with the tail rows set aside, as the tests had it
    used: Bools  # which rows of the table the problem holds


@one_blas_thread()
def diagnose_table(request: Request, frame: pd.DataFrame, types: Types) -> Diagnosed:
    """Diagnose a model. The request's alpha is the chance of any false finding."""
    problem, used, sample = _problem(request, frame)
    others = [(CURVES, decide_curves), (SUBGROUPS, decide_subgroups)]
    checked, account = settle_with_tails(problem, [(SCALE, decide_scale), *others])
    if is_skewed := is_merely_skewed(problem, checked, account):
        checked, account = settle_with_tails(problem, [(SCALE, decide_spread), *others])
    model, fitted = problem.model(account), fit_account(problem, account)
    notes = (*sample.notes, *_notes(problem, account, fitted), *[_SKEWED] * is_skewed)
    options = {"alpha": request.options.alpha, "max_depth": request.options.max_depth}
    record = DiagnosisRecord(
        formula=request.formula,
        title=problem.specification.model.title,
        family=f"quasi{family_name(model)}" if _is_overdispersed(fitted) else family_name(model),
        link=link_name(model),
        corrected=problem.formula(account),
        variables=problem.variables,
        findings=findings_of(problem, checked, account),
        sample=replace(sample, notes=notes),
        options=options | {"offset": request.offset, "seed": request.seed},
        types=types,
        rows=problem.rows,
        leaves=account.leaves,
        outliers=account.outliers,
        tail_rows=fitted.farthest_first(checked.outliers & ~account.outliers),
        before=against_fitted(problem, problem.as_given()),
        after=against_fitted(problem, account),
    )
    return Diagnosed(record=record, problem=problem, account=account, checked=checked, used=used)


def corrected_tree(diagnosed: Diagnosed) -> ModelTreeRecord:
    """Return the tree that the checks grew, with estimates from all the rows but the outliers."""
    problem, account = diagnosed.problem, diagnosed.account
    tree = account.tree or grown(problem, diagnosed.checked)
    if account.tree is None and len(diagnosed.record.tail_rows):
        return refitted(problem, account, tree)
    return tree


def searchable(diagnosed: Diagnosed, frame: pd.DataFrame) -> tuple[pd.DataFrame, str | None]:
    """Return the table and the offset with which one search sees the corrected model."""
    problem, account, used = diagnosed.problem, diagnosed.account, diagnosed.used
    data, offset = problem.model_data(account), problem.specification.offset
    off_scale = np.zeros(len(frame), dtype=bool)
    off_scale[used] = ~problem.kept(account.with_all_rows())
    if off_scale.any():
        columns = problem.specification.response.columns
        frame = frame.assign(**{name: frame[name].mask(off_scale) for name in columns})
    if account.tree is None:
        return frame, offset
    divided, shared = (fit_account(problem, a).residuals for a in (account, account.undivided()))
    effects = np.zeros(len(frame))
    effects[used] = divided.linear - shared.linear + data.offset
    return frame.assign(**{_SUBGROUP_EFFECTS: effects}), _SUBGROUP_EFFECTS


def _problem(request: Request, frame: pd.DataFrame) -> tuple[Problem, Bools, Sample]:
    require_regression(request.model, "diagnose")
    offsets = offset_columns(request.offset, frame.columns)
    formula = parse_formula(request.formula, frame.columns, offsets, max_parts=2)
    if formula.response.form == "none":
        raise FormulaError(f"The formula {formula.text!r} has no response. Put one left of the ~.")
    variables, notes = list[str](), list[str]()
    if len(formula.parts) == 2:
        variables, notes = partitioning_names(request, formula, frame)
    terms = formula.terms(0)
    prepared = prepare(
        request.model,
        formula.response,
        terms,
        frame,
        request.types,
        offset=request.offset,
        centre=True,
    )
    spec, data, alpha = prepared.specification, prepared.data, request.options.alpha
    if spec.model.is_least_squares and len(values := np.unique(data.y)) <= 2:
        raise DataError(
            f"The response {display_name(formula.response.expressions[0])!r} has only "
            + (
                "two values. Set model to 'logistic'."
                if len(values) == 2
                else "one value. Use another."
            )
        )
    columns = [*formula.response.columns, *spec.design.columns, *offsets, *variables]
    least = request.options.min_child_size or max(
        _CASES_PER_COEFFICIENT * data.X.shape[1], _SMALLEST_SUBGROUP
    )
    options = replace(request.options, alpha=_SUBGROUPS * alpha, min_child_size=least)
    problem = Problem(
        rows=frame.loc[prepared.used, list(dict.fromkeys(columns))],
        specification=spec,
        data=data,
        variables=tuple(variables),
        request=replace(request, options=options),
        levels=Levels(_SCALE * alpha, _CURVES * alpha, _OUTLIERS * alpha),
    )
    return problem, prepared.used, replace(prepared.sample, notes=(*prepared.sample.notes, *notes))


def _is_overdispersed(fitted: Fitted) -> bool:
    return fitted.residuals.least_dispersion == 1 and fitted.dispersion > _OVERDISPERSED


def _notes(problem: Problem, account: Account, fitted: Fitted) -> list[str]:
    notes = []
    if not problem.variables:
        notes.append("Subgroups were not looked for: list candidate variables after a |.")
    if reason := untested_reason(problem):
        notes.append(f"No transformation was tried, because {reason}.")
    if isinstance(account.scale, Spread):
        notes.append(
            f"The residuals spread {'more' if account.scale.slope > 0 else 'less'} with "
            f"{account.scale.covariate}. The checks allow for that, but the model's own standard "
            "errors do not."
        )
    if _is_overdispersed(fitted):
        notes.append(
            f"The response varies {fitted.dispersion:.1f} times as much as its family allows. The "
            "checks allow for that, but the model's own standard errors do not."
        )
    return notes
