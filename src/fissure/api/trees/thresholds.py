"""The intervals of a model tree's thresholds."""

from typing import Any

import pandas as pd

from fissure.api.trees.base import TreeBase
from fissure.assess.thresholds import Threshold, threshold_intervals
from fissure.errors import OptionError
from fissure.runtime.options import check_number
from fissure.tree.records import ModelTreeRecord


class ThresholdMethods(TreeBase):
    """What a model tree says of where its cuts lie."""

    def thresholds(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return each numeric threshold with an interval, from the likelihood ratio of other cuts.

        The interval takes the variable, and the splits above it, as known.
        """
        check_number("level", level, 0, 1 - 1e-12)
        if self._training is None:
            raise OptionError("A saved tree holds no rows, so ask for thresholds() before saving.")
        tree = self.record
        assert isinstance(tree, ModelTreeRecord)
        rows: list[Any] = threshold_intervals(tree, self._training.rows, level)
        for at, (node, name, *values) in enumerate(rows):
            if tree.variable(name).is_date:
                rows[at] = (node, name, *pd.to_datetime(values, unit="s"))
        return pd.DataFrame(rows, columns=list(Threshold._fields))
