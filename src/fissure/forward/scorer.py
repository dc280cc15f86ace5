"""Judge new rows by a search's verdict. These records hold no rows, so a file can keep them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fissure.data.expression import columns_in
from fissure.data.sample import missing_rows
from fissure.data.table import require_columns
from fissure.data.types import Label, as_label
from fissure.forward.record import SearchRecord
from fissure.forward.rule.records import Boundary
from fissure.models.inputs import Specification, new_data
from fissure.runtime.arrays import Floats, Ints


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ScorerPart:
    """The verdict of one group of rows, or of a whole table."""

    key: tuple[Label, ...] = ()
    specification: Specification
    boundary: Boundary

    @property
    def is_multivariate(self) -> bool:
        return self.boundary.reference.residual_name == "distance"

    @property
    def columns(self) -> list[str]:
        """The columns that a new row needs."""
        spec = self.specification
        designs = filter(None, [spec.design, spec.precision_design])
        names = [*spec.response.columns, *(name for design in designs for name in design.columns)]
        names += [*columns_in(spec.offset or ""), *filter(None, [spec.weights])]
        return list(dict.fromkeys(names))

    def score(self, frame: pd.DataFrame) -> Floats:
        """Return a line of residuals and one of log adjusted p-values. Missing rows have NaN."""
        scores, frame = np.full((2, len(frame)), np.nan), frame[self.columns]
        missing = missing_rows(frame, self.columns, {}).values()
        rows = np.flatnonzero(~np.logical_or.reduce(list(missing)))
        if len(rows):
            data = new_data(self.specification, frame.iloc[rows], with_response=True)
            arrays = [data.X, data.y, data.offset, data.X_precision]
            known = np.isfinite(np.column_stack([a for a in arrays if a is not None])).all(axis=1)
            known &= (data.weights > 0) & (data.y[:, 1:] > 0).all(axis=1)
            model = None if self.is_multivariate else self.specification.model
            scores[:, rows[known]] = self.boundary.score(model, data.take(known))
        return scores


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Scorer:
    """What a search has learnt, for a whole table or for each group of the columns `by`."""

    formula: str
    title: str
    by: tuple[str, ...] = ()
    tables: tuple[ScorerPart, ...]

    @classmethod
    def of(cls, records: Mapping[tuple[Label, ...], SearchRecord], by: tuple[str, ...]) -> Self:
        """Return what the searches of some groups have learnt. A whole table has the key ()."""
        tables = tuple(
            ScorerPart(key=key, specification=each.specification, boundary=each.judgement.boundary)
            for key, each in records.items()
            if each.specification
        )
        source = next(iter(records.values())).source
        return cls(formula=source.formula, title=source.title, by=by, tables=tables)

    @property
    def columns(self) -> list[str]:
        """The columns that new rows need."""
        names = [name for part in self.tables for name in part.columns]
        return list(dict.fromkeys([*self.by, *names]))

    def score(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return each row's residual or distance, adjusted p-value and verdict."""
        require_columns(frame.columns, self.columns)
        scores, first = np.full((2, len(frame)), np.nan), self.tables[0].boundary
        groups = group_rows(frame, self.by)
        for part in self.tables:
            if (rows := groups.get(part.key)) is not None:
                scores[:, rows] = part.score(frame.iloc[rows])
        columns = {
            first.reference.residual_name: scores[0],
            "p_adjusted": np.exp(scores[1]),
            "outlier": scores[1] <= math.log(first.level),
        }
        return pd.DataFrame(columns, index=frame.index)


def group_rows(frame: pd.DataFrame, by: tuple[str, ...]) -> dict[tuple[Label, ...], Ints]:
    """Return the positions of each group's rows. A row with a missing key is in none."""
    if not by:
        return {(): np.arange(len(frame))}
    indices = frame.groupby(list(by), observed=True, sort=False).indices
    keys = (key if isinstance(key, tuple) else (key,) for key in indices)
    groups = zip(keys, indices.values(), strict=True)
    return {
        tuple(map(as_label, key)): np.asarray(rows)
        for key, rows in groups
        if not any(map(pd.isna, key))
    }
