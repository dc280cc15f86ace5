"""Does a tree predict new rows better than the same model with no split?"""

import contextlib
import functools
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fissure.assess.outcomes import Outcomes, confusion_table, outcomes, predicted_codes
from fissure.assess.resampling import Cases, Recipe, run_jobs
from fissure.errors import FissureError, FitError, OptionError
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.estimates import critical_value
from fissure.tree.prediction import log_likelihoods, predict, prediction_kinds
from fissure.tree.pruning import unsplit
from fissure.tree.records import FirmRecord, ModelTreeRecord, TreeRecord


@dataclass(frozen=True, slots=True, kw_only=True)
class Loss:
    """A mean loss on held-out cases. Smaller is better."""

    name: str
    tree: float
    unsplit: float
    difference: float  # tree less unsplit
    std_error: float  # of the difference, over held-out cases or clusters
    lower: float  # the ends of a 95% interval
    upper: float


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ValidationRecord:
    """The results of cross-validation or a hold-out."""

    tree: TreeRecord
    folds: int | None
    holdout: float | None
    seed: int
    n_scored: float
    n_unscored: float  # held-out cases with a missing value, or a level that their tree never met
    losses: tuple[Loss, ...]  # the first is the one to judge by
    n_leaves: tuple[int, ...]  # of each fold's tree
    confusion: pd.DataFrame | None


@dataclass(frozen=True, slots=True)
class _Fold:
    positions: Ints
    weights: Floats
    losses: dict[str, tuple[Floats, Floats]]  # for each case: the tree's and the unsplit model's
    n_leaves: int
    confusion: pd.DataFrame | None


def validate_tree(
    tree: TreeRecord,
    recipe: Recipe,
    cases: Cases,
    *,
    folds: int,
    holdout: float | None,
    seed: int,
    n_threads: int | None,
) -> ValidationRecord:
    """Grow the tree afresh without each held-out part, and score it on that part."""
    random = np.random.default_rng(seed)
    if holdout is None:
        parts = cases.divide([1 / folds] * folds, random)
    else:
        parts = cases.divide([holdout, 1 - holdout], random)[:1]
    job = functools.partial(_score_fold, recipe, cases)
    results = run_jobs(job, parts, "Validating", n_threads)

    weights = np.concatenate([fold.weights for fold in results])
    if not weights.size:
        raise FitError("No held-out row could be scored. Check the table for missing values.")
    units = cases.units[np.concatenate([fold.positions for fold in results])]
    losses = []
    for name in results[0].losses:
        of_tree, of_root = np.hstack([fold.losses[name] for fold in results])
        losses.append(_compare(name, of_tree, of_root, weights, None if cases.divisible else units))
    tables = [fold.confusion for fold in results if fold.confusion is not None]
    return ValidationRecord(
        tree=tree,
        folds=folds if holdout is None else None,
        holdout=holdout,
        seed=seed,
        n_scored=float(weights.sum()),
        n_unscored=round(float(np.sum(parts) - weights.sum()), 6),
        losses=tuple(losses),
        n_leaves=tuple(fold.n_leaves for fold in results),
        confusion=_summed(tables) if tables else None,
    )


def _score_fold(recipe: Recipe, cases: Cases, held_out: Floats) -> _Fold:
    try:
        tree = recipe.grow(cases.table(cases.amounts - held_out))
    except FissureError as error:
        raise FitError(f"The tree cannot be grown without a held-out part. {error}") from error
    root = unsplit(tree)
    seen = outcomes(tree, cases.table(held_out))
    of_tree, of_root = _losses(tree, seen), _losses(root, seen)
    if not of_tree:
        raise OptionError("This model has neither predictions nor a likelihood to validate.")
    return _Fold(
        positions=np.flatnonzero(held_out)[seen.scorable],
        weights=seen.weights,
        losses={name: (of_tree[name], of_root[name]) for name in of_tree},
        n_leaves=len(tree.leaves),
        confusion=confusion_table(tree, seen) if "error rate" in of_tree else None,
    )


def _losses(tree: TreeRecord, seen: Outcomes) -> dict[str, Floats]:
    """Return each case's loss, by every measure that suits the tree."""
    losses, kinds = {}, prediction_kinds(tree)
    if seen.values is not None and tree.classes and "proba" in kinds:
        happened = seen.values[:, np.newaxis] == np.arange(len(tree.classes))
        squares = ((predict(tree, seen.rows, "proba") - happened) ** 2).sum(axis=1)
        losses["Brier score"] = (squares + ~happened.any(axis=1)) / 2
        losses["error rate"] = (predicted_codes(tree, seen.rows) != seen.values) * 1.0
        if isinstance(tree, FirmRecord) and tree.target.costs is not None:
            costs = np.array(tree.target.costs)
            known = costs[seen.values.clip(0), predicted_codes(tree, seen.rows)]
            losses["misclassification cost"] = np.where(seen.values < 0, costs.max(), known)
    elif seen.values is not None and "mean" in kinds:
        errors = predict(tree, seen.rows, "mean") - seen.values
        losses |= {"squared error": errors**2, "absolute error": np.abs(errors)}
    if isinstance(tree, ModelTreeRecord):
        with contextlib.suppress(OptionError):  # raised by the models that have no likelihood
            losses["negative log-likelihood"] = -log_likelihoods(tree, seen.rows) / seen.weights
    return losses


def _compare(
    name: str, of_tree: Floats, of_root: Floats, weights: Floats, units: Ints | None
) -> Loss:
    """Compare mean losses. Without `units`, a row of weight w is w independent cases."""
    with np.errstate(invalid="ignore"):  # a likelihood of zero makes a loss infinite
        tree, root = (float(np.average(loss, weights=weights)) for loss in (of_tree, of_root))
        deviations = of_tree - of_root - (tree - root)
        if units is None:
            squares, n_units = weights @ deviations**2, weights.sum()
        else:
            squares = (np.bincount(units, weights * deviations) ** 2).sum()
            n_units = len(np.unique(units))
    error = math.sqrt(squares * n_units / max(n_units - 1, 1)) / float(weights.sum())
    half_width = critical_value(0.95, n_units - 1) * error
    difference = tree - root
    return Loss(
        name=name,
        tree=tree,
        unsplit=root,
        difference=difference,
        std_error=error,
        lower=difference - half_width,
        upper=difference + half_width,
    )


def _summed(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Add confusion tables, of which some may lack a rare class."""
    total = pd.concat(tables).fillna(0).groupby(level=0, sort=False).sum()
    return total if (total % 1).any(axis=None) else total.astype(np.int64)
