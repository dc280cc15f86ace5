"""The power transformations of Box and Cox (1964) and of Yeo and Johnson (2000)."""

import re
from typing import Literal, TypeAlias

import numpy as np

from fissure.runtime.arrays import Floats

Family: TypeAlias = Literal["box-cox", "yeo-johnson"]
FAMILIES = ("box-cox", "yeo-johnson")


def transform(y: Floats, power: float, family: Family = "box-cox") -> Floats:
    """Return the transformed values. Box-Cox needs positive ones."""
    logs, powers = _logs_and_powers(y, power, family)
    return logs * _exprel(powers * logs)


def derivative(y: Floats, power: float, family: Family = "box-cox") -> Floats:
    """Return the derivative of `transform` in the power."""
    logs, powers = _logs_and_powers(y, power, family)
    u = powers * logs
    series = 1 / 2 + u * (1 / 3 + u * (1 / 8 + u * (1 / 30 + u * (1 / 144 + u / 840))))
    with np.errstate(all="ignore"):
        return logs**2 * np.where(np.abs(u) < 0.02, series, (np.exp(u) - _exprel(u)) / u)


def log_jacobians(y: Floats, family: Family = "box-cox") -> Floats:
    """Return the J for which the log of the transformation's slope at y is (power - 1) J."""
    return np.log(y) if family == "box-cox" else np.sign(y) * np.log1p(np.abs(y))


def _logs_and_powers(y: Floats, power: float, family: Family) -> tuple[Floats, Floats | float]:
    """Write either family as (exp(k J) - 1) / k, and return J and k."""
    powers = power if family == "box-cox" else np.where(y >= 0, power, power - 2)
    return log_jacobians(y, family), powers


def power_expression(expression: str, power: float, family: Family = "box-cox") -> str:
    """Write a transformed response as a formula takes it. Box-Cox powers are not rescaled."""
    if power == 1:
        return expression
    if family == "yeo-johnson":
        return f"yeo_johnson({expression}, {power:g})"
    base = expression if re.fullmatch(r"[\w.]+|`[^`]*`", expression) else f"({expression})"
    named = {
        0: f"log({expression})",
        0.5: f"sqrt({expression})",
        -0.5: f"I(1/sqrt({expression}))",
        -1: f"I(1/{base})",
    }
    return named.get(power, f"I({base}**{power:g})")


def _exprel(u: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.where(u == 0, 1.0, np.expm1(u) / u)
