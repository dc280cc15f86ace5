"""Choose the remedies for the mean: stepwise, by one criterion, with the outliers set aside."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from fissure.diagnosis import constants, scale, terms
from fissure.diagnosis.candidate import Candidate
from fissure.diagnosis.problem import Problem, n_values
from fissure.diagnosis.records import Remedy
from fissure.errors import DataError, FitError

Checks: TypeAlias = Mapping[Hashable, Callable[[Candidate], Remedy | None]]
T = TypeVar("T")


def attempt(function: Callable[..., T], *arguments: object) -> T | None:
    """Return None if a model cannot be fitted, which rules out its remedy and no more."""
    try:
        return function(*arguments)
    except (FitError, DataError):
        return None


def checks_of(start: Candidate) -> Checks:
    """Return, by slot, the checks that a problem's mean can be put to."""
    problem, checks = start.problem, dict[Hashable, Callable[[Candidate], Remedy | None]]()
    if start.model.is_least_squares and not scale.untransformed(problem):
        checks["scale"] = scale.check_power
    elif start.model.glm is not None:
        checks["scale"] = scale.check_link
    axes = problem.regressors
    numbers = [x for x, axis in axes.items() if not axis.levels and n_values(axis.values) > 2]
    for x in numbers:
        checks["curve", x] = partial(terms.check_curve, x=x, n_tests=len(numbers))
    design, fit = start.prepared.specification.design, start.fit
    variances = np.ones(len(fit.names)) if fit.covariance is None else fit.covariance.diagonal()
    squares = dict(zip(fit.names, np.nan_to_num(fit.coefficients**2 / variances), strict=True))
    strengths = dict.fromkeys(design.terms, 0.0)
    for name, term in zip(design.names, design.term_of_column, strict=True):
        strengths[design.terms[term]] += squares.get(name, 0.0)
    strongest = sorted(axes, key=lambda x: -strengths[(x,)])[: constants.MOST_CROSSED]
    widths = {x: max(len(axes[x].levels) - 1, 1) for x in axes if x in strongest}
    pairs = [
        (a, b)
        for a, b in itertools.combinations(widths, 2)
        if not {(a, b), (b, a)} & set(problem.terms)
        and widths[a] * widths[b] <= constants.MOST_COLUMNS
    ]
    for a, b in pairs:
        checks["interaction", a, b] = partial(terms.check_interaction, a=a, b=b, n_tests=len(pairs))
    labels = [name for name in problem.variables if terms.has_few_levels(problem, name)]
    labels = [name for name in labels if not problem.rows[name].isna().any()]
    for name in labels:
        checks["shift", name] = partial(terms.check_shift, name=name, n_tests=len(labels))
    clustered = [
        name
        for name in problem.variables
        if name == problem.request.cluster and problem.axis(name).levels
    ]
    if variables := tuple(name for name in problem.variables if name not in clustered):
        checks["tree"] = partial(terms.check_tree, variables=variables)
    return checks


def select(problem: Problem) -> tuple[Candidate, list[Remedy]]:
    """Return the chosen model, and the significant remedies that are too small to make."""
    remedies: tuple[Remedy, ...] = ()
    if (n_rows := len(problem.rows)) > 2 * constants.SAMPLE:
        rng = np.random.default_rng(problem.request.seed)
        rows = np.sort(rng.choice(n_rows, constants.SAMPLE, replace=False))
        if found := attempt(select, problem.take(rows)):
            remedies = found[0].without("tree").remedies
    checks = checks_of(Candidate(problem))
    current = Candidate(problem, tuple(r for r in remedies if r.slot in checks)).trimmed()
    current, seen, tiny = _reviewed(current, checks), set[Hashable](), list[Remedy]()
    for _ in range(constants.MOST_STEPS):
        seen.add(_key(current))
        tiny = []
        free = [slot for slot in checks if all(slot != r.slot for r in current.remedies)]
        # A tree costs most and explains least, so it waits until nothing else helps.
        for slots in ([s for s in free if s != "tree"], [s for s in free if s == "tree"]):
            if better := _step(current, {slot: checks[slot] for slot in slots}, seen, tiny):
                break
        else:
            break
        seen.add(_key(better))
        current = _reviewed(better, checks)
    return current, tiny


def _key(candidate: Candidate) -> Hashable:
    return frozenset(remedy.change for remedy in candidate.remedies)


def _proposals(base: Candidate, checks: Iterable[Callable[..., Remedy | None]]) -> list[Remedy]:
    found = filter(None, (attempt(check, base) for check in checks))
    return sorted(found, key=lambda remedy: -remedy.gain)


def _step(
    current: Candidate, checks: Checks, seen: set[Hashable], tiny: list[Remedy]
) -> Candidate | None:
    """Return the model with the remedy that lowers the criterion most, and add to `tiny`.

    A wrong scale or a subgroup can make outliers of good rows, so those are also sought with the
    outliers in. A curve or an interaction is not: it could reach any remote clump of bad rows.
    """
    bases = [(current, list(checks.values()))]
    if len(current.kept) < current.usable.sum():
        whole = [c for s, c in checks.items() if not isinstance(s, tuple) or s[0] == "shift"]
        is_few = (
            len(current.kept) > (1 - constants.TINY / 2) * len(current.whole) > constants.SAMPLE
        )
        bases += [(replace(current, judgement=None), whole)] * (not is_few)
    best, least = None, current.criterion
    for base, own in bases:
        proposals = _proposals(base, own)
        small = [remedy for remedy in proposals if base.is_tiny(remedy)]
        tiny += small * (base is current)
        rivals = [base.plus(remedy) for remedy in proposals if remedy not in small]
        rivals = [rival for rival in rivals if _key(rival) not in seen][: constants.MOST_REFITS]
        if rivals := [rival for rival in rivals if _criterion(rival) < base.criterion]:
            rival = min(rivals, key=_criterion)
            if best is not None and _key(best) == _key(rival):
                continue
            trimmed = rival.trimmed()
            if (value := min(rival.criterion, _criterion(trimmed))) < least and _criterion(
                trimmed
            ) < np.inf:
                best, least = trimmed, value
    return best


def _criterion(candidate: Candidate) -> float:
    value = attempt(lambda: candidate.criterion)
    return np.inf if value is None else value


def _reviewed(current: Candidate, checks: Checks) -> Candidate:
    """Decide each remedy afresh, given the others, so that one which they explain is dropped."""
    before = _key(current)
    for old in current.remedies:
        base = current.without(old.slot)
        if old.logged:  # a curve that was built on the logarithm goes with it
            base = base.without(*(("curve", x) for x in old.logged))
        if old not in current.remedies or _criterion(base) == np.inf:
            continue
        new = attempt(checks[old.slot], base)
        if new is None or base.is_tiny(new):
            current = base
        elif new.change == old.change:  # only the evidence is new
            remedies = tuple(new if remedy is old else remedy for remedy in current.remedies)
            current = replace(current, remedies=remedies)
        elif _criterion(base.plus(new)) < np.inf:
            current = base.plus(new)
    return current if _key(current) == before else current.trimmed()
