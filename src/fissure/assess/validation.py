"""Does a tree predict new rows better than the same model with no split?"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fissure.assess import performance
from fissure.assess.outcomes import (
    class_codes,
    cross_table,
    frequency_column,
    outcomes,
    regressor_levels,
    response_values,
    row_weights,
    sample_of,
    with_priors,
)
from fissure.assess.performance import Scored, mean_with_error
from fissure.assess.resampling import Cases, grow_on, run_jobs
from fissure.data.sample import Sample
from fissure.errors import DataError, FissureError, FitError, OptionError
from fissure.inference.dependence import Dependence
from fissure.inference.selective import critical_value
from fissure.models.base import ModelData
from fissure.models.inputs import new_data
from fissure.runtime.arrays import Array, Bools, Floats, Ints
from fissure.tree.growing import Grower
from fissure.tree.prediction import predict_encoded, prediction_kinds
from fissure.tree.pruning import unsplit
from fissure.tree.records import FirmRecord, ModelTreeRecord, Training, TreeRecord
from fissure.tree.routing import apply_encoded, apply_tree, rows_by_stop
from fissure.tree.target import target_position
from fissure.tree.variances import dependence_of

_REFERENCE_ROWS = 2000  # on which the folds' trees are brought to one scale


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
    sample: Sample  # of the table given
    folds: int | None = None
    holdout: float | None = None  # if both are None, the tree itself was scored
    seed: int = 0
    division: Literal["cases", "clusters", "time"] = "cases"
    n_scored: float
    n_unscored: float  # held-out cases with a missing value, or a level that their tree never met
    n_repeated: int = 0  # training rows among the other rows, which were left out
    losses: tuple[Loss, ...]  # the first is the one to judge by
    n_leaves: tuple[int, ...]  # of each fold's tree
    confusion: pd.DataFrame | None = None
    # The rest need a response with one number or one class a row.
    measures: pd.DataFrame | None = None
    calibration: pd.DataFrame | None = None
    leaves: pd.DataFrame | None = None  # only if the tree itself was scored

    @property
    def is_regrown(self) -> bool:
        """Whether the rows were scored by trees grown afresh without them."""
        return (self.folds, self.holdout) != (None, None)


class _Scores(NamedTuple):
    """A tree's performance on some held-out rows."""

    losses: dict[str, Floats]  # for each case, by every measure that suits the tree
    classes: Array | None  # the codes predicted
    predicted: Floats | None  # the mean, or the probability of the target class

    @classmethod
    def joined(cls, parts: Sequence["_Scores"]) -> "_Scores":
        """Return the scores of several parts' rows, one part after another."""
        losses, *others = zip(*parts, strict=True)
        joined = {name: np.concatenate([own[name] for own in losses]) for name in losses[0]}
        return cls(joined, *(None if own[0] is None else np.concatenate(own) for own in others))


def score_tree(tree: TreeRecord, frame: pd.DataFrame, repeated: Bools) -> ValidationRecord:
    """Score the tree itself, and its root, on all but the `repeated` rows that it was grown on."""
    others = frame[~repeated] if repeated.any() else frame
    seen = outcomes(tree, others)
    if not len(seen.rows):
        raise DataError("No row has a response and the regressors. Pass rows that have.")
    scorer, stops = _Scorer(tree, seen.rows), apply_tree(tree, seen.rows)
    sides = [scorer.score(side, slice(None), seen.counts, stops) for side in (tree, unsplit(tree))]
    dependence = dependence_of(tree, seen.rows, seen.counts)
    dropped = {"training row": int(repeated.sum()), "cannot be scored": len(others) - len(stops)}
    return ValidationRecord(
        tree=tree,
        sample=sample_of(len(frame), dropped),
        n_scored=float(seen.counts.sum()),
        n_unscored=float(row_weights(tree, others[~seen.scorable])[0].sum()),
        n_repeated=int(repeated.sum()),
        n_leaves=(len(tree.leaves),),
        losses=_losses(sides, seen.weights, dependence),
        **_tables(tree, sides[0], seen.values, seen.weights, dependence, stops),
    )


