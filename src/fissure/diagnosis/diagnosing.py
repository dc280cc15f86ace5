"""From a call of `diagnose` and its table to the record of what was found."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fissure.diagnosis import constants, errors, rows
from fissure.diagnosis.candidate import SUBGROUP, UNFITTED, Candidate
from fissure.diagnosis.dependence import check_dependence, check_hazards
from fissure.diagnosis.problem import problem_of
from fissure.diagnosis.records import DiagnosisRecord, FindingRecord, Remedy
from fissure.diagnosis.scale import untransformed
from fissure.diagnosis.selection import Selection
from fissure.inference.intervals import wald_estimate
from fissure.inference.sandwich import fit_variance
from fissure.mob.request import Request
from fissure.models.numerics.matrices import mapped_covariance, mapped_values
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
    chosen, tiny = Selection(check_dependence(given, options.alpha, detrend=True)[1]).run()
    chosen = replace(chosen, problem=problem)
    others, allowing = check_dependence(chosen, problem.level("dependence"))
    chosen = replace(chosen, problem=allowing)
    table = frame.loc[problem.given.used, problem.rows.columns]
    raw = Candidate(replace(problem, rows=table, codes={}, cache={}), chosen.remedies)
    others += rows.check_outliers(chosen, raw)
    with suppress(*UNFITTED):
        for remedy in _check_errors(chosen):
            if remedy.test.rejects(problem.level(remedy.kind)):
                others.append(replace(remedy, is_tiny=chosen.is_tiny(remedy)))
    with suppress(*UNFITTED):
        others += rows.check_influence(chosen)
    wider = [remedy for remedy in others if remedy.model and not remedy.is_tiny]
    final = chosen.plus(*wider) if wider else chosen
    far = np.abs(rows.all_residuals(chosen)) > constants.CLIP
    record = DiagnosisRecord(
        formula=request.formula,
        given_model=given.model,
        model=final.unbound,
        corrected=chosen.formula,
        shifts=tuple(term[0] for term in chosen.shifts),
        variables=problem.variables,
        findings=_findings(chosen, raw, [*others, *tiny]),
        estimates=_estimates(final if final.criterion < math.inf else chosen),
        sample=problem.given.sample,
        options={"alpha": options.alpha, "max_depth": options.max_depth, "seed": request.seed}
        | {"min_child_size": options.min_child_size, "offset": request.offset}
        | {"weights" if request.weights_are_counts else "precision_weights": request.weights}
        | {"weight_type": problem.request.weight_type, "cluster": request.cluster}
        | {"strata": request.model.strata_column},
        types=types,
        rows=table,
        outliers=~chosen.kept,
        off_scale=np.isnan(chosen.whole.y[:, 0]),
        influential=sorted(each.row for r in others for each in r.evidence.get("changes", ())),
        tail_rows=np.flatnonzero(far & chosen.kept & rows.has_long_tail(chosen)),
        lone_zeros=rows.lone_zeros(problem),
        untransformed=untransformed(problem) if given.model.is_least_squares else None,
        before=before,
        after=chosen.panel(),
    )
    return record, chosen


def _check_errors(chosen: Candidate) -> list[Remedy]:
    """Run the check that suits the model's errors."""
    model = chosen.model
    if model.has_free_baseline:
        return check_hazards(chosen)
    if chosen.added.has_dispersion:
        is_varied = chosen.fit.objective and not model.class_labels
        return errors.check_spread(chosen) if is_varied else []
    if model.glm and model.glm.family == "binomial":
        return errors.check_trials(chosen) if chosen.data.y.shape[1] == 2 else []
    return errors.check_counts(chosen) if rows.is_searched(chosen) else []


def _findings(chosen: Candidate, raw: Candidate, others: list[Remedy]) -> list[FindingRecord]:
    """Gather the remedies of each kind, with their size. A tiny finding comes last."""
    found = []
    for kind in dict.fromkeys(remedy.kind for remedy in (*chosen.remedies, *others)):
        made, rest = ([r for r in each if r.kind == kind] for each in (chosen.remedies, others))
        own = made or [remedy for remedy in rest if not remedy.is_tiny] or rest
        own.sort(key=lambda remedy: -chosen.gain(remedy.test))
        fall = sum(remedy.test.fall for remedy in own)
        gain, moves = sum(chosen.gain(remedy.test) for remedy in own), {}
        base = raw if kind == "outliers" else chosen.without(*(remedy.slot for remedy in made))
        if base is not chosen and base.criterion < math.inf:
            gain = base.criterion - chosen.criterion
            fall = base.deviance * chosen.data.size / base.data.size - chosen.deviance
            moves = {} if own[0].power or own[0].model else _moves(base, chosen, own)
        found += [FindingRecord(kind, own, gain, chosen.share(fall, base), own[0].is_tiny, moves)]
    return sorted(found, key=lambda each: (each.is_tiny, each.kind == "influence", -each.gain))


def _moves(before: Candidate, after: Candidate, own: list[Remedy]) -> dict[str, Any]:
    """Return the slopes that move by a standard error and by 1%, the farthest first.

    A term that the remedy bends or crosses changes its meaning, and is left out.
    """
    touched = {x for r in own for term in (*r.terms, r.curve or ()) for x in term}
    touched |= set(map(after.form, touched))
    old, new = (_estimates(each, sandwich=False).set_index("term") for each in (before, after))
    shifts = (new.estimate - old.estimate).abs()
    moved = {
        name: shifts[name] / new.std_error[name]
        for name, term in after.column_terms.items()
        if name in old.index and term and not touched & set(term)
        if shifts[name] > max(new.std_error[name], constants.TINY * abs(old.estimate[name]))
    }
    return {x: (old.estimate[x], new.estimate[x]) for x in sorted(moved, key=lambda x: -moved[x])}


def _estimates(candidate: Candidate, *, sandwich: bool = True) -> pd.DataFrame:
    """Return a candidate's coefficients, with 95% intervals."""
    fit, matrix = candidate.fit, candidate.prepared.specification.coefficient_map()
    std_errors, df = np.full(len(fit.names), np.nan), np.full(len(fit.names), fit.residual_df)
    if (covariance := fit.covariance) is not None and not fit.separated:
        if sandwich:
            variance = fit_variance(candidate.model, candidate.data, fit, candidate.dependence)
            covariance, df = variance.covariance, variance.df
        std_errors = np.sqrt(mapped_covariance(matrix, covariance).diagonal())
    terms = [name.replace(f"C({SUBGROUP})", "subgroup") for name in fit.names]
    table = zip(terms, mapped_values(matrix, fit.coefficients), std_errors, df, strict=True)
    return pd.DataFrame([wald_estimate(*row, level=0.95) for row in table])
