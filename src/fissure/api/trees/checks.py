"""How far a tree can be trusted: validation on new rows, and stability over subsamples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from fissure.api.result import Result
from fissure.api.trees.tree import Tree
from fissure.assess.outcomes import frequency_column
from fissure.assess.resampling import Cases
from fissure.assess.stability import StabilityRecord, stability_of
from fissure.assess.validation import ValidationRecord, validate_tree
from fissure.data.table import as_frame
from fissure.errors import OptionError
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.options import check_number
from fissure.tree.growing import Grower
from fissure.tree.records import TreeRecord
from fissure.views.text import assessment as assess_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page


def validate(
    tree: Tree,
    data: Any,
    folds: int = 10,
    *,
    holdout: float | None = None,
    seed: int = 0,
    n_threads: int | None = None,
) -> Validation:
    """Measure whether a tree predicts new rows better than the same model with no split.

    The whole search is repeated without each held-out part, so the choice of splits is validated
    too. Clusters stay whole. The parts run through joblib, and so on any backend that
    `joblib.parallel_config` names.

    Args:
        tree: A tree from `firm_tree` or `model_tree`.
        data: The table to divide, usually the one that the tree was grown on.
        folds: The number of parts for cross-validation.
        holdout: Hold out this share of the cases once, instead.
        seed: Decides the division, and the seed of each part's tree.
        n_threads: The parts to run at once, unless the table is small. By default, all cores.
    """
    check_number("folds", folds, 2, 10_000, whole=True)
    check_number("seed", seed, whole=True)
    if holdout is not None:
        check_number("holdout", holdout, 0.001, 0.999)
    inputs = _inputs(tree, data)
    return Validation(
        validate_tree(*inputs, folds=folds, holdout=holdout, seed=seed, n_threads=n_threads)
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

    def plot(self) -> Figure:
        """Return the differences in loss, with their intervals."""
        from fissure.views.plots.trees.assessment import plot_validation

        return plot_validation(self.record)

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


def _inputs(tree: Tree, data: Any) -> tuple[TreeRecord, Grower, pd.DataFrame, Cases]:
    if not isinstance(tree, Tree):
        raise OptionError("The first argument must be a tree from firm_tree or model_tree.")
    if tree._regrow is None:
        raise OptionError(
            "A loaded tree cannot be grown again on other rows. Repeat the call that made it, and "
            "pass that tree."
        )
    frame, record = as_frame(data), tree.record
    cases = Cases.of_frame(frame, frequency_column(record), record.options.get("cluster"))
    return record, tree._regrow(frame), frame, cases
