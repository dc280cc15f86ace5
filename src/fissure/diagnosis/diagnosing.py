"""From a call of `diagnose` and its table to the record of what was found."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fissure.data.design import INTERCEPT
from fissure.diagnosis import constants, errors, rows
from fissure.diagnosis.candidate import SUBGROUP, Candidate
from fissure.diagnosis.dependence import allowing_for, check_dependence, check_hazards
from fissure.diagnosis.problem import problem_of
from fissure.diagnosis.records import DiagnosisRecord, FindingRecord, Move, Remedy
from fissure.diagnosis.scale import untransformed
from fissure.diagnosis.selection import attempt, select
from fissure.inference.sandwich import fit_variance
from fissure.mob.request import Request
from fissure.models.base import mapped_covariance, mapped_values
from fissure.runtime.blas import one_blas_thread


@one_blas_thread()
@np.errstate(all="ignore")
def diagnose_table(
    request: Request, frame: pd.DataFrame, types: Mapping[str, Any]
) -> tuple[DiagnosisRecord, Candidate]:
    """Diagnose a model. The request's alpha is the chance of any false finding."""
    problem = problem_of(request, frame)
    given, options = Candidate(problem), request.options
    before = given.panel()
    # Any hint of dependence is allowed for, since the tests of the mean would not survive it.
    chosen, tiny = select(
        allowing_for(problem, check_dependence(given, options.alpha, detrend=True))
    )
    chosen = replace(chosen, problem=problem)
    dependent = check_dependence(chosen, problem.level("dependence"))
    chosen = replace(chosen, problem=allowing_for(problem, dependent))
    table = frame.loc[problem.given.used, problem.rows.columns]
    raw = Candidate(replace(problem, rows=table, codes={}, cache={}), chosen.remedies)
    others = [*dependent, *rows.check_outliers(chosen, raw)]
    for check in (*_checks_of_errors(chosen), rows.check_influence):
        others += attempt(check, chosen) or []
    findings = _findings(chosen, raw, tiny, others)
    families = [
        r
        for found in findings
        for r in found.remedies
        if r in others and r.model and not found.is_tiny
    ]
    final = chosen.plus(*families)
    far = np.abs(rows.all_residuals(chosen)) > constants.CLIP
    record = DiagnosisRecord(
        formula=request.formula,
        given_model=given.model,
        model=final.unbound,
        corrected=chosen.formula,
        shifts=tuple(r.terms[0][0] for r in chosen.remedies if r.topic == "shift"),
        variables=problem.variables,
        findings=findings,
        estimates=estimates_of(final if attempt(lambda: final.fit) else chosen),
        sample=problem.given.sample,
        options={"alpha": options.alpha, "max_depth": options.max_depth, "seed": request.seed}
        | {"min_child_size": options.min_child_size, "offset": request.offset}
        | {"weights" if request.weights_are_counts else "precision_weights": request.weights}
        | {"weight_type": problem.request.weight_type, "cluster": request.cluster}
        | {"strata": request.model.strata_column},
        types=types,
        rows=table,
        used=problem.given.used,
        outliers=~rows.is_kept(chosen),
        off_scale=np.isnan(chosen.whole.y[:, 0]),
        influential=np.sort(
            [p for r in others if r.kind == "influence" for p in r.evidence["positions"]]
        ).astype(int),
        tail_rows=np.flatnonzero(far & rows.is_kept(chosen) & rows.has_long_tail(chosen)),
        lone_zeros=rows.lone_zeros(chosen),
        untransformed=untransformed(problem) if given.model.is_least_squares else None,
        before=before,
        after=chosen.panel(),
    )
    return record, chosen


def _checks_of_errors(chosen: Candidate) -> list[Callable[[Candidate], list[Remedy]]]:
    model, glm = chosen.model, chosen.model.glm
    if model.has_free_baseline:
        return [check_hazards]
    if chosen.added.has_dispersion:
        return [errors.check_spread] * (bool(chosen.fit.objective) and not model.class_labels)
    if glm is not None and glm.family == "binomial":
        return [errors.check_trials] * (chosen.data.y.shape[1] == 2)
    is_count = glm is not None or rows.searched_model(model).glm is not None
    return [partial(errors.check_counts, is_poisson=glm is not None)] * is_count