def validate_tree(
    tree: TreeRecord,
    grower: Grower,
    frame: pd.DataFrame,
    folds: int,
    holdout: float | None,
    seed: int,
    n_threads: int | None,
) -> ValidationRecord:
    """Grow the tree afresh without each held-out part, and score it on that part."""
    used, cases = grower.table.used, Cases.of_frame(tree, frame)
    own = Training(frame, used).rows
    dependence = dependence_of(tree, own, cases.counts[used])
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

    has_clusters = bool(tree.options.get("cluster"))
    scorer = _Scorer(replace(whole, options=tree.options), own, as_new_clusters=has_clusters)
    held_out = [scorer.scorable(part[used], training[used]) for training, part in pairs]
    rows, counts = (np.concatenate(arrays) for arrays in zip(*held_out, strict=True))
    if not rows.size:
        raise FitError("No held-out row could be scored. Check the table for missing values.")

    def scores(grown: TreeRecord, part: Ints, frequencies: Floats) -> list[_Scores]:
        stops = apply_encoded(grown, grower.table.values(part), len(part))
        return [scorer.score(side, part, frequencies, stops) for side in (grown, unsplit(grown))]

    by_part, aligned = [], []
    reference = np.random.default_rng(seed).choice(
        rows, min(len(rows), _REFERENCE_ROWS), replace=False
    )
    for fold, part in zip(trees, held_out, strict=True):
        if not part[0].size:
            continue
        by_part.append(scores(fold, *part) + scores(whole, *part))
        predicted = by_part[-1][0].predicted
        if predicted is not None and holdout is None and dependence.times is None:
            usual = scores(fold, reference, np.ones(len(reference)))[0].predicted
            assert usual is not None
            aligned.append(performance.align(predicted, usual))
    sides = [_Scores.joined(side) for side in zip(*by_part, strict=True)]
    actual = None if scorer.actual is None else scorer.actual[rows]
    weights = counts if frequency_column(tree) else row_weights(tree, own)[1][rows]
    dependence = replace(dependence.take(rows), frequencies=counts)
    trained = np.mean([training[used].sum() for training, _ in pairs]) / cases.counts[used].sum()
    inflation = max(trained / (1 - trained) * counts.sum() / cases.counts[used].sum(), 1.0)
    weights = with_priors(whole, actual, weights)
    return ValidationRecord(
        tree=tree,
        sample=whole.sample,
        folds=len(pairs) if holdout is None else None,
        holdout=holdout,
        seed=seed,
        division="time" if dependence.is_serial else "clusters" if has_clusters else "cases",
        n_scored=float(counts.sum()),
        n_unscored=round(float(sum(part.sum() for _, part in pairs) - counts.sum()), 6),
        n_leaves=tuple(len(fold.leaves) for fold in trees),
        losses=_losses(sides, weights, dependence, inflation),
        **_tables(scorer.tree, sides[0], actual, weights, dependence, aligned=aligned),
    )


def _losses(
    sides: list[_Scores], weights: Floats, dependence: Dependence, inflation: float = 1.0
) -> tuple[Loss, ...]:
    if not sides[0].losses:
        raise OptionError("This model has neither predictions nor a likelihood to validate.")
    return tuple(
        _compare(name, [side.losses[name] for side in sides], weights, dependence, inflation)
        for name in sides[0].losses
    )


def _tables(
    tree: TreeRecord,
    scores: _Scores,
    actual: Array | None,
    weights: Floats,
    dependence: Dependence,
    stops: Ints | None = None,
    aligned: Sequence[Floats] = (),
) -> dict[str, Any]:
    """Return those of a record's tables that suit the response."""
    if actual is None or scores.predicted is None:
        return {}
    tables = {}
    if tree.classes and scores.classes is not None:
        tables["confusion"] = cross_table(tree.classes, actual, scores.classes, weights)
        actual = (actual == target_position(tree)) * 1.0
    if np.isfinite(scores.predicted).all():
        scored = Scored.of(tree, actual, scores.predicted, weights, dependence)
        tables["measures"] = performance.measures_table(scored, aligned)
        tables["calibration"] = performance.calibration_table(scored)
        if stops is not None:
            tables["leaves"] = performance.table_by(scored, stops, "node")
    return tables


def _grow_on_part(grower: Grower, draw: tuple[Floats, np.random.SeedSequence] | None) -> TreeRecord:
    if draw is None:
        return grow_on(grower)
    try:
        return grow_on(grower, *draw)
    except FissureError as error:
        raise FitError(f"The tree cannot be grown without a held-out part. {error}") from error


class _Scorer:
    """The responses and regressors of some rows, which all the trees of one grower encode alike."""

    def __init__(
        self, tree: TreeRecord, frame: pd.DataFrame, as_new_clusters: bool = False
    ) -> None:
        self.tree, self.actual = tree, response_values(tree, frame)
        self.frame, self.as_new_clusters = frame, as_new_clusters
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

    def score(self, tree: TreeRecord, rows: Ints | slice, weights: Floats, strata: Ints) -> _Scores:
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
            classes = class_codes(tree, predicted("class"))
            chances = predicted("proba")
            values = chances[:, target_position(self.tree)]
            misses = chances - (actual[:, np.newaxis] == np.arange(len(tree.classes)))
            losses["Brier score"] = np.einsum("ij,ij->i", misses, misses) / 2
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
        tree, root = (float(weights @ loss / weights.sum()) for loss in sides[:2])
        differences = sides[0] - sides[1]
        _, error, df = mean_with_error(differences, weights, dependence)
        if len(sides) > 2:
            whole = sides[2] - sides[3]
            _, more, more_df = mean_with_error(whole - differences, weights, dependence)
            bound = max(error, mean_with_error(whole, weights, dependence)[1])
            more = min(more * math.sqrt(inflation), bound)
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
