"""Conditional likelihoods by listing every possible set of answers, and in long numbers."""

import itertools

import mpmath
import numpy as np
from scipy import optimize, special


def answer_chances(deltas, items, total):
    """Return every way to answer `items` with a total, and the log-chance of each.

    `deltas[j]` holds item j's parameter for each category, the first included.
    """
    every = itertools.product(*(range(len(deltas[item])) for item in items))
    ways = [way for way in every if sum(way) == total]
    logits = [-sum(deltas[item][c] for item, c in zip(items, way, strict=True)) for way in ways]
    return ways, special.log_softmax(np.array(logits, dtype=float))


def person_log_likelihood(deltas, answers):
    items = np.flatnonzero(~np.isnan(answers))
    given = tuple(answers[items].astype(int))
    ways, log_chances = answer_chances(deltas, items, sum(given))
    return log_chances[ways.index(given)]


def cell_moments(deltas, items, total):
    """Return the mean and covariance of the indicators of the categories above 0."""
    ways, log_chances = answer_chances(deltas, items, total)
    cells = [(item, c) for item, own in enumerate(deltas) for c in range(1, len(own))]
    given = [set(zip(items, way, strict=True)) for way in ways]
    indicators = np.array([[cell in answers for cell in cells] for answers in given], dtype=float)
    chances = np.exp(log_chances)
    mean = chances @ indicators
    return mean, (indicators - mean).T * chances @ (indicators - mean)


def log_symmetric_functions(deltas):
    """Return log γ_r for every total, in arithmetic that cannot overflow."""
    product = np.array([mpmath.mpf(1)])
    for item in deltas:
        product = np.convolve(product, np.array([mpmath.exp(-float(delta)) for delta in item]))
    return np.array([float(mpmath.log(value)) for value in product])


def judge_log_likelihood(log_worths, log_tie, pairs, outcomes):
    total = 0.0
    for (first, second), outcome in zip(pairs, outcomes, strict=True):
        if not np.isnan(outcome):
            a, b = log_worths[first], log_worths[second]
            total += special.log_softmax([b, log_tie + (a + b) / 2, a])[int(outcome) + 1]
    return total


def weighted_ability(thresholds, total):
    """Maximise likelihood × √information, for items given by their thresholds."""

    def loss(ability):
        value, information = total * ability, 0.0
        for own in thresholds:
            scores = np.arange(len(own) + 1)
            logits = scores * ability - np.append(0, np.cumsum(own))
            chances = special.softmax(logits)
            value -= special.logsumexp(logits)
            information += chances @ (scores - chances @ scores) ** 2
        return -value - np.log(information) / 2

    start = min(np.linspace(-10, 10, 81), key=loss)
    return optimize.minimize_scalar(
        loss, bounds=(start - 0.25, start + 0.25), options={"xatol": 1e-9}
    ).x
