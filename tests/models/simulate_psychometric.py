"""Random responses for the paired-comparison, item response and multivariate normal models.

Each simulator takes a generator and one `shift` for each row, which moves some parameters.
"""

import numpy as np
import pandas as pd

from fissure.data.formula import parse_formula
from fissure.models.catalog import resolve_model
from fissure.models.inputs import prepare


def comparisons(rng, shift, n_columns=5, *, spread=1.0, ties=False):
    """Judge every pair of `n_columns` objects."""
    log_worths = rng.normal(0, spread, n_columns) + np.outer(shift, rng.normal(size=n_columns))
    second, first = np.tril_indices(n_columns, -1)
    lead = (log_worths[:, first] - log_worths[:, second]) / 2
    logits = np.stack([-lead, np.full_like(lead, -0.7 if ties else -np.inf), lead], axis=-1)
    names = [f"o{a + 1}_vs_o{b + 1}" for a, b in zip(first, second, strict=True)]
    return pd.DataFrame(_draw(rng, logits) - 1, columns=names)


def answers(rng, shift, n_columns=6, *, spread=1.0, n_categories=2, own_steps=False, ability=0.0):
    """Answer items whose thresholds are spaced alike, unless they have `own_steps`.

    `ability` is the mean ability, of everybody or of each row.
    """
    n_steps = n_categories - 1
    steps = np.sort(rng.normal(size=(n_columns if own_steps else 1, n_steps)), axis=1)
    difficulties = rng.normal(0, spread, n_columns) + np.outer(shift, rng.normal(size=n_columns))
    margins = rng.normal(ability, size=len(shift))[:, np.newaxis] - difficulties
    logits = np.zeros((len(shift), n_columns, n_categories))
    logits[..., 1:] = np.cumsum(margins[..., np.newaxis] - (steps - steps.mean()), axis=-1)
    return pd.DataFrame(_draw(rng, logits), columns=[f"q{j + 1}" for j in range(n_columns)])


def measurements(rng, shift, n_columns=3, *, spread=1.0):
    """Draw correlated normal responses whose means and first variance move."""
    y = rng.normal(size=(len(shift), n_columns))
    y[:, 0] *= np.exp(shift / 2)
    y = y @ (np.eye(n_columns) + spread / 2 * rng.normal(size=(n_columns, n_columns)))
    y += np.outer(shift, rng.normal(size=n_columns))
    return pd.DataFrame(y, columns=[f"y{j + 1}" for j in range(n_columns)])


def responses(model, rng, shift, *size, missing=0.0, **options):
    """Return the response columns for a model's name, with a share of them unanswered."""
    simulator, defaults = SIMULATORS[model]
    frame = simulator(rng, shift, *size, **defaults | options)
    return frame.mask(rng.random(frame.shape) < missing) if missing else frame


def bind(model, frame, weights=None, *, types=None, weights_are_counts=True):
    """Return a model bound to all the columns of `frame`, and its data."""
    left = ", ".join(f"`{name}`" for name in frame.columns)
    table = frame if weights is None else frame.assign(weight=weights)
    prepared = prepare(
        resolve_model(model),
        parse_formula(f"cbind({left}) ~ 1", frame.columns).response,
        [()],
        table,
        types or {},
        weights=None if weights is None else "weight",
        weights_are_counts=weights_are_counts,
    )
    return prepared.specification.model, prepared.data


def _draw(rng, logits):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1).astype(float)


SIMULATORS = {
    "bradley_terry": (comparisons, {}),
    "rasch": (answers, {}),
    "rating_scale": (answers, {"n_categories": 4}),
    "partial_credit": (answers, {"n_categories": 3, "own_steps": True}),
    "multivariate_normal": (measurements, {}),
}
