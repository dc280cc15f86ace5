"""The fits to the subsets along a GLM's search, each begun from the last."""

import numpy as np

from fissure.forward.glm.fit import SEPARATED, SINGULAR, fit_subset, new_work, separates
from fissure.forward.glm.rows import GlmRows
from fissure.runtime.arrays import Floats, Ints

# How a step was fitted, beyond the outcomes of `fit_subset`.
RENEWED = 3  # directly, and then expanded there
EXPANDED = 4  # from that expansion
HELD = 5  # not at all, in a batch that began with a maximum-likelihood fit
UNFITTED, STALLED = 6, 7  # not yet, and in the latter case the loop is waiting for a direct fit

_ALWAYS_REFITTED = 64  # a separated subset of up to so many rows gets Firth's fit at every step,
_GROWTH_BETWEEN_REFITS = 16  # and a larger one whenever it has grown by one part in this


class SubsetFits:
    """Coefficients are those of the whitened design.

    Attributes:
        beta: The last fit that there was, at first a guess.
        safe: Coefficients that are valid for every row.
        betas: `beta` at each step.
        outcomes: How each step was fitted.
        dispersions: By step, 1 until a caller fills in Pearson's estimate.
        due: The step at which a subset that stays separated is next fitted.
    """

    def __init__(self, rows: GlmRows, n_start: int, guess: Floats, safe: Floats) -> None:
        n_steps = len(rows.y) - n_start + 1
        self.rows = rows
        self.beta = guess.copy()
        self.safe = safe
        self.work = new_work(len(safe))
        self.betas = np.empty((n_steps, len(safe)))
        self.outcomes = np.full(n_steps, UNFITTED, dtype=np.int8)
        self.dispersions = np.ones(n_steps)
        self.due = 0

    def refit(self, step: int, members: Ints, moves: Ints) -> None:
        """Fit the subset that `moves` have made. This reorders its `members`."""
        rows, work, size = self.rows, self.work, len(members)
        is_separated = step > 0 and self.outcomes.item(step - 1) == SEPARATED
        is_separated = is_separated and separates(rows, members, work.separator, work.separator)
        outcome, fitted = SEPARATED, self.betas[step]
        if not is_separated or step >= self.due:
            outcome = fit_subset(
                rows, members, moves, is_separated, self.beta, self.safe, fitted, work
            )
            if outcome != SINGULAR:
                self.beta[:] = fitted
            wait = -(-size // (_GROWTH_BETWEEN_REFITS - 1)) if size >= _ALWAYS_REFITTED else 1
            self.due = min(step + wait, len(self.betas) - 1)
        self.outcomes[step] = outcome
        fitted[:] = self.beta

    def hold(self, steps: slice) -> None:
        """Let the fit at the first of some steps stand for the rest."""
        outcome, rest = self.outcomes.item(steps.start), slice(steps.start + 1, steps.stop)
        self.outcomes[rest] = outcome if outcome in (SINGULAR, SEPARATED) else HELD
        self.betas[rest] = self.beta
