"""A tree's call without its table, which grows that tree and any others like it."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from fissure.assess.resampling import Cases
from fissure.data.encoding import EncodedTable
from fissure.errors import FissureError, FitError, FormulaError, OptionError
from fissure.firm import plan as firm
from fissure.firm.request import grow_tree as grow_firm_tree
from fissure.mob import request as mob
from fissure.mob.grower import ModelTreeGrower, grow_tree
from fissure.runtime.arrays import Floats
from fissure.runtime.options import check_choice
from fissure.tree.growing import Grower
from fissure.tree.records import ModelTreeRecord, Training, TreeRecord
from fissure.tree.variances import with_variances


@dataclass(frozen=True, eq=False)
class TreeCall:
    """A call of `firm_tree` or `model_tree`, and any pruning since. It can be pickled."""

    request: firm.Request | mob.Request
    _: KW_ONLY
    treatment: str | None = None
    propensity: float | str | None = None
    honest: bool = False
    robust: bool = False
    binned: bool = False
    prunings: tuple[Callable[[Any], TreeRecord], ...] = ()

    def __post_init__(self) -> None:
        for name in ("honest", "robust", "binned"):
            check_choice(name, getattr(self, name), (True, False))
        if self.robust and self.honest:
            raise OptionError(
                "honest and robust are both set, but intervals do not hold once rows are set aside "
                "for their residuals. Use robust=True to find the outliers, correct or remove "
                "them, and then use honest=True."
            )
        if self.robust and self._has_shared_terms:
            raise OptionError("robust=True takes no global_terms or random_effects. Leave one out.")
        if self.robust and self._has_treatment:
            raise OptionError("robust=True takes no treatment. Leave one out.")
        options: Any = self.request.options
        if self._has_shared_terms and (
            options.max_children > 2 or options.numeric_test != "sup_lm"
        ):
            raise OptionError(
                "max_children and numeric_test take no global_terms or random_effects. Leave "
                "one kind out."
            )

    @property
    def _has_treatment(self) -> bool:
        return self.treatment is not None or self.propensity is not None

    @property
    def _has_shared_terms(self) -> bool:
        if isinstance(self.request, firm.Request):
            return False
        return self.request.global_terms is not None or self.request.random_effects is not None

    def with_options(self, changes: Mapping[str, Any]) -> "TreeCall":
        """Return the call with some of the engine's options changed."""
        request: Any = self.request
        for name in changes:
            check_choice("The option", name, [field.name for field in fields(request.options)])
        return replace(self, request=replace(request, options=replace(request.options, **changes)))

    def then(self, prune: Callable[[Any], TreeRecord]) -> "TreeCall":
        """Return the call whose trees also go through `prune`."""
        return replace(self, prunings=(*self.prunings, prune))

    def engine(self, frame: pd.DataFrame) -> Grower:
        """Return the grower for a table, without the honest halves or the pruning."""
        request = self.request
        if isinstance(request, firm.Request):
            from fissure.firm.grower import FirmGrower

            return FirmGrower(request, frame)
        if self.binned:
            from fissure.binned.request import IN_MEMORY

            raise OptionError(
                "A tree grown on bins cannot be grown again on resamples or after an edit. "
                f"Validate it on rows that it was not grown on, or {IN_MEMORY}."
            )
        if self._has_treatment:
            from fissure.forest.tree import TreatmentGrower

            return TreatmentGrower(
                request, self.treatment, self.propensity, lambda own: TreeCall(own).engine, frame
            )
        if self._has_shared_terms:
            from fissure.mixed.grower import MixedGrower

            return MixedGrower(request, frame)
        if self.robust:
            from fissure.assess.robust import RobustGrower

            return RobustGrower(request, frame)
        return ModelTreeGrower(request, frame)

    def grower(self, frame: pd.DataFrame) -> Grower:
        """Return the grower for a table, whose trees go through every step of the call."""
        return _WholeGrower(self, frame) if self.honest or self.prunings else self.engine(frame)

    def grow(self, frame: pd.DataFrame) -> tuple[Any, Training]:
        """Return the call's own tree with its variances, and the rows of its estimates."""
        request = self.request
        if self.honest:
            grower, weights = self.engine(frame), np.zeros(len(frame))
            tree, weights[grower.table.used] = _grow_honestly(grower, None, request.seed)
            if request.weights is not None and grower.table.weights_are_counts:
                frame = frame.assign(**{request.weights: weights})
            training = Training(frame, weights > 0)
        elif isinstance(request, firm.Request):
            return grow_firm_tree(request, frame)
        elif self.robust:
            from fissure.assess.robust import robust_tree

            tree, training = robust_tree(request, frame)
        elif self._has_treatment or self._has_shared_terms:
            grower = self.engine(frame)
            tree, training = grower.grow(), Training(frame, grower.table.used)
        else:
            return grow_tree(request, frame, variances=True)
        if isinstance(tree, ModelTreeRecord):
            tree = with_variances(tree, training.rows)
        return tree, training


