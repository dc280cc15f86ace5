"""The estimates that a model's users quote, on their scale. Every view of a node renders these."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.inference.selective import critical_value
from fissure.models.psychometric.profiled import ScalingModel
from fissure.tree.estimates import Estimate, hazard_estimates, node_estimates
from fissure.tree.moments import reported_fit
from fissure.tree.records import FirmNode, FirmRecord, ModelNode, ModelTreeRecord, Node, TreeRecord
from fissure.tree.target import target_position
from fissure.views.formats import DIGITS, mean_date, number, rate

LEVEL = 0.95
_MOST_DIGITS = 10


class Quoted(NamedTuple):
    """An estimate with the name of its scale, such as "hazard ratio", "share" or "coefficient"."""

    scale: str
    drawn: Estimate  # of the logarithm, if it is a ratio

    @property
    def term(self) -> str:
        """The coefficient, class, item or object."""
        return self.drawn.term

    @property
    def is_ratio(self) -> bool:
        """Whether no effect is 1, and axes are logarithmic."""
        return self.scale.endswith("ratio")

    @property
    def values(self) -> list[float]:
        """The estimate and the ends of its interval."""
        values = [self.drawn.estimate, self.drawn.lower, self.drawn.upper]
        with np.errstate(over="ignore"):
            return np.exp(values).tolist() if self.is_ratio else values

    def words(self) -> list[str]:
        """Write the `values` to three digits, or as many as keep the interval's ends apart."""
        value, lower, upper = values = self.values
        if self.scale in ("share", "date"):
            return list(map(rate if self.scale == "share" else mean_date, values))
        digits = 3
        if 0 < upper - lower < abs(value) < math.inf:  # as for a ratio of 1.0002 for each dollar
            digits = max(digits, 2 + int(math.log10(abs(value) / (upper - lower))))
        words = [number(each, min(digits, _MOST_DIGITS)) for each in values]
        return ["1.00" if word == "1" and self.is_ratio else word for word in words]

    def __str__(self) -> str:
        value, lower, upper = self.words()
        return value if lower == "n/a" else f"{value} ({lower} to {upper})"


def quoted_estimates(tree: TreeRecord, node: Node, level: float = LEVEL) -> list[Quoted]:
    """Return all of a node's estimates, led by the target class, the treatment or the first effect.

    A separated fit has none: its coefficients only say where the iterations stopped.
    """
    if isinstance(tree, FirmRecord):
        rows = node_estimates(tree, node, level)
        rows.insert(0, rows.pop(target_position(tree)))
        scale = "share" if tree.classes else "date" if tree.target.variable.is_date else "mean"
        return [Quoted(scale, row) for row in rows]
    assert isinstance(node, ModelNode)
    if tree.model.scaling is not None:
        return _profile(tree.model.scaling, node, level)
    hazards = {row.term: row for row in with_limits(node, hazard_estimates(tree, node, level))}
    tested, found = tested_terms(tree), []
    for row in with_limits(node, node_estimates(tree, node, level)):
        ratio = tree.model.ratio_title(row.term) if is_effect(tree, row.term) else None
        if ratio and row.term in hazards:
            ratio, row = "hazard ratio", hazards[row.term]
        if node.fit.separated:
            row = Estimate(row.term, *[math.nan] * 4)
        found.append(Quoted(ratio or "coefficient", row))
    return sorted(found, key=lambda row: (row.term not in tested, not is_effect(tree, row.term)))


def by_scale(rows: Sequence[Quoted]) -> dict[str, list[Quoted]]:
    """Group estimates, such as the hazard ratios and then the other coefficients."""
    return {s: [r for r in rows if r.scale == s] for s in dict.fromkeys(r.scale for r in rows)}


def leading(tree: ModelTreeRecord, rows: Sequence[Quoted]) -> list[Quoted]:
    """Return those of a node's estimates that answer the question: all but nuisance parameters."""
    tested = tested_terms(tree)
    return [row for row in rows if row.term in tested or is_effect(tree, row.term)] or list(rows)


def mean_and_sd(tree: TreeRecord, node: FirmNode, digits: int = DIGITS) -> tuple[str, str]:
    """Write a numeric response's mean and standard deviation, as a date and days for dates."""
    mean, sd = node.outcome.mean, node.outcome.sd
    if isinstance(tree, FirmRecord) and tree.target.variable.is_date and mean is not None:
        return mean_date(mean), f"{number(sd and sd / 86_400, digits)} days"
    return number(mean, digits), number(sd, digits)


def tested_terms(tree: TreeRecord) -> Sequence[str]:
    """Return the coefficients of the treatment, or those that alone were tested."""
    return tree.options.get("test_coefficients") or ()


def is_effect(tree: ModelTreeRecord, term: str) -> bool:
    """Whether a coefficient compares values of a regressor, unlike an intercept or a scale."""
    spec = tree.specification
    designs = filter(None, (spec.design, spec.precision_design))
    names = [name for design in designs for name in design.names[design.has_intercept :]]
    # A second equation's coefficients have a prefix, as in "setosa:width" or "(zero)_age".
    return term in names or term.endswith(tuple(end + n for n in names for end in (":", ")_")))


def with_limits(node: Node, rows: Sequence[Estimate]) -> list[Estimate]:
    """Put infinity in place of the large value that a fit holds for an unbounded coefficient."""
    unbounded = node.fit.unbounded if isinstance(node, ModelNode) else ()
    limits = {r.term: Estimate(r.term, r.estimate * math.inf, *[math.nan] * 3) for r in rows}
    return [limits[row.term] if row.term in unbounded else row for row in rows]


def _profile(model: ScalingModel, node: ModelNode, level: float) -> list[Quoted]:
    """Return difficulties or worths, since the coefficients depend on which item comes first."""
    kind, fit = next(iter(model.profiles)), reported_fit(node)
    values, errors = model.profiles[kind](fit), model.profiles[f"{kind}_std_error"](fit)
    halves = np.outer([-1, 1], critical_value(level, fit.residual_df) * errors)
    if model.has_items:
        ends = values.to_numpy() + halves
    else:  # on the logit scale, so as to stay between 0 and 1
        worths = values.where(values.between(0, 1, "neither")).to_numpy()
        ends = special.expit(special.logit(worths) + halves / (worths * (1 - worths)))
    rows = zip(values.index, values, errors, *ends.tolist(), strict=True)
    return [Quoted(kind, Estimate(*row)) for row in rows]