def _findings(
    chosen: Candidate, raw: Candidate, tiny: Sequence[Remedy], others: Sequence[Remedy]
) -> tuple[FindingRecord, ...]:
    """Gather the remedies of each kind, with their size. A tiny finding comes last."""
    found, made = [], [*chosen.remedies, *others]
    for kind in dict.fromkeys(remedy.kind for remedy in (*made, *tiny)):
        own = [r for r in chosen.remedies if r.kind == kind] or [
            r for r in others if r.kind == kind
        ]
        is_tiny, own = not own, own or [r for r in tiny if r.kind == kind]
        own.sort(key=lambda remedy: -remedy.gain)
        base, fall = chosen.without(*(r.slot for r in own)), sum(r.fall for r in own)
        moves: tuple[Move, ...] = ()
        if base is not chosen and attempt(lambda base=base: base.fit):
            fall = base.deviance - chosen.deviance
            moves = () if own[0].power or own[0].model else _moves(base, chosen, own)
        elif kind == "outliers":
            moves = attempt(_moves, raw, chosen, own) or ()
        share = chosen.share(fall)
        if kind in ("spread", "zeros", "hazards") and base is chosen:
            is_tiny = share < constants.TINY and kind != "zeros"
        if kind == "zeros":
            expected = own[0].evidence["expected"]
            is_tiny = own[0].evidence["observed"] < (1 + constants.TINY) * expected
        if kind == "dependence":
            is_tiny = own[0].evidence["inflation"] < 1 + constants.MODEST
        found.append(FindingRecord(remedies=tuple(own), share=share, is_tiny=is_tiny, moves=moves))
    return tuple(
        sorted(
            found, key=lambda finding: (finding.is_tiny, finding.kind == "influence", -finding.gain)
        )
    )


def _moves(before: Candidate, after: Candidate, remedies: Sequence[Remedy]) -> tuple[Move, ...]:
    """Return the slopes that move by a standard error and by 1%, the farthest first.

    A term that the remedy bends or crosses changes its meaning, and is left out.
    """
    design, touched = after.prepared.specification.design, set[str]()
    for remedy in remedies:
        touched |= {x for term in remedy.terms for x in term} | set(remedy.curve or ())
    touched |= set(map(after.form, touched))
    old, new = (estimates_of(each, sandwich=False).set_index("term") for each in (before, after))
    moves = {}
    for name, term in zip(design.names, design.term_of_column, strict=True):
        if name in old.index and name != INTERCEPT and not touched & set(design.terms[term]):
            move = Move(name, old.estimate[name], new.estimate[name])
            shift = abs(move.after - move.before)
            if shift > max(new.std_error[name], constants.TINY * abs(move.before)):
                moves[move] = shift / new.std_error[name]
    return tuple(sorted(moves, key=lambda move: -moves[move]))


def estimates_of(candidate: Candidate, *, sandwich: bool = True) -> pd.DataFrame:
    """Return a candidate's coefficients, with 95% intervals."""
    fit, matrix = candidate.fit, candidate.prepared.specification.coefficient_map()
    covariance, df = (
        np.full((len(fit.names),) * 2, np.nan),
        np.full(len(fit.names), fit.residual_df),
    )
    if fit.covariance is not None and not fit.separated:
        covariance = fit.covariance
        if sandwich:
            variance = fit_variance(candidate.model, candidate.data, fit, candidate.dependence)
            covariance, df = variance.covariance, variance.df
    values = mapped_values(matrix, fit.coefficients)
    std_errors = np.sqrt(mapped_covariance(matrix, covariance).diagonal())
    margins = special.stdtrit(df, 0.975) * std_errors
    terms = [name.replace(f"C({SUBGROUP})", "subgroup") for name in fit.names]
    columns = {"term": terms, "estimate": values, "std_error": std_errors}
    columns |= {"lower": values - margins, "upper": values + margins}
    return pd.DataFrame(columns | {"p": 2 * special.stdtr(df, -np.abs(values / std_errors))})
