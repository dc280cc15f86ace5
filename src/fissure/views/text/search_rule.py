"""What the default outlier rule allowed for and found, in words."""

import math

import numpy as np

from fissure.data.design import INTERCEPT
from fissure.data.expression import display_name
from fissure.forward.record import SearchRecord
from fissure.forward.rule.counts import Counts
from fissure.forward.rule.distances import Distances
from fissure.forward.rule.records import Judgement, Reference
from fissure.forward.rule.residuals import Scaled
from fissure.views.formats import DIGITS, count, counted, joined, number

_MOST_INFLUENTIAL = 5
_FEWEST_IN_A_TAIL, _GAP = 10, 1.15
_OVERDISPERSED = 1.5  # the ratio of variances that is worth a sentence
_ROOTS = {0.0: "logarithm", 0.25: "fourth root", 0.5: "square root"}


def _reference(record: SearchRecord) -> Reference | None:
    return None if record.is_published else record.judgement.boundary.reference


def spread_ratios(record: SearchRecord) -> dict[str, float]:
    """Return the variables of the variance function, with the growth of the spread along each."""
    if not isinstance(reference := _reference(record), Scaled):
        return {}
    return {display_name(name): ratio for name, ratio in reference.spread.ratios().items()}


def column_powers(record: SearchRecord) -> dict[str, str]:
    """Return the transformed columns, with their transformations."""
    if not isinstance(reference := _reference(record), Distances):
        return {}
    return {
        display_name(record.source.names[each.column]): _ROOTS[each.power]
        if each.family == "box-cox"
        else f"Yeo-Johnson power {each.power:g}"
        for each in reference.powers
    }


def blamed_columns(record: SearchRecord, row: int) -> str:
    """Name the columns that make a row of multivariate data far."""
    reference, names = record.judgement.boundary.reference, record.source.names
    assert isinstance(reference, Distances)
    return ", ".join(display_name(names[j]) for j in reference.blamed(record.data.X[row]))


def rule_sentences(record: SearchRecord) -> list[str]:
    """Say which outliers are a group, and what the bound allows for."""
    judgement, data, sentences = record.judgement, record.data, []
    reference, n_outliers = judgement.boundary.reference, len(judgement.outliers)
    apart = reference.members(judgement.boundary.groups, data, judgement.residuals)
    if n_apart := int(np.count_nonzero(apart & judgement.is_outlier)):
        which = "them" if n_apart == n_outliers else f"{count(n_apart)} of them"
        sentences.append(f"A gap sets {which} apart as a group.")
    else:
        sentences += tail_sentences(judgement)
    if ratios := spread_ratios(record):
        changes = joined([_change(name, ratio) for name, ratio in ratios.items()])
        sentences.append(f"The spread {changes}, so the rows are weighted for that.")
    if powers := column_powers(record):
        each = joined([f"{name} ({power})" for name, power in powers.items()])
        sentences.append(f"Skewed columns are transformed for the distances: {each}.")
    if isinstance(reference, Counts) and (ratio := reference.variance_ratio) > _OVERDISPERSED:
        sentences.append(
            f"The counts are overdispersed, with a variance about {number(ratio, 2)} times the "
            f"{'binomial' if data.y.shape[1] > 1 else 'Poisson'} one. The bound allows for that."
        )
    if isinstance(reference, Scaled) and reference.is_exact:
        rest = ", so every other row counts as an outlier, however near." if n_outliers else "."
        sentences.append(f"The model fits {counted(len(data) - n_outliers, 'row')} exactly{rest}")
    return sentences


def tail_sentences(judgement: Judgement) -> list[str]:
    """Say so if there are many outliers, and the nearer ones are next to the other rows."""
    sizes, is_outlier = np.abs(judgement.residuals), judgement.is_outlier
    if np.count_nonzero(is_outlier) < _FEWEST_IN_A_TAIL:
        return []
    if np.quantile(sizes[is_outlier], 0.25, method="lower") > _GAP * sizes[~is_outlier].max():
        return []
    return ["No gap parts them from the other rows, so some may be only the end of a long tail."]


def _change(name: str, ratio: float) -> str:
    if abs(math.log(ratio)) < math.log(1.15):
        return f"changes along {name}"
    verb = "grows" if ratio > 1 else "shrinks"
    return f"{verb} with {name} (by a factor of {number(max(ratio, 1 / ratio), 2)})"


def influence_sentences(record: SearchRecord, digits: int = DIGITS) -> list[str]:
    """Say which rows that are no outliers each move a coefficient."""
    sentences, found = [], record.influential
    for each in found[:_MOST_INFLUENTIAL]:
        row = f"Row {record.source.labels[each.row]} is no outlier, but"
        term = "the intercept" if each.term == INTERCEPT else each.term
        if math.isnan(each.without):
            sentences.append(f"{row} it alone decides {term}.")
        else:
            sentences.append(
                f"{row} is influential: it moves {term} from {number(each.without, digits)} to "
                f"{number(each.estimate, digits)}, by {each.shift:.1f} standard errors."
            )
    if rest := len(found[_MOST_INFLUENTIAL:]):
        sentences.append(f"See influence() for {counted(rest, 'more row')} of that kind.")
    return sentences
