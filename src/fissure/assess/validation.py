"""Does a tree predict new rows better than the same model with no split?"""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fissure.assess.outcomes import (
    class_codes,
    cross_table,
    dependence_in,
    frequency_column,
    outcomes,
    regressor_levels,
    response_values,
    row_weights,
    with_priors,
)
from fissure.assess.performance import (
    Predictions,
    calibration_table,
    mean_with_error,
    measures_table,
    table_by,
)
from fissure.assess.resampling import Cases, grow_on, run_jobs
from fissure.errors import DataError, FissureError, FitError, OptionError
from fissure.inference.dependence import Dependence
from fissure.inference.selective import critical_value
from fissure.models.base import ModelData
from fissure.models.inputs import new_data
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.tree.growing import Grower
from fissure.tree.prediction import predict_encoded, prediction_kinds
from fissure.tree.pruning import unsplit
from fissure.tree.records import FirmRecord, ModelTreeRecord, Training, TreeRecord
from fissure.tree.routing import apply_encoded, apply_tree, rows_by_stop
from fissure.tree.target import target_position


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
    holdout: float | None  # if both are None, the tree itself was scored
    seed: int
    division: Literal["cases", "clusters", "time"]
    n_scored: float
    n_unscored: float  # held-out cases with a missing value, or a level that their tree never met
    n_repeated: int = 0  # training rows among the other rows, which were left out
    losses: tuple[Loss, ...]  # the first is the one to judge by
    n_leaves: tuple[int, ...]  # of each fold's tree
    confusion: pd.DataFrame | None
    # The rest need a response with one number or one class a row.
    measures: pd.DataFrame | None
    calibration: pd.DataFrame | None
    leaves: pd.DataFrame | None  # only if the tree itself was scored

    @property
    def is_regrown(self) -> bool:
        """Whether the rows were scored by trees grown afresh without them."""
        return (self.folds, self.holdout) != (None, None)


class _Scores(NamedTuple):
    """A tree's performance on some held-out rows."""

    losses: dict[str, Floats]  # for each case, by every measure that suits the tree
    classes: Array | None  # the codes predicted
    predicted: Floats | None  # the mean, or the probability of the target class


def score_tree(tree: TreeRecord, frame: pd.DataFrame) -> ValidationRecord:
    """Score the tree itself, and its root, on rows that it was not grown on."""
    seen = outcomes(tree, frame)
    if not len(seen.rows):
        raise DataError("No row has a response and the regressors. Pass rows that have.")
    scorer, stops = _Scorer(tree, seen.rows), apply_tree(tree, seen.rows)
    rows = np.arange(len(stops))
    sides = [[scorer.score(side, rows, seen.counts, stops)] for side in (tree, unsplit(tree))]
    dependence = dependence_in(tree, seen.rows, seen.counts)
    return ValidationRecord(
        tree=tree,
        folds=None,
        holdout=None,
        seed=0,
        division="cases",
        n_scored=float(seen.counts.sum()),
        n_unscored=float(row_weights(tree, frame)[0][~seen.scorable].sum()),
        n_leaves=(len(tree.leaves),),
        **_findings(tree, sides, seen.values, seen.weights, dependence, stops),
    )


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
    used, table = grower.table.used, grower.table
    own = Training(frame, used).rows
    dependence = dependence_in(tree, own, cases.counts[used])
    if dependence.times is None:
        shares = [1 / folds] * folds if holdout is None else [holdout, 1 - holdout]
        parts = cases.divide(shares, np.random.default_rng(seed))[: 1 if holdout else None]
        pairs = [(cases.counts - part, part) for part in parts]
    else:
        times = np.zeros(len(frame), dtype=np.int64)
        times[used] = dependence.times
        pairs = cases.divide_in_time(times, *((0.5, folds) if holdout is None else (holdout, 1)))
    seeds = np.random.SeedSequence(seed).spawn(len(pairs))
    draws = [None, *((training, each) for (training, _), each in zip(pairs, seeds, strict=True))]
    whole, *trees = run_jobs(_grow_on_part, grower, draws, "Validating", n_threads)

    scorer = _Scorer(replace(whole, options=tree.options), own)
    scorer.as_new_clusters = bool(tree.options.get("cluster"))
    held_out = [scorer.scorable(part[used], training[used]) for training, part in pairs]
    rows, counts = (np.concatenate(arrays) for arrays in zip(*held_out, strict=True))
    if not rows.size:
        raise FitError("No held-out row could be scored. Check the table for missing values.")
    sides: list[list[_Scores]] = [[], [], [], []]
    for fold, (part, frequencies) in zip(trees, held_out, strict=True):
        for at, grown in enumerate([fold, whole] * bool(part.size)):
            stops = apply_encoded(grown, table.values(part), len(part))
            sides[2 * at].append(scorer.score(grown, part, frequencies, stops))
            sides[2 * at + 1].append(scorer.score(unsplit(grown), part, frequencies, stops))
    actual = None if scorer.actual is None else scorer.actual[rows]
    weights = counts if frequency_column(tree) else row_weights(tree, own)[1][rows]
    dependence = replace(dependence.take(rows), frequencies=counts)
    trained = np.mean([training[used].sum() for training, _ in pairs]) / cases.counts[used].sum()
    inflation = max(trained / (1 - trained) * counts.sum() / cases.counts[used].sum(), 1.0)
    weights = with_priors(whole, actual, weights)
    return ValidationRecord(
        tree=tree,
        folds=len(pairs) if holdout is None else None,
        holdout=holdout,
        seed=seed,
        division="time"
        if dependence.is_serial
        else "clusters"
        if tree.options.get("cluster")
        else "cases",
        n_scored=float(counts.sum()),
        n_unscored=round(float(sum(part.sum() for _, part in pairs) - counts.sum()), 6),
        n_leaves=tuple(len(fold.leaves) for fold in trees),
        **_findings(scorer.tree, sides, actual, weights, dependence, inflation=inflation),
    )


