"""How far a tree can be trusted: validation on new rows, and stability over subsamples."""

from __future__ import annotations

import math
from copy import copy
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from fissure.api.result import Result
from fissure.api.trees.tree import Tree
from fissure.assess.drift import DriftRecord, are_training_rows, repeated_rows
from fissure.assess.stability import StabilityRecord, stability_of
from fissure.assess.validation import ValidationRecord, score_tree, validate_tree
from fissure.data.table import as_frame
from fissure.errors import OptionError
from fissure.runtime.options import check_choice, check_number
from fissure.tree.growing import Grower
from fissure.views.text import assessment as assess_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page


def validate(
    tree: Tree,
    data: Any,
    folds: int | None = None,
    *,
    holdout: float | None = None,
    seed: int = 0,
    n_threads: int | None = None,
) -> Validation:
    """Measure whether a tree predicts new rows better than the same model with no split.

    On other rows, the tree is scored as it stands. On its training rows, in any order, or with
    `folds` or `holdout`, the whole search is repeated without each held-out part, so the choice of
    splits is validated too. Clusters stay whole. If a variable is a date or numbers the rows, the
    parts are the later half of the times, and each tree is grown on what precedes its part. The
    parts run through joblib, and so on any backend that `joblib.parallel_config` names.

    Args:
        tree: A tree. A loaded or edited one can only be scored on other rows.
        data: A table or a file's path, with the response.
        folds: The number of parts for cross-validation, if not 10.
        holdout: Hold out this share of the cases once, instead.
        seed: Decides the division, and the seed of each part's tree.
        n_threads: The parts to run at once, unless the table is small. By default, all cores.
    """
    check_number("folds", 10 if folds is None else folds, 2, 10_000, whole=True)
    check_number("seed", seed, whole=True)
    if holdout is not None:
        check_number("holdout", holdout, 0.001, 0.999)
    frame = _checked(tree)._table(data)
    record, training = tree.record, tree._training
    if folds is None and holdout is None and not are_training_rows(record, training, frame):
        repeated = repeated_rows(record, training, frame)
        if not (repeated.any() and repeated.all()):
            return Validation(score_tree(record, frame, repeated))
    grower = _grower(tree, frame)
    return Validation(validate_tree(record, grower, frame, folds or 10, holdout, seed, n_threads))


def stability(
    tree: Tree,
    data: Any,
    n_resamples: int = 200,
    *,
    share: float = 0.632,
    seed: int = 0,
    n_threads: int | None = None,
) -> Stability:
    """Grow a tree afresh on subsamples, and count how often its variables and cuts come back.

    Args:
        tree: A tree from `firm_tree` or `model_tree`.
        data: The table to draw from, usually the one that the tree was grown on.
        n_resamples: The number of subsamples. They run through joblib, as in `validate`.
        share: The share of the cases in each, drawn without replacement. Clusters stay whole.
        seed: Decides the subsamples, and the seed of each one's tree.
        n_threads: The subsamples to run at once, unless the table is small. By default, all cores.
    """
    check_number("n_resamples", n_resamples, 2, 100_000, whole=True)
    check_number("share", share, 0.01, 0.99)
    check_number("seed", seed, whole=True)
    frame = as_frame(data)
    grower = _grower(_checked(tree), frame)
    return Stability(stability_of(tree.record, grower, frame, n_resamples, share, seed, n_threads))