class _WholeGrower:
    """A `Grower` that adds a call's honest halves and pruning to its engine's."""

    def __init__(self, call: TreeCall, frame: pd.DataFrame) -> None:
        self._call, self._engine = call, call.engine(frame)
        self.table, self.runs_in_threads = self._engine.table, self._engine.runs_in_threads

    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> TreeRecord:
        if not self._call.honest:
            tree = self._engine.grow(weights, offset, seed)
        elif offset is None:
            seed = self._call.request.seed if seed is None else seed
            tree, _ = _grow_honestly(self._engine, weights, seed)
        else:
            raise OptionError("An honest tree takes no offset but that of its call.")
        for prune in self._call.prunings:
            tree = prune(tree)
        return tree

    def refit(self, tree: TreeRecord, weights: Floats) -> TreeRecord:
        return self._engine.refit(tree, weights)


def _grow_honestly(grower: Grower, weights: Floats | None, seed: int) -> tuple[TreeRecord, Floats]:
    """Choose the splits on half of the cases, and estimate on the other, which is also returned."""
    choosing, estimating = _halves(grower.table, weights, seed)
    try:
        tree = grown = grower.grow(choosing, seed=seed)
        # A value that a node never met follows its largest child, which the new sizes may change.
        for _ in range(1 + max(node.depth for node in grown.nodes)):
            before, tree = tree, grower.refit(tree, estimating)
            if _largest_children(tree, before) == _largest_children(tree, tree):
                break
    except (FormulaError, OptionError):
        raise
    except FissureError as error:
        raise FitError(f"honest=True leaves too few cases in each half. {error}") from error
    notes = (*grown.sample.notes, f"The splits were chosen on {grown.nodes[0].n:,.0f} other cases.")
    sample = replace(grown.sample, n_used=int(np.count_nonzero(choosing + estimating)), notes=notes)
    options = {**grown.options, "honest": True}
    return replace(tree, honest=True, sample=sample, options=options), estimating


def _halves(table: EncodedTable, weights: Floats | None, seed: int) -> Floats:
    """Return the weights of two random halves of the cases."""
    if weights is None:
        weights = np.ones(len(table)) if table.weights is None else table.weights
    rows, halves = weights.nonzero()[0], np.zeros((2, len(table)))
    clusters = table.clusters
    if clusters is not None:
        clusters = np.unique(clusters[rows], return_inverse=True)[1]
    is_weighted = table.weights is not None and table.weights_are_counts
    cases = Cases(weights[rows], clusters, is_weighted=is_weighted)
    halves[:, rows] = cases.divide([0.5, 0.5], np.random.default_rng(seed))
    return halves


def _largest_children(tree: TreeRecord, sized: TreeRecord) -> list[int]:
    inner = (node for node in tree.nodes if node.children)
    return [max(node.children, key=lambda child: sized.node(child).n) for node in inner]