def _findings(
    tree: TreeRecord,
    sides: list[list[_Scores]],
    actual: Array | None,
    weights: Floats,
    dependence: Dependence,
    stops: Ints | None = None,
    inflation: float = 1.0,
) -> dict[str, Any]:
    """Return a record's tables, from the scores of each part by each side that `_compare` takes."""
    first = sides[0]
    if not first[0].losses:
        raise OptionError("This model has neither predictions nor a likelihood to validate.")
    losses = tuple(
        _compare(
            name,
            [np.concatenate([s.losses[name] for s in side]) for side in sides],
            weights,
            dependence,
            inflation,
        )
        for name in first[0].losses
    )
    found: dict[str, Any] = dict.fromkeys(["confusion", "measures", "calibration", "leaves"])
    classes = [s.classes for s in first if s.classes is not None]
    if classes and actual is not None:
        found["confusion"] = cross_table(
            tree.classes or (), actual, np.concatenate(classes), weights
        )
    predicted = [s.predicted for s in first if s.predicted is not None]
    if predicted and actual is not None:
        scored = Predictions(
            predicted=np.concatenate(predicted),
            actual=(actual == target_position(tree)) * 1.0 if tree.classes else actual,
            weights=weights,
            dependence=dependence,
            is_share=bool(tree.classes),
        )
        if np.isfinite(scored.predicted).all():
            found |= {"measures": measures_table(scored), "calibration": calibration_table(scored)}
            found["leaves"] = None if stops is None else table_by(scored, stops, "node")
    return found | {"losses": losses}


def _grow_on_part(grower: Grower, draw: tuple[Floats, np.random.SeedSequence] | None) -> TreeRecord:
    if draw is None:
        return grow_on(grower)
    try:
        return grow_on(grower, *draw)
    except FissureError as error:
        raise FitError(f"The tree cannot be grown without a held-out part. {error}") from error


