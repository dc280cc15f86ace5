"""A finished optimisation, and the `Fit` that it becomes, also when its optimum is at infinity."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fissure.data.design import INTERCEPT
from fissure.errors import listing
from fissure.models.base import Fit, State
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.models.numerics.newton import Expansion
from fissure.runtime.arrays import Bools, Floats

RUNAWAY = 1e-3  # a converged fit's next step moves no predictor by this much
_STEPS_TO_THE_LIMIT = 15  # each divides the separated rows' scores by e, so that they vanish
_SETTLED = 1e-3  # the most that a finite estimate's variance changes, relatively, in one step


class Recession(NamedTuple):
    """A direction in which the loss falls for ever, as when a level has no events."""

    limit: Floats  # parameters so far along it that they stand for infinity
    covariance: Floats  # after one Newton step along it

    @classmethod
    def along(
        cls, expand: Callable[[Floats], Expansion], point: Floats, step: Floats, whitener: Floats
    ) -> "Recession | None":
        """Return the recession along a step in whitened coordinates, if the loss never rises."""
        with np.errstate(all="ignore"):
            here, there, far = (expand(point + n * step) for n in (0, 1, _STEPS_TO_THE_LIMIT))
        if not (there.is_finite and far.loss <= here.loss + 1e-9 * abs(here.loss)):
            return None
        limit = whitener @ (point + _STEPS_TO_THE_LIMIT * step)
        return cls(limit, whitener @ symmetric_inverse(there.hessian) @ whitener.T)


class Estimates(NamedTuple):
    """A finished fit, in the parameters that Newton's method works on."""

    parameters: Floats  # zero where not `estimated`
    estimated: Bools
    loss: float
    covariance: Floats  # the inverse Hessian of the loss; zero where not `estimated`
    runs_away: bool  # the loss still falls along some direction, however little
    notes: tuple[str, ...]
    recession: Recession | None = None

    def as_fit(
        self,
        names: tuple[str, ...],
        *,
        separated: bool,
        state: State | None = None,
        effects: Iterable[str] = (),
        dispersion: Floats | float = 1.0,
    ) -> Fit:
        """Return the fit of a model whose loss is its negative log-likelihood.

        Separation in some rows leaves the fit to the others, whose estimates and variances are the
        limits along the recession (Geyer, 2009). If they include one of `effects`, the fit is
        kept, and names the coefficients that are unbounded.
        """
        parameters, notes, unbounded = self.parameters, self.notes, list[str]()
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
