"""The regressor on the horizontal axis of a model tree's panels, and the fits along it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.data.encoding import encode
from fissure.data.expression import display_name
from fissure.data.formula import columns_of
from fissure.data.types import Variable
from fissure.models.base import ModelData
from fissure.models.inputs import Specification, new_data
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.options import check_choice
from fissure.tree.records import ModelNode, ModelTreeRecord, Training
from fissure.views.plots.trees.panels import rows_by_tip

_MOST_LEVELS = 30
_ROWS_AVERAGED = 40  # of a tip, to find the mean design at each value of a regressor


class Regressor:
    """One regressor's values in each tip, and the tip's mean design as that regressor varies.

    Attributes:
        name: The axis's title. It is empty if the model has no regressors.
        levels: Its categories, or None if it is numeric. With no regressors there is one level.
        data: The training rows, if the tree has them.
        x: Each of those rows' value, or the code of its level.
        rows: By tip, positions in `data`.
        can_be_drawn: Without rows, that needs levels that every tip is known to hold.
    """

    def __init__(
        self,
        tree: ModelTreeRecord,
        training: Training | None,
        tips: Sequence[ModelNode],
        column: str | None,
    ) -> None:
        spec = self._spec = tree.specification
        if column is not None:
            check_choice("regressor", column, spec.design.columns)
        self._column = column = column or next(iter(spec.design.columns), None)
        variable = _variable_of(spec, column)
        self._matrix_column = _sole_matrix_column(spec, variable)
        self.name, self.is_date = column or "", variable.is_date
        self.levels = None if variable.kind == "numeric" else variable.levels
        own = {self.name}
        if (at := self._matrix_column) is not None:
            self.name = display_name(spec.design.names[at])
            self.is_date &= self.name == column
            own = set(columns_of([spec.design.terms[spec.design.term_of_column[at]]]))
        others = {*spec.design.columns, *(spec.precision_design or spec.design).columns}
        others |= set(spec.shared.regressors if spec.shared else ())
        self._stands_alone = others <= own and spec.offset is None
        is_complete = not any(np.isnan(tip.fit.coefficients).any() for tip in tips)
        needs_no_rows = self.levels is not None and self._stands_alone and is_complete
        has_room = len(self.levels or ()) <= _MOST_LEVELS
        self.can_be_drawn = has_room and (training is not None or needs_no_rows)

        self.data: ModelData | None = None
        self.x = np.empty(0)
        self.rows: dict[int, Ints] = {tip.id: np.arange(0) for tip in tips}
        if training is not None:
            self.frame, self.rows = training.rows, rows_by_tip(tree, training, tips)
            self.data = new_data(spec, self.frame, with_response=True)
            if self._matrix_column is not None:
                self.x = self.data.X[:, self._matrix_column]
            elif column is not None:
                self.x = encode(variable, self.frame[column])
            else:
                self.x = np.zeros(len(self.data))

    @property
    def caveat(self) -> str:
        """What a reader must know about a fitted curve."""
        if strata := self._spec.strata:
            return f"Fits are for the {strata.name} with most events, at the node's means."
        return "" if self._stands_alone else "Fits hold the other terms at their means in the node."

    def levels_in(self, node: ModelNode) -> Ints:
        """Return the codes of the levels that a tip holds."""
        if self.data is None:
            return np.arange(len(self.levels or ()))
        return np.flatnonzero(np.bincount(self.x[self.rows[node.id]].astype(np.intp)))

    def mean(self, node: ModelNode) -> ModelData:
        """Return one row with every term at its mean in a tip."""
        assert self.data is not None
        own = self.data.take(self.rows[node.id])
        return _averaged(own, own.weights, 1)

    def along(self, node: ModelNode, values: Floats | Ints) -> ModelData:
        """Return a row for each value or code, with all else at its mean in the tip."""
        if self.data is None:
            return self._encoded(pd.DataFrame(index=[0]), values)
        rows = self.rows[node.id]
        if self._matrix_column is not None:
            varied = self.mean(node).take(np.zeros(len(values), dtype=np.intp))
            varied.X[:, self._matrix_column] = values
            return varied
        some = rows[spread_sample(len(rows), _ROWS_AVERAGED)]
        varied = self._encoded(self.frame.iloc[some], values)
        return _averaged(varied, self.data.weights[some], len(values))

    def _encoded(self, rows: pd.DataFrame, values: Floats | Ints) -> ModelData:
        """Encode a copy of the rows for each value of the regressor."""
        copies = rows.iloc[np.tile(np.arange(len(rows)), len(values))].reset_index(drop=True)
        if self._column is not None:
            cells = np.repeat(values, len(rows))
            if self.levels is not None:
                cells = np.array(self.levels, dtype=object)[cells.astype(np.intp)]
            copies[self._column] = pd.to_datetime(cells, unit="s") if self.is_date else cells
        return new_data(replace(self._spec, strata=None), copies, with_response=False)


def spread_sample(n_rows: int, most: int) -> Ints:
    """Return the positions of at most `most` rows, the same ones every time."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))


def _variable_of(spec: Specification, column: str | None) -> Variable:
    if column is None:
        return Variable(name="", kind="nominal", levels=("",))
    variables = (factor.variable for factor in spec.design.factors if factor.variable)
    return next((v for v in variables if v.name == column), Variable(name=column, kind="numeric"))


def _sole_matrix_column(spec: Specification, variable: Variable) -> int | None:
    """Return the one column of the design that depends on a number, such as that of log(x)."""
    design = spec.design
    terms = [at for at, term in enumerate(design.terms) if variable.name in columns_of([term])]
    columns = [at for at, term in enumerate(design.term_of_column) if term in terms]
    is_plain = len(columns) == 1 and len(design.terms[terms[0]]) == 1
    is_plain = is_plain and design.is_as_written(columns[0])
    return columns[0] if is_plain and variable.kind == "numeric" else None


def _averaged(data: ModelData, weights: Floats, n_groups: int) -> ModelData:
    """Return the weighted mean of each of some consecutive groups of rows."""

    def mean(array: Floats) -> Floats:
        groups = array.reshape(n_groups, len(weights), *array.shape[1:])
        return np.average(groups, axis=1, weights=weights)

    return replace(
        data,
        y=np.full((n_groups, data.y.shape[1]), np.nan),
        X=mean(data.X),
        weights=np.ones(n_groups),
        offset=mean(data.offset),
        strata=None,
        X_precision=None if data.X_precision is None else mean(data.X_precision),
    )