class _Scorer:
    """The responses and regressors of some rows, which all the trees of one grower encode alike."""

    def __init__(self, tree: TreeRecord, frame: pd.DataFrame) -> None:
        self.tree, self.actual = tree, response_values(tree, frame)
        self.frame, self.as_new_clusters = frame, False
        self.data: ModelData | None = None
        self.levels: list[Array] = []  # a model cannot score a level or class that it never met
        if isinstance(tree, ModelTreeRecord):
            bare = replace(tree.specification, shared=None)  # each tree has its own
            self.data = new_data(bare, frame, with_response=True)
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
        if data and isinstance(tree, ModelTreeRecord) and (shared := tree.specification.shared):
            offset = shared.offset(self.frame.iloc[rows], as_new_clusters=self.as_new_clusters)
            data = replace(data, offset=data.offset + offset)
        actual = None if self.actual is None else self.actual[rows]
        losses, classes, values, kinds = {}, None, None, prediction_kinds(tree)
        predicted = partial(predict_encoded, tree, data, stops)
        if actual is not None and tree.classes and "proba" in kinds:
            happened = actual[:, np.newaxis] == np.arange(len(tree.classes))
            classes = class_codes(tree, predicted("class"))
            chances = predicted("proba")
            values = chances[:, target_position(self.tree)]
            losses["Brier score"] = ((chances - happened) ** 2).sum(axis=1) / 2
            losses["error rate"] = (classes != actual) * 1.0
            if isinstance(tree, FirmRecord) and tree.target.costs is not None:
                costs = np.array(tree.target.costs)[actual.clip(0), classes]
                losses["misclassification cost"] = np.where(actual < 0, 1.0, costs)
        elif actual is not None and "mean" in kinds:
            errors = (values := predicted("mean")) - actual
            losses |= {"squared error": errors**2, "absolute error": np.abs(errors)}
        if isinstance(tree, ModelTreeRecord) and data is not None:
            # The leaves' error variances are within clusters, and too small for a new one.
            if tree.options.get("random_effects") and tree.model.is_least_squares:
                return _Scores(losses, classes, values)
            data = replace(data, weights=weights) if data.weights_are_counts else data
            weights = data.weights if data.weights_are_sampling else weights
            with contextlib.suppress(OptionError):  # raised by the models that have no likelihood
                losses["negative log-likelihood"] = _model_losses(tree, data, strata) / weights
        return _Scores(losses, classes, values)


def _model_losses(tree: ModelTreeRecord, data: ModelData, strata: Ints) -> Floats:
    """The root is scored leaf by leaf too: partial likelihoods must have the same risk sets."""
    losses = np.empty(len(data))
    for leaf, rows in rows_by_stop(strata).items():
        fit = tree.node(leaf if len(tree.nodes) > 1 else 1).fit
        losses[rows] = tree.model.held_out_losses(fit, data.take(rows))
    return losses


def _compare(
    name: str, sides: list[Floats], weights: Floats, dependence: Dependence, inflation: float
) -> Loss:
    """Compare each case's loss under a tree and its root, which are the first two `sides`.

    Those trees may stand in for the tree of all the rows, whose two losses then follow. The
    held-out cases' variance leaves out that of the training rows (Nadeau and Bengio, 2003). That
    shows in how the folds' trees differ from the whole one, so the variance of the difference is
    added, times the jackknife's `inflation`, which is k − 1 for k folds. For p coefficients fitted
    to noise, it is the 4pσ⁴/n² that is lacking. The jackknife overstates the variance of a very
    unstable tree, which cannot exceed the tree's own mean square, so that is its bound.
    """
    with np.errstate(invalid="ignore"):  # a likelihood of zero makes a loss infinite
        tree, root = (float(np.average(loss, weights=weights)) for loss in sides[:2])
        differences = sides[0] - sides[1]
        _, error, df = mean_with_error(differences, weights, dependence)
        if len(sides) > 2:
            _, more, more_df = mean_with_error(
                sides[2] - sides[3] - differences, weights, dependence
            )
            whole = mean_with_error(sides[2] - sides[3], weights, dependence)[1]
            more = min(more * math.sqrt(inflation), max(error, whole))
            error, df = math.hypot(error, more), df if error > more else more_df
    half_width, difference = critical_value(0.95, df) * error, tree - root
    return Loss(
        name=name,
        tree=tree,
        unsplit=root,
        difference=difference,
        std_error=error,
        lower=difference - half_width,
        upper=difference + half_width,
    )
