"""How far a tree can be trusted: validation on new rows, and stability over subsamples."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from fissure.api.result import Result
from fissure.api.trees.tree import Tree
from fissure.assess.drift import DriftRecord, are_training_rows, repeated_rows
from fissure.assess.outcomes import frequency_column
from fissure.assess.resampling import Cases
from fissure.assess.stability import StabilityRecord, stability_of
from fissure.assess.validation import ValidationRecord, score_tree, validate_tree
from fissure.data.table import as_frame
from fissure.errors import OptionError
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.options import check_choice, check_number
from fissure.tree.growing import Grower
from fissure.tree.records import TreeRecord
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
            found = score_tree(record, frame[~repeated])
            return Validation(replace(found, n_repeated=int(repeated.sum())))
    inputs = _inputs(tree, frame)
    return Validation(
        validate_tree(*inputs, folds=folds or 10, holdout=holdout, seed=seed, n_threads=n_threads)
    )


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
    inputs = _inputs(tree, data)
    return Stability(
        stability_of(*inputs, n_resamples=n_resamples, share=share, seed=seed, n_threads=n_threads)
    )


class Validation(Result):
    """What `validate` found."""

    def __init__(self, record: ValidationRecord) -> None:
        self.record = record

    @property
    def losses(self) -> pd.DataFrame:
        """Each mean loss of the tree and of the unsplit model, and their difference's interval."""
        return assess_text.loss_table(self.record)

    @property
    def confusion(self) -> pd.DataFrame | None:
        """The held-out cases by actual class (rows) and predicted class, if there are classes."""
        return None if self.record.confusion is None else self.record.confusion.copy()

    @property
    def measures(self) -> pd.DataFrame | None:
        """AUC, Gini and KS of the target class, or R², and calibration, with 95% intervals."""
        return None if self.record.measures is None else self.record.measures.copy()

    @property
    def auc(self) -> float:
        """The area under the ROC curve of the target class, or NaN without classes."""
        return self._measure("AUC")

    @property
    def gini(self) -> float:
        """Twice the `auc`, less 1."""
        return self._measure("Gini")

    @property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov distance between the predictions for the target and the rest."""
        return self._measure("KS")

    @property
    def calibration(self) -> pd.DataFrame | None:
        """Expected against observed, in up to ten groups of rising prediction."""
        return None if self.record.calibration is None else self.record.calibration.copy()

    @property
    def leaves(self) -> pd.DataFrame | None:
        """Expected against observed by leaf, if the tree was scored as it stands."""
        leaves = self.record.leaves
        return None if leaves is None else assess_text.with_rules(self.record.tree, leaves)

    def _measure(self, name: str) -> float:
        table = self.record.measures
        return (
            math.nan
            if table is None
            else float(table.set_index("measure")["estimate"].get(name, math.nan))
        )

    def plot(self, kind: Literal["losses", "calibration"] = "losses") -> Figure:
        """Return the differences in loss, or observed against expected, with their intervals."""
        from fissure.views.plots.trees.assessment import plot_calibration, plot_validation

        check_choice("kind", kind, ("losses", "calibration"))
        return (plot_validation if kind == "losses" else plot_calibration)(self.record)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values."""
        return assess_text.validation_dict(self.record)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.assessment import check_page

        return check_page(self.record, **options)

    def __str__(self) -> str:
        return assess_text.validation_text(self.record)


class Stability(Result):
    """What `stability` found."""

    def __init__(self, record: StabilityRecord) -> None:
        self.record = record

    @property
    def variables(self) -> pd.DataFrame:
        """The share of resampled trees that split on each variable, anywhere and at the root."""
        return self.record.variables.copy()

    @property
    def cutpoints(self) -> pd.DataFrame:
        """The share of resampled trees that cut each ordered variable at each value."""
        return self.record.cutpoints.copy()

    @property
    def together(self) -> pd.DataFrame:
        """Leaf by leaf, the chance that a case from each shares a leaf in a resampled tree."""
        return self.record.together.copy()

    @property
    def n_leaves(self) -> Ints:
        """The number of leaves of each resampled tree."""
        return self.record.n_leaves.copy()

    @property
    def agreement(self) -> Floats:
        """Each resampled tree's adjusted Rand index with the tree."""
        return self.record.agreement.copy()

    def plot(self, kind: Literal["variables", "cutpoints", "together"] = "variables") -> Figure:
        """Return a picture of the table of that name."""
        from fissure.views.plots.trees.assessment import plot_stability

        return plot_stability(self.record, kind)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values."""
        return assess_text.stability_dict(self.record)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.assessment import check_page

        return check_page(self.record, **options)

    def __str__(self) -> str:
        return assess_text.stability_text(self.record)


class Drift(Result):
    """What `Tree.drift` found. A PSI under 0.1 is usually read as small, and over 0.25 as large."""

    def __init__(self, record: DriftRecord) -> None:
        self.record = record

    @property
    def psi(self) -> float:
        """The population stability index of the leaves' shares."""
        return self.record.psi

    @property
    def leaves(self) -> pd.DataFrame:
        """Each leaf's share in training (`expected`) and now (`observed`), and its part of PSI."""
        return assess_text.with_rules(self.record.tree, self.record.leaves)

    @property
    def variables(self) -> pd.DataFrame:
        """Each variable's own `psi`, and the part of the leaves' that arises at its splits.

        `missing` and `unseen` are the shares of these rows with no value, and with a new label.
        """
        return self.record.variables.copy()

    def plot(self) -> Figure:
        """Return the leaves' shares, in training and now."""
        from fissure.views.plots.trees.assessment import plot_drift

        return plot_drift(self.record)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values."""
        return assess_text.drift_dict(self.record)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.assessment import check_page

        return check_page(self.record, **options)

    def __str__(self) -> str:
        return assess_text.drift_text(self.record)


def _checked(tree: Tree) -> Tree:
    if not isinstance(tree, Tree):
        raise OptionError("The first argument must be a tree from firm_tree or model_tree.")
    return tree


def _inputs(tree: Tree, data: Any) -> tuple[TreeRecord, Grower, pd.DataFrame, Cases]:
    record = _checked(tree).record
    if any(n.stop_reason == "edited" or (n.split and n.split.edited) for n in record.nodes):
        raise OptionError(
            "An edited tree cannot be grown again, and its own rows would flatter it. Validate it "
            "on rows that it was not grown on, or check the tree before the edits."
        )
    if tree._regrow is None:
        raise OptionError(
            "A loaded tree cannot be grown again, and its own rows would flatter it. Validate it "
            "on rows that it was not grown on, or repeat the call that made it and pass that tree."
        )
    frame = as_frame(data)
    cases = Cases.of_frame(frame, frequency_column(record), record.options.get("cluster"))
    return record, tree._regrow(frame), frame, cases
