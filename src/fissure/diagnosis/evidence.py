"""Gather the evidence for each part of a settled account, by taking that part away again."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fissure.assess.changes import changes_table
from fissure.data.encoding import as_numbers
from fissure.diagnosis.account import Account, Power, Problem
from fissure.diagnosis.curves import curve_tests
from fissure.diagnosis.fitting import cost, fit_account
from fissure.diagnosis.outliers import describe_outliers, log_p_of_farthest
from fissure.diagnosis.records import (
    CurveEvidence,
    Evidence,
    LinkEvidence,
    OutlierEvidence,
    PowerEvidence,
    SubgroupEvidence,
    Symptom,
)
from fissure.diagnosis.residuals import link_name
from fissure.diagnosis.scale import LinkTest, PowerTest, scale_test
from fissure.models.numerics.least_squares import least_squares


def findings_of(problem: Problem, checked: Account, reported: Account) -> tuple[Evidence, ...]:
    """Return the findings, the one whose removal would cost most first.

    `checked` is the account that the tests settled on, and `reported` has its tail rows back.
    """
    findings = _findings(problem, checked, reported)
    return tuple(sorted(findings, key=lambda finding: -finding.gain))


def against_fitted(problem: Problem, account: Account) -> Symptom:
    """Return an account's residuals against its linear predictor."""
    fitted = fit_account(problem, account)
    name = "fitted value" if link_name(problem.model(account)) is None else "linear predictor"
    if isinstance(account.scale, Power) and account.scale.family == "box-cox":
        name = "fitted value, rescaled"
    trend = fitted.residuals.pearson / math.sqrt(fitted.dispersion)
    values = fitted.residuals.linear
    return Symptom(name=name, values=values, residuals=fitted.standardised, trend=trend)


def _findings(problem: Problem, account: Account, reported: Account) -> Iterator[Evidence]:
    def gain(without: Account) -> float:
        return cost(problem, without) - cost(problem, account)

    if account.is_rescaled:
        yield _scale(problem, account, gain(replace(account, scale=None)))
    if account.curves:
        yield _curves(problem, account, gain(replace(account, curves=())))
    if reported.tree is not None:
        yield _subgroups(problem, reported, gain(account.undivided()))
    if reported.outliers.any():
        yield _outliers(problem, reported, gain(account.with_all_rows()))


def _scale(problem: Problem, account: Account, gain: float) -> Evidence:
    test = scale_test(problem, account)
    if isinstance(test, LinkTest):
        given = str(link_name(problem.specification.model))
        return LinkEvidence(
            gain=gain, log_p=test.log_p, given=given, link=str(account.scale), falls=test.falls
        )
    assert isinstance(test, PowerTest)
    assert isinstance(account.scale, Power)
    low, high = test.interval()
    ends = min(low, 1.0, account.scale.value) - 0.25, max(high, 1.0, account.scale.value) + 0.25
    powers = np.union1d(np.linspace(*ends, 25), [low, test.estimate, high])
    return PowerEvidence(
        gain=gain,
        log_p=test.log_p,
        family=account.scale.family,
        power=account.scale.value,
        estimate=test.estimate,
        interval=(low, high),
        response=problem.response(account),
        profile={power: test.excess(power) for power in powers.tolist()},
    )


def _curves(problem: Problem, account: Account, gain: float) -> CurveEvidence:
    log_ps, symptoms = dict[str, float](), []
    for curve in account.curves:
        straight = replace(account, curves=tuple(c for c in account.curves if c != curve))
        log_ps |= curve_tests(problem, straight, [curve.regressor])
        values = as_numbers(problem.rows[curve.regressor])
        symptom = against_fitted(problem, straight)
        symptoms.append(replace(symptom, name=curve.regressor, values=values))
    return CurveEvidence(
        gain=gain,
        log_p=min(log_ps.values()),
        terms={curve.regressor: curve.term for curve in account.curves},
        log_ps=log_ps,
        symptoms=tuple(symptoms),
    )


def _subgroups(problem: Problem, account: Account, gain: float) -> SubgroupEvidence:
    assert account.tree is not None
    split, changes = account.tree.nodes[0].split, changes_table(account.tree, 0.99)
    assert split is not None
    return SubgroupEvidence(
        gain=gain,
        log_p=split.log_p_adjusted,
        tree=account.tree,
        differing=tuple(changes[changes["differs"]].sort_values("p")["term"].unique()),
        symptom=_clearest_symptom(problem, account),
    )


def _clearest_symptom(problem: Problem, account: Account) -> Symptom:
    """Return the undivided model's residuals, against the regressor that parts the leaves most."""
    undivided = against_fitted(problem, account.undivided())
    X, names = problem.data.X, problem.specification.design.names
    groups = [rows[np.isfinite(undivided.residuals[rows])] for rows in account.groups()]

    def left_over(column: int) -> float:
        lines = (np.column_stack([np.ones(len(rows)), X[rows, column]]) for rows in groups)
        pairs = zip(lines, groups, strict=True)
        return sum(least_squares(line, undivided.residuals[rows]).rss for line, rows in pairs)

    varying = [column for column in range(X.shape[1]) if len(np.unique(X[:2000, column])) > 2]
    if not varying:
        return undivided
    column = min(varying, key=left_over)
    return replace(undivided, name=names[column], values=X[:, column])


def _outliers(problem: Problem, account: Account, gain: float) -> OutlierEvidence:
    fitted = fit_account(problem, account)
    ranked = fitted.farthest_first(account.outliers)
    model, data = problem.model(account), problem.model_data(account)
    leaf = np.flatnonzero(account.leaves == account.leaves[ranked[0]])
    own = np.flatnonzero(account.outliers[leaf])
    return OutlierEvidence(
        gain=gain,
        log_p=log_p_of_farthest(model, data.take(leaf), own, len(data)),
        ranked=ranked,
        others_are_exact=fitted.dispersion <= fitted.residuals.least_dispersion != 1,
        description=describe_outliers(problem, account),
    )
