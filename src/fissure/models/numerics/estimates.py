"""A finished optimisation, and the `Fit` that it becomes, also when its optimum is at infinity."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fissure.data.design import INTERCEPT
from fissure.errors import listing
from fissure.models.base import Fit, Names, State
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.models.numerics.newton import Expansion, Minimum, newton_step
from fissure.runtime.arrays import Bools, Floats

UNCONVERGED = "The fit did not converge: its optimum may be on the edge of the valid means."
_RUNAWAY = 1e-3  # a converged fit's next step moves no predictor by this much
_STEPS_TO_THE_LIMIT = 15  # each divides the separated rows' scores by e, so that they vanish
_SETTLED = 1e-3  # the most that a finite estimate's variance changes, relatively, in one step


class Recession(NamedTuple):
    """A direction in which the loss falls for ever, as when a level has no events."""

    limit: Floats  # parameters so far along it that they stand for infinity
    covariance: Floats  # after one Newton step along it


class Estimates(NamedTuple):
    """A finished fit, in the parameters that Newton's method works on."""

    parameters: Floats  # zero where not `estimated`
    estimated: Bools
    loss: float
    covariance: Floats  # the inverse Hessian of the loss; zero where not `estimated`
    runs_away: bool  # the optimum may be at infinity; a model with a test for that applies it
    notes: tuple[str, ...]
    recession: Recession | None = None

    @classmethod
    def at(
        cls,
        minimum: Minimum,
        expand: Callable[[Floats], Expansion],
        whitener: Floats,
        largest_change: Callable[[Floats], float],
    ) -> "Estimates":
        """Finish a minimisation in whitened coordinates. The loss is NaN if it overflows.

        `largest_change` returns the most that a step moves any row's predictor.
        """
        point, recession = minimum.point, None

        def covariance(there: Expansion) -> Floats:
            return whitener @ symmetric_inverse(there.hessian) @ whitener.T

        with np.errstate(all="ignore"):
            here = expand(point)
            step = newton_step(here)[0] if here.is_finite else None
            runs_away = step is None or bool(largest_change(step) > _RUNAWAY)
            if step is not None and runs_away and minimum.converged:
                limit = point + _STEPS_TO_THE_LIMIT * step
                following = expand(point + step)
                if following.is_finite and expand(limit).loss <= here.loss + 1e-9 * abs(here.loss):
                    recession = Recession(whitener @ limit, covariance(following))
        return cls(
            parameters=whitener @ point,
            estimated=np.count_nonzero(whitener, axis=1) > 0,
            loss=here.loss if here.is_finite else math.nan,
            covariance=covariance(here),
            runs_away=runs_away,
            notes=() if minimum.converged else (UNCONVERGED,),
            recession=recession,
        )

    def as_fit(
        self,
        names: Names,
        effects: Iterable[str],
        state: State | None = None,
        dispersion: float = 1.0,
    ) -> Fit:
        """Return the fit of a model whose loss is its negative log-likelihood.

        Separation in some rows leaves the fit to the others, whose estimates and variances are the
        limits along the recession (Geyer, 2009). If they include one of `effects`, the fit is
        kept, and names the coefficients that are unbounded.
        """
        parameters, notes, unbounded = self.parameters, self.notes, list[str]()
        separated = self.runs_away
        if separated and self.recession is not None:
            variances = self.covariance.diagonal()
            moving = np.abs(self.recession.covariance.diagonal() - variances) > _SETTLED * variances
            if moving.any() and set(np.array(names)[self.estimated & ~moving]) & set(effects):
                separated, unbounded = False, np.array(names)[self.estimated & moving].tolist()
                parameters = np.where(moving, self.recession.limit, parameters)
                notes += (
                    "These coefficients are infinite, so they have no standard "
                    f"error and are not tested: {listing(unbounded)}.",
                )
        both = np.outer(self.estimated, self.estimated)
        return Fit(
            names=names,
            coefficients=np.where(self.estimated, parameters, np.nan),
            objective=self.loss,
            covariance=np.where(both, self.covariance * dispersion, np.nan),
            log_likelihood=-self.loss,
            separated=separated,
            unbounded=tuple(unbounded),
            notes=() if separated else notes,
            state=state or State(),
        )

    def mapped(self, function: Callable[[Floats], Floats], jacobian: Floats) -> "Estimates":
        """Return the estimates of a function of the parameters, by the delta method."""
        covariance, recession = jacobian @ self.covariance @ jacobian.T, self.recession
        if recession is not None:
            further = jacobian @ recession.covariance @ jacobian.T
            recession = Recession(function(recession.limit), further)
        parameters = function(self.parameters)
        return self._replace(parameters=parameters, covariance=covariance, recession=recession)


def slope_names(names: Iterable[str]) -> list[str]:
    """Return the names of the coefficients that are no intercept."""
    return [name for name in names if not name.endswith(INTERCEPT)]
