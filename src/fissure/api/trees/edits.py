"""A tree's edits. Each returns a new tree, and leaves the old one alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fissure.api.trees.base import TreeBase
from fissure.assess import edits
from fissure.assess.growers import GrowerFactory, engine_of, with_options
from fissure.assess.outcomes import frequency_column, outcomes
from fissure.assess.resampling import Cases
from fissure.assess.tuning import branch_options, level_losses, level_option
from fissure.errors import FissureError, FitError, OptionError
from fissure.mixed.refit import refit_shared
from fissure.runtime.options import as_list, check_number
from fissure.tree.records import ModelTreeRecord, Training
from fissure.tree.variances import with_variances


class EditMethods(TreeBase):
    """Steer a tree by hand. Nodes keep their ids, and new ones follow the highest.

    A loaded or streamed tree needs its training rows as `data`.
    """

    def collapse(self, node_id: int) -> Self:
        """Return the tree with a node made a leaf."""
        tree = edits.collapsed(self.record, node_id)
        if isinstance(tree, ModelTreeRecord) and tree.specification.shared and self._training:
            anew = self._anew(self._training)
            tree = anew(tree) if anew else refit_shared(tree, self._training.rows)
        return self._with(tree)

    def split(
        self,
        node_id: int,
        variable: str,
        *,
        at: Any = None,
        groups: Iterable[Any] | None = None,
        missing: int | Literal["alone"] | None = None,
        data: Any = None,
    ) -> Self:
        """Return the tree with a node split as you say, in place of any split that it has.

        The split is marked as edited. Its p-value holds for a split fixed in advance, and its
        adjusted p-value for one that was chosen by looking at the data.

        Args:
            node_id: The node.
            variable: One of the tree's variables.
            at: The upper end of each child but the last: numbers, dates or ordinal levels.
            groups: Instead, each child's levels. None among them is the missing values.
            missing: The position, from 0, of the child that takes missing values, or "alone" for
                one of their own. By default they join the largest.
            data: The training rows, if the tree does not hold them.
        """
        own = self._own_rows(data)
        asked: Any = {"at": at, "groups": groups, "missing": missing, "anew": self._anew(own)}
        return self._with(edits.split_at(self.record, own.rows, node_id, variable, **asked))

    def merge(self, nodes: Iterable[int], *, data: Any = None) -> Self:
        """Return the tree with some children of one node made one leaf, which takes the lowest id.

        The split is marked and tested afresh, as in `split`.
        """
        own = self._own_rows(data)
        return self._with(edits.merged(self.record, own.rows, as_list(nodes), self._anew(own)))

    def regrow(self, node_id: int, *, data: Any = None, **options: Any) -> Self:
        """Return the tree with the search run afresh below a node.

        The tree's level, sizes, `max_depth` and `max_leaves` hold as for the whole tree, unless
        `options` overrides them. An honest tree searches the half that chose its other splits.
        """
        record, own = self.record, self._own_rows(data)
        refusal = f"Node {record.node(node_id).id} cannot be regrown"
        factory = self._factory(refusal)
        if record.honest and (own is not self._training or frequency_column(record)):
            raise OptionError(
                f"{refusal}: an honest tree's other half is lost with frequency weights or data."
            )
        grower = engine_of(
            with_options(factory, branch_options(record, node_id, options))(own.frame)
        )
        table, choosing = grower.table, ~own.used if record.honest else own.used
        weights = (choosing & edits.rows_through(record, own.frame, node_id))[table.used].astype(
            np.float64
        )
        weights *= 1.0 if table.weights is None else table.weights
        try:
            branch = grower.grow(weights)
        except FissureError as error:
            raise FitError(f"Node {node_id} cannot be regrown. {error}") from error
        anew = self._anew(own)
        return self._with(edits.grafted(record, own.rows, node_id, branch, options, anew))

    def choose_level(
        self,
        levels: Sequence[float] = (0.0001, 0.001, 0.01, 0.05, 0.2, 0.5),
        *,
        folds: int = 5,
        seed: int = 0,
        data: Any = None,
        n_threads: int | None = None,
    ) -> Self:
        """Return the tree grown afresh at the split level that predicts held-out rows best.

        The level is FIRM's `alpha_split` or a model tree's `alpha`. A tie goes to the strictest.
        Each level's loss is in `record.options["level_losses"]`. The rest is as in `validate`.
        """
        check_number("folds", folds, 2, 10_000, whole=True)
        check_number("seed", seed, whole=True)
        for level in as_list(levels) or [None]:
            check_number("A level", level, 0, 1)
        record, own = self.record, self._own_rows(data)
        factory, name = self._factory("The level cannot be chosen"), level_option(record)
        if record.honest or own.outliers is not None:
            raise OptionError(
                "Choose the level of a plain tree, and pass it to the honest or robust one."
            )
        cases = Cases.of_frame(own.frame, frequency_column(record), record.options.get("cluster"))
        losses = level_losses(
            record,
            factory,
            own.frame,
            cases,
            sorted(as_list(levels)),
            folds=folds,
            seed=seed,
            n_threads=n_threads,
        )
        best = min(losses, key=losses.__getitem__)
        factory = with_options(factory, {name: best})
        grown = factory(own.frame).grow()
        note = f"{name} = {best:g} was chosen by {folds}-fold cross-validation."
        chosen = {"level_losses": [list(pair) for pair in losses.items()]}
        grown = replace(
            grown,
            sample=replace(record.sample, notes=(*record.sample.notes, note)),
            options={**record.options, **grown.options, **chosen},
        )
        tree = self._with(
            with_variances(grown, own.rows) if isinstance(grown, ModelTreeRecord) else grown
        )
        tree._regrow = factory
        return tree

    def _anew(self, own: Training) -> edits.Refit:
        """Return what refits a tree with a treatment, whose grower alone has the centred rows."""
        if "treatment" not in self.record.options:
            return None
        if self._regrow is None:
            raise OptionError("A loaded tree cannot adjust new leaves. Edit it before saving it.")
        grower = self._regrow(own.frame)
        table = grower.table
        weights: Any = own.used[table.used] * (1.0 if table.weights is None else table.weights)
        return lambda tree: grower.refit(tree, weights)

    def _factory(self, refusal: str) -> GrowerFactory:
        if self._regrow is None:
            raise OptionError(f"{refusal} in a loaded tree. Repeat the call that made it.")
        return self._regrow

    def _own_rows(self, data: Any) -> Training:
        if self._training is not None and data is None:
            return self._training
        frame: pd.DataFrame = self._table(data)
        return Training(frame, np.asarray(outcomes(self.record, frame).scorable))
