"""Does a tree predict new rows better than the same model with no split?"""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.assess.outcomes import class_codes, cross_table, regressor_levels, response_values
from fissure.assess.resampling import Cases, grow_on, run_jobs
from fissure.data.encoding import EncodedTable
from fissure.errors import FissureError, FitError, OptionError
from fissure.models.base import ModelData
from fissure.models.inputs import new_data
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.tree.estimates import critical_value
from fissure.tree.growing import Grower
from fissure.tree.prediction import predict_encoded, prediction_kinds
from fissure.tree.pruning import unsplit
from fissure.tree.records import FirmRecord, ModelTreeRecord, Training, TreeRecord
from fissure.tree.routing import apply_encoded, rows_by_stop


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


class _Scores(NamedTuple):
    """A tree's performance on some held-out rows."""

    losses: dict[str, Floats]  # for each case, by every measure that suits the tree
    classes: Array | None  # the codes predicted


def validate_tree(
    tree: TreeRecord,
    grower: Grower,
    frame: pd.DataFrame,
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
    draws = list(zip(parts, np.random.SeedSequence(seed).spawn(len(parts)), strict=True))
    trees = run_jobs(partial(_grow_without, cases), grower, draws, "Validating", n_threads)

    scorer, used = _Scorer(trees[0], grower.table, frame), grower.table.used
    held_out = [scorer.scorable(part[used], (cases.counts - part)[used]) for part in parts]
    rows, weights = (np.concatenate(arrays) for arrays in zip(*held_out, strict=True))
    if not rows.size:
        raise FitError("No held-out row could be scored. Check the table for missing values.")
    of_trees, of_roots = [], []
    for fold, (own, frequencies) in zip(trees, held_out, strict=True):
        if own.size:
            stops = apply_encoded(fold, grower.table.values(own), len(own))
            of_trees.append(scorer.score(fold, own, frequencies, stops))
            of_roots.append(scorer.score(unsplit(fold), own, frequencies, stops))
    if not of_trees[0].losses:
        raise OptionError("This model has neither predictions nor a likelihood to validate.")
    units, losses = None if cases.divisible else cases.units[used][rows], []
    for name in of_trees[0].losses:
        pair = (np.concatenate([s.losses[name] for s in side]) for side in (of_trees, of_roots))
        losses.append(_compare(name, *pair, weights=weights, units=units))
    confusion, predicted = None, [s.classes for s in of_trees if s.classes is not None]
    if predicted and scorer.actual is not None:
        classes = trees[0].classes or ()
        confusion = cross_table(classes, scorer.actual[rows], np.concatenate(predicted), weights)
    return ValidationRecord(
        tree=tree,
        folds=folds if holdout is None else None,
        holdout=holdout,
        seed=seed,
        n_scored=float(weights.sum()),
        n_unscored=round(float(np.sum(parts) - weights.sum()), 6),
        losses=tuple(losses),
        n_leaves=tuple(len(fold.leaves) for fold in trees),
        confusion=confusion,
    )


def _grow_without(
    cases: Cases, grower: Grower, draw: tuple[Floats, np.random.SeedSequence]
) -> TreeRecord:
    try:
        return grow_on(grower, cases.counts - draw[0], draw[1])
    except FissureError as error:
        raise FitError(f"The tree cannot be grown without a held-out part. {error}") from error


class _Scorer:
    """The responses and regressors of a grower's rows, which all its trees encode alike."""

    def __init__(self, tree: TreeRecord, table: EncodedTable, frame: pd.DataFrame) -> None:
        frame = Training(frame, table.used).rows
        self.actual = response_values(tree, frame)
        self.data: ModelData | None = None
        self.levels: list[Array] = []  # a model cannot score a level or class that it never met
        if isinstance(tree, ModelTreeRecord):
            self.data = new_data(tree.specification, frame, with_response=True)
            self.levels = regressor_levels(tree, frame)
            if tree.classes and self.actual is not None:
                self.levels.append(self.actual)

    def scorable(self, held_out: Floats, training: Floats) -> tuple[Ints, Floats]:
        """Return the held-out rows that can be scored, and their frequencies."""
        known = held_out > 0
        for codes in self.levels:
            known &= np.bincount(codes, training)[codes] > 0
        return known.nonzero()[0], held_out[known]

    def score(self, tree: TreeRecord, rows: Ints, weights: Floats, strata: Ints) -> _Scores:
        """Score a tree or its root on some rows, whose nodes in the whole tree are `strata`."""
        stops = strata if len(tree.nodes) > 1 else np.ones_like(strata)
        data = None if self.data is None else self.data.take(rows)
        actual = None if self.actual is None else self.actual[rows]
        losses, classes, kinds = {}, None, prediction_kinds(tree)
        predicted = partial(predict_encoded, tree, data, stops)
        if actual is not None and tree.classes and "proba" in kinds:
            happened = actual[:, np.newaxis] == np.arange(len(tree.classes))
            classes = class_codes(tree, predicted("class"))
            losses["Brier score"] = ((predicted("proba") - happened) ** 2).sum(axis=1) / 2
            losses["error rate"] = (classes != actual) * 1.0
            if isinstance(tree, FirmRecord) and tree.target.costs is not None:
                losses["misclassification cost"] = np.array(tree.target.costs)[actual, classes]
        elif actual is not None and "mean" in kinds:
            errors = predicted("mean") - actual
            losses |= {"squared error": errors**2, "absolute error": np.abs(errors)}
        if isinstance(tree, ModelTreeRecord) and data is not None:
            data = replace(data, weights=weights) if data.weights_are_counts else data
            with contextlib.suppress(OptionError):  # raised by the models that have no likelihood
                losses["negative log-likelihood"] = _model_losses(tree, data, strata) / weights
        return _Scores(losses, classes)


def _model_losses(tree: ModelTreeRecord, data: ModelData, strata: Ints) -> Floats:
    """The root is scored leaf by leaf too: partial likelihoods must have the same risk sets."""
    losses = np.empty(len(data))
    for leaf, rows in rows_by_stop(strata).items():
        fit = tree.node(leaf if len(tree.nodes) > 1 else 1).fit
        losses[rows] = tree.model.held_out_losses(fit, data.take(rows))
    return losses


def _compare(
    name: str, of_tree: Floats, of_root: Floats, *, weights: Floats, units: Ints | None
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
