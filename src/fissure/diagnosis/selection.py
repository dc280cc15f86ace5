"""Choose the remedies for the mean: stepwise, by one criterion, with the outliers set aside."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fissure.diagnosis import constants, scale, terms
from fissure.diagnosis.candidate import UNFITTED, Candidate
from fissure.diagnosis.problem import Problem, n_values
from fissure.diagnosis.records import Remedy, Slot
from fissure.diagnosis.rows import trimmed

# Each takes a candidate, the level of its test, and the variables of its slot.
_CHECKS: Mapping[str, Callable[..., Remedy | None]] = {
    "scale": scale.check_scale,
    "curve": terms.check_curve,
    "interaction": terms.check_interaction,
    "shift": terms.check_shift,
    "tree": terms.check_tree,
}


def _slots(given: Candidate) -> list[Slot]:
    """List the checks that a model's mean can be put to."""
    problem, model = given.problem, given.model
    widths = {x: problem.matrix(x).shape[1] for x in problem.regressors}
    has_scale = not scale.untransformed(problem) if model.is_least_squares else model.glm
    slots: list[Slot] = [("scale",)] if has_scale else []
    for x, axis in problem.regressors.items():
        if widths[x] == 1 and n_values(axis.values) > 2:
            slots.append(("curve", x))
    strongest = sorted(widths, key=lambda x: -given.effects([(x,)]).std())[: constants.MOST_CROSSED]
    for a, b in itertools.combinations([x for x in widths if x in strongest], 2):
        is_new = not {(a, b), (b, a)} & set(problem.terms)
        if is_new and widths[a] * widths[b] <= constants.MOST_COLUMNS:
            slots.append(("interaction", a, b))
    labels = filter(problem.has_few_levels, problem.variables)
    slots += [("shift", name) for name in labels if problem.rows[name].notna().all()]
    cluster = problem.request.cluster
    split = [x for x in problem.variables if x != cluster or not problem.axis(x).levels]
    return [*slots, ("tree", *split)] if split else slots


class Selection:
    """The checks of one problem's mean, and the stepwise search among their remedies."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.slots = problem, _slots(Candidate(problem))
        self.n_tests = Counter(slot[0] for slot in self.slots)
        self.seen: set[Hashable] = set()

    def level(self, check: str) -> float:
        """Return the chance of a false finding that all the slots of a check are allowed."""
        shares, alpha = constants.MEAN_SHARES, self.problem.request.options.alpha
        used = sum(shares[name] for name in {check, *self.n_tests})
        return alpha * shares[check] * sum(shares.values()) / used

    def proposals(self, base: Candidate, slots: Sequence[Slot]) -> list[Remedy]:
        """Return the significant remedies for a candidate, the most promising first."""
        found = []
        for slot in slots:
            check, *variables = slot
            level = self.level(check) / self.n_tests[check]
            with suppress(*UNFITTED):
                remedy = _CHECKS[check](base, level, *variables)
                if remedy and remedy.test.rejects(level):
                    test = remedy.test.adjusted(self.n_tests[check])
                    is_tiny = base.is_tiny(remedy)
                    found.append(replace(remedy, test=test, slot=slot, is_tiny=is_tiny))
        return sorted(found, key=lambda remedy: -base.gain(remedy.test))

    def run(self) -> tuple[Candidate, list[Remedy]]:
        """Return the chosen model, and the significant remedies that are too small to make."""
        start: tuple[Remedy, ...] = ()
        if len(self.problem.rows) > 2 * constants.SAMPLE:
            with suppress(*UNFITTED):
                found = Selection(self.problem.sample()).run()[0].remedies
                start = tuple(r for r in found if r.slot in self.slots and not r.tree)
        current = self._reviewed(trimmed(Candidate(self.problem, start)))
        for _ in range(constants.MOST_STEPS):
            self.seen.add(current.key)
            tiny: list[Remedy] = []
            free = [s for s in self.slots if all(s != remedy.slot for remedy in current.remedies)]
            # A tree costs most and explains least, so it waits until nothing else helps.
            better = self._step(current, [s for s in free if s[0] != "tree"], tiny)
            better = better or self._step(current, [s for s in free if s[0] == "tree"], tiny)
            if better is None:
                break
            self.seen.add(better.key)
            current = self._reviewed(better)
        return current, tiny

    def _step(self, current: Candidate, slots: list[Slot], tiny: list[Remedy]) -> Candidate | None:
        """Return the model with the remedy that lowers the criterion most, and add to `tiny`.

        A wrong scale or a subgroup can make outliers of good rows, so those are also sought with
        the outliers in. A curve or an interaction is not: it could reach any clump of bad rows.
        """
        bases = [(current, self.proposals(current, slots))]
        tiny += [remedy for remedy in bases[0][1] if remedy.is_tiny]
        n_rows, n_kept = len(current.kept), current.kept.sum()
        are_few = n_kept > (1 - constants.TINY / 2) * n_rows > constants.SAMPLE
        if n_kept < current.usable.sum() and not are_few:
            whole = replace(current, judgement=None)
            slots = [slot for slot in slots if slot[0] not in ("curve", "interaction")]
            bases.append((whole, self.proposals(whole, slots)))
        best, least = None, current.criterion
        for base, proposals in bases:
            rivals = [base.plus(remedy) for remedy in proposals if not remedy.is_tiny]
            rivals = [rival for rival in rivals if rival.key not in self.seen]
            rival = min([base, *rivals[: constants.MOST_REFITS]], key=lambda each: each.criterion)
            if rival is not base and (best is None or best.key != rival.key):
                judged = trimmed(rival)
                value = min(rival.criterion, judged.criterion)
                if value < least and judged.criterion < math.inf:
                    best, least = judged, value
        return best

    def _reviewed(self, current: Candidate) -> Candidate:
        """Decide each remedy afresh, given the others, so that one that they explain is dropped."""
        before = current.key
        for old in current.remedies:
            # A curve that was built on a logarithm goes with it.
            base = current.without(old.slot, *(("curve", x) for x in old.logged))
            if old not in current.remedies or base.criterion == math.inf:
                continue
            new = next(iter(self.proposals(base, [old.slot])), None)
            if new is None or new.is_tiny:
                current = base
            elif (changed := base.plus(new)).key == current.key or changed.criterion < math.inf:
                current = changed
        return current if current.key == before else trimmed(current)
