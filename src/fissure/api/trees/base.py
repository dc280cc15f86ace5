"""What a tree holds, and how it reads the rows that its methods are given."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

import pandas as pd

from fissure.api.result import Result
from fissure.assess.growers import GrowerFactory
from fissure.assess.outcomes import Outcomes, outcomes
from fissure.data.table import as_frame
from fissure.errors import OptionError
from fissure.models.inputs import input_variables
from fissure.runtime.options import as_list
from fissure.tree import prediction
from fissure.tree.privacy import pickled_state
from fissure.tree.records import AnyNode, BaseRecord, ModelTreeRecord, Training, TreeRecord


class TreeBase(Result):
    """The base of `Tree` and of its groups of methods."""

    def __init__(
        self,
        record: TreeRecord,
        training: Training | None = None,
        regrow: GrowerFactory | None = None,
    ) -> None:
        self.record = record
        self._training = training
        self._regrow = regrow  # makes a grower of the tree's call, for any table

    def __getstate__(self) -> dict[str, Any]:
        return pickled_state(vars(self))

    def _with(self, record: TreeRecord) -> Self:
        tree = object.__new__(type(self))
        vars(tree).update(vars(self), record=record)
        return tree

    def _select(
        self, ids: Iterable[int] | None, default: tuple[AnyNode, ...]
    ) -> tuple[AnyNode, ...]:
        record: BaseRecord[Any] = self.record
        return default if ids is None else tuple(map(record.node, as_list(ids)))

    def _new_rows(self, data: Any, kinds: Sequence[str]) -> pd.DataFrame:
        """Return a table or, of a file, the columns needed, each read as in training."""
        if not isinstance(data, str | os.PathLike):
            return as_frame(data)
        from fissure.data.reading import read

        columns, variables = prediction.inputs_of(self.record, kinds)
        return read(data, columns=columns, variables=variables)

    def _outcomes(self, data: Any) -> Outcomes:
        return outcomes(self.record, self._table(data), is_training=data is None)

    def _table(self, data: Any, **options: Any) -> pd.DataFrame:
        """Return a table, a file with the tree's variables read as in training, or its own rows."""
        if isinstance(data, str | os.PathLike):
            from fissure.data.reading import read

            known = [v for v in self.record.variables if v.kind == "numeric" or v.levels]
            if isinstance(self.record, ModelTreeRecord):
                known += input_variables(self.record.specification)
            else:
                known.append(self.record.target.variable)
            return read(data, variables=known, **options)
        if data is not None:
            return as_frame(data)
        if self._training is None:
            raise OptionError("This tree does not hold its training rows. Pass them as data.")
        return self._training.rows