class _Check(Result):
    record: assess_text.Check

    def __str__(self) -> str:
        return assess_text.check_text(self.record)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values."""
        return assess_text.check_dict(self.record)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.assessment import check_page

        return check_page(self.record, **options)


class Validation(_Check):
    """What `validate` found. A table that does not suit the response is None.

    Attributes:
        losses: The tree's and the unsplit model's mean losses, and their difference's interval.
        confusion: The held-out cases by actual class (rows) and predicted class.
        measures: AUC, Gini and KS of the target class, or R², and calibration, with 95% intervals.
        auc: The area under the ROC curve of the target class, or NaN without classes.
        gini: Twice the `auc`, less 1.
        ks: The Kolmogorov-Smirnov distance between the predictions for the target and the rest.
        calibration: Expected against observed, in up to ten groups of rising prediction.
        leaves: Expected against observed by leaf, if the tree was scored as it stands.
    """

    record: ValidationRecord

    def __init__(self, record: ValidationRecord) -> None:
        self.record = record
        self.losses = assess_text.loss_table(record)
        self.confusion = copy(record.confusion)
        self.measures = copy(record.measures)
        self.calibration = copy(record.calibration)
        self.leaves = None
        if record.leaves is not None:
            self.leaves = assess_text.with_rules(record.tree, record.leaves)
        found = {} if self.measures is None else dict(self.measures[["measure", "estimate"]].values)
        self.auc, self.gini, self.ks = (found.get(name, math.nan) for name in ("AUC", "Gini", "KS"))

    def plot(self, kind: Literal["losses", "calibration"] = "losses") -> Figure:
        """Return the differences in loss, or observed against expected, with their intervals."""
        from fissure.views.plots.trees.assessment import plot_calibration, plot_validation

        check_choice("kind", kind, ("losses", "calibration"))
        return (plot_validation if kind == "losses" else plot_calibration)(self.record)


class Stability(_Check):
    """What `stability` found.

    Attributes:
        variables: The share of resampled trees that split on each variable, and do so at the root.
        cutpoints: The share of resampled trees that cut each ordered variable at each value.
        together: Leaf by leaf, the chance that a case from each shares a leaf in a resampled tree.
        n_leaves: The number of leaves of each resampled tree.
        agreement: Each resampled tree's adjusted Rand index with the tree.
    """

    record: StabilityRecord

    def __init__(self, record: StabilityRecord) -> None:
        self.record = record
        self.variables = record.variables.copy()
        self.cutpoints = record.cutpoints.copy()
        self.together = record.together.copy()
        self.n_leaves = record.n_leaves.copy()
        self.agreement = record.agreement.copy()

    def plot(self, kind: Literal["variables", "cutpoints", "together"] = "variables") -> Figure:
        """Return a picture of the table of that name."""
        from fissure.views.plots.trees.assessment import plot_stability

        return plot_stability(self.record, kind)


class Drift(_Check):
    """What `Tree.drift` found. A PSI under 0.1 is usually read as small, and over 0.25 as large.

    Attributes:
        psi: The population stability index of the leaves' shares.
        leaves: Each leaf's share in training (`expected`) and now (`observed`), and its `psi`.
        variables: Each variable's own `psi`, and the part of the leaves' that arises at its splits.
            `missing` and `unseen` are the shares of these rows with no value, and with a new label.
    """

    record: DriftRecord

    def __init__(self, record: DriftRecord) -> None:
        self.record = record
        self.psi = record.psi
        self.leaves = assess_text.with_rules(record.tree, record.leaves)
        self.variables = record.variables.copy()

    def plot(self) -> Figure:
        """Return the leaves' shares, in training and now."""
        from fissure.views.plots.trees.assessment import plot_drift

        return plot_drift(self.record)


def _checked(tree: Tree) -> Tree:
    if not isinstance(tree, Tree):
        raise OptionError("The first argument must be a tree from firm_tree or model_tree.")
    return tree


def _grower(tree: Tree, frame: pd.DataFrame) -> Grower:
    if any(n.stop_reason == "edited" or (n.split and n.split.edited) for n in tree.nodes):
        raise OptionError(
            "An edited tree cannot be grown again, and its own rows would flatter it. Validate it "
            "on rows that it was not grown on, or check the tree before the edits."
        )
    if tree._call is None:
        raise OptionError(
            "A loaded tree cannot be grown again, and its own rows would flatter it. Validate it "
            "on rows that it was not grown on, or repeat the call that made it and pass that tree."
        )
    return tree._call.grower(frame)
