"""What a model tells the views about itself, so that they need not know its class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from fissure.runtime.arrays import Floats

if TYPE_CHECKING:
    from fissure.models.base import Fit


@dataclass(frozen=True, slots=True)
class InverseLink:
    """A prediction that is `factor` times the inverse link of one linear predictor.

    For a model of two classes it is the probability of the second.
    """

    coefficients: Floats  # by column of the design; any further ones are ignored
    link: str | float = "identity"  # as `GLM` takes it
    factor: float | None = None


@dataclass(frozen=True, slots=True)
class Softmax:
    """Class probabilities in proportion to the exponentials of linear predictors."""

    coefficients: Mapping[int, Floats]  # by the class's position; one left out has probability 0


@dataclass(frozen=True, slots=True)
class CumulativeLogit:
    """Ordered classes, where the log odds of class k or lower are `thresholds[k]` less x′β."""

    coefficients: Floats  # by column of the design
    thresholds: Floats  # one fewer than the classes

    def likeliest_up_to(self) -> list[tuple[int, float]]:
        """Return each class but the last that is ever the likeliest, and the x′β where it ends.

        The odds of a higher class against a lower rise with x′β, so bisection finds those ends.
        """
        cuts = np.r_[-np.inf, self.thresholds, np.inf]
        classes = np.arange(len(self.thresholds))
        low, high = (np.full(len(classes), end) for end in (cuts[1] - 100, cuts[-2] + 100))
        with np.errstate(divide="ignore"):
            widths = np.log(-np.expm1(-np.diff(cuts)))
        for _ in range(64):
            middle = (low + high) / 2
            logits = cuts - middle[:, np.newaxis]
            logs = widths - np.logaddexp(0, -logits[:, 1:]) - np.logaddexp(0, logits[:, :-1])
            is_below = logs.argmax(axis=1) <= classes
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return [(at, float(low[at])) for at in classes.tolist() if at == 0 or low[at] > low[at - 1]]


@dataclass(frozen=True, slots=True)
class TwoPartMean:
    """The mean πμ of a count, with log μ and logit π linear in the two designs.

    For a hurdle it is divided by the chance of a positive count, 1 − (1 + αμ)^(−1/α), which is
    1 − exp(−μ) at α = 0.
    """

    coefficients: Floats
    logit_coefficients: Floats
    truncated_alpha: float | None = None  # None if there is no hurdle


ClosedForm: TypeAlias = InverseLink | Softmax | CumulativeLogit | TwoPartMean


@dataclass(frozen=True, slots=True)
class ProfilePanel:
    """A leaf panel that draws labelled values over those of the root."""

    values: Callable[["Fit"], pd.Series | pd.DataFrame]
    value_title: str
    position_title: str = ""
