"""Decide each part of an account given the others, until no decision changes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from fissure.diagnosis.account import Account, Problem
from fissure.diagnosis.curves import bends_to_a_clump
from fissure.diagnosis.fitting import cost
from fissure.diagnosis.outliers import decide_outliers, describe_outliers
from fissure.diagnosis.subgroups import decide_subgroups, misplaced
from fissure.errors import DataError, FitError
from fissure.runtime.progress import progress
from fissure.tree.routing import apply_tree

Decision = Callable[[Problem, Account], Account]

SCALE, CURVES, SUBGROUPS, OUTLIERS = range(4)  # positions in `Account.key`
_MOST_STEPS = 12
_MOST_RESTARTS = 3
_MOST_TREES = 24  # a search that has grown so many is wandering, and gains nothing by restarting


def settle(problem: Problem, decisions: Sequence[tuple[int, Decision]]) -> Account:
    """Return the best settled account. `decisions` are for the parts other than the outliers.

    Outliers can hide structure, and structure can pass for outliers. So the search starts once from
    each, and then from the subgroups that the outliers themselves suggest.
    """
    with progress("Weighing explanations") as advance:
        search = _Search(problem, decisions, advance)
        given = problem.as_given()
        ends = [search.settled(given), search.settled(search.with_outliers(given))]
        if (best := min(ends, key=search.cost)).curves:  # which can bend to remote outliers
            ends.append(search.settled(search.with_outliers(replace(best, curves=()))))
        tried = set()
        for _ in range(_MOST_RESTARTS):
            waiting = {end.key: end for end in ends if end.outliers.any() and end.key not in tried}
            if not waiting or search.n_trees >= _MOST_TREES:
                break
            start = min(waiting.values(), key=search.cost)
            tried.add(start.key)
            ends += map(search.settled, search.restarts(start))
        best = min(ends, key=search.cost)
        straighter = (end for end in ends if bends_to_a_clump(problem, best, end))
        return search.confirmed(min(straighter, key=search.cost, default=best))


def settle_around(
    problem: Problem, decisions: Sequence[tuple[int, Decision]], account: Account
) -> Account:
    """Return the account that settles from another while its outliers stay as they are."""
    search = _Search(problem, decisions, lambda _: None)
    return search.confirmed(search.settled(account, holds_outliers=True))


class _Search:
    def __init__(
        self,
        problem: Problem,
        decisions: Sequence[tuple[int, Decision]],
        advance: Callable[[float], None],
    ) -> None:
        self._problem, self._decisions, self._advance = problem, decisions, advance
        self._decided: dict[tuple[Hashable, ...], Account] = {}
        self._costs: dict[Hashable, float] = {}

    @property
    def n_trees(self) -> int:
        return sum(given[0] == SUBGROUPS for given in self._decided)

    def cost(self, account: Account) -> float:
        if account.key not in self._costs:
            self._costs[account.key] = cost(self._problem, account)
        return self._costs[account.key]

    def with_outliers(self, account: Account) -> Account:
        return self._decide(OUTLIERS, decide_outliers, account)

    def confirmed(self, account: Account) -> Account:
        """Return the account with a fresh tree, and no scale or curve that its test would not give.

        A search that did not settle can end with parts that were chosen beside other parts.
        """
        while True:
            if account.tree is not None:
                account = self._decide(SUBGROUPS, decide_subgroups, account)
            fresh = {
                part: self._decide(part, decide, account)
                for part, decide in self._decisions
                if part != SUBGROUPS
            }
            bent = {curve.regressor for curve in fresh.get(CURVES, account).curves}
            curves = tuple(curve for curve in account.curves if curve.regressor in bent)
            if account.is_rescaled and not fresh[SCALE].is_rescaled:
                account = replace(account, scale=fresh[SCALE].scale)
            elif curves != account.curves:
                account = replace(account, curves=curves)
            else:
                return account

    def settled(self, account: Account, *, holds_outliers: bool = False) -> Account:
        """Make the change that explains most, and search for outliers only when none is left."""
        seen: dict[Hashable, Account] = {}
        while account.key not in seen and len(seen) < _MOST_STEPS:
            seen[account.key] = account
            proposals = (self._decide(part, decide, account) for part, decide in self._decisions)
            changes = [other for other in proposals if other.key != account.key]
            if changes:
                account = min(changes, key=self.cost)
            elif not holds_outliers:
                account = self.with_outliers(account)
        keys = list(seen)
        circle = keys[keys.index(account.key) :] if account.key in seen else keys
        return min((seen[key] for key in circle), key=self.cost)

    def restarts(self, account: Account) -> list[Account]:
        """Return accounts in which some of these outliers get another chance to fit."""
        problem, starts = self._problem, []
        if account.tree is not None and (close := misplaced(problem, account)).any():
            lenient = replace(account, outliers=account.outliers & ~close)
            starts.append(self.with_outliers(self._decide(SUBGROUPS, decide_subgroups, lenient)))
        if (description := describe_outliers(problem, account)) is not None:
            segments = apply_tree(description, problem.rows, "largest")
            crossed = np.unique(
                account.leaves * (segments.max() + 1) + segments, return_inverse=True
            )
            within = self.with_outliers(replace(account, leaves=crossed[1]))
            starts.append(replace(account, outliers=within.outliers))
        return starts

    def _decide(self, part: int, decide: Decision, account: Account) -> Account:
        given = (part, *account.key[:part], *account.key[part + 1 :])
        if given not in self._decided:
            try:
                self._decided[given] = decide(self._problem, account)
            except (DataError, FitError):
                if account.key == self._problem.as_given().key:
                    raise
                # The outliers took with them something that the model needs.
                self._decided[given] = account.undivided() if part == SUBGROUPS else account
            self._advance(1)
        return self._decided[given]
