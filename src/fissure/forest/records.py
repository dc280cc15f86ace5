"""The frozen record of a forest, and what it gives some rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fissure.data.encoding import encode
from fissure.data.sample import Sample
from fissure.data.table import require_columns
from fissure.forest.bins import Bins, code_table
from fissure.forest.cases import Cases
from fissure.forest.centring import Centred, Centring
from fissure.forest.surface import Fitted, Surface
from fissure.mob.request import EncodedCall
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.inputs import Specification, new_data
from fissure.runtime.arrays import Array, Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class ForestRecord:
    """A forest, without its training rows."""

    formula: str
    specification: Specification
    sample: Sample
    options: Mapping[str, Any]
    bins: tuple[Bins, ...]
    fit: Fit  # the constant coefficients
    surface: Surface
    loadings: Floats  # turn θ into changes of the design's coefficients, or else of the fit's
    has_one_predictor: bool  # which of the two
    centring: Centring | None = None
    findings: Mapping[str, Any] | None = None  # what a saved forest cannot work out again

    @property
    def model(self) -> NodeModel:
        """The model whose coefficients vary."""
        return self.specification.model

    @property
    def treatment_names(self) -> list[str]:
        """The names of the treatment's coefficients."""
        columns = self.centring.treatment.columns if self.centring else ()
        return [self.specification.design.names[column] for column in columns]

    def codes(self, frame: pd.DataFrame) -> Array:
        """Return the variables' codes in new rows."""
        variables = [each.variable for each in self.bins]
        require_columns(frame.columns, [variable.name for variable in variables])
        return code_table(self.bins, (encode(each, frame[each.name]) for each in variables))


class Rows(NamedTuple):
    """What a forest gives some rows. Those from `propensities` on need a treatment."""

    data: ModelData
    theta: Floats
    propensities: Floats = np.empty((0, 0))
    baseline: Floats = np.empty(0)
    squared_errors: Floats = np.empty((0, 0, 0))


class ForestTraining(NamedTuple):
    """The table that a forest was grown on, and its out-of-bag results for the cases."""

    frame: pd.DataFrame
    call: EncodedCall
    cases: Cases
    Z: Floats
    fitted: Fitted
    centred: Centred | None

    @property
    def of_cases(self) -> Rows:
        """The out-of-bag results for each case."""
        rows = Rows(self.cases.data, self.fitted.theta)
        if self.centred is None:
            return rows
        return Rows(*rows[:2], *self.centred[1:3], self.fitted.squared_errors)

    @property
    def of_rows(self) -> Rows:
        """The same for each row used."""
        arrays = (self.cases.by_row(each) if len(each) else each for each in self.of_cases[1:])
        return Rows(self.call.data, *arrays)


def new_rows(
    record: ForestRecord, frame: pd.DataFrame, *, errors: bool, response: bool, baseline: bool
) -> Rows:
    """Send new rows down the trees. An effect on the link scale needs no `baseline`."""
    codes, centring = record.codes(frame), record.centring
    data = new_data(record.specification, frame, with_response=response)
    if centring is None:
        return Rows(data, record.surface.at(record.bins, codes))
    propensities, level = np.zeros((len(frame), len(centring.floors))), np.zeros(len(frame))
    if baseline or (centring.floors > 0).any():
        propensities = centring.propensities(record.bins, codes, data.X, frame)
    if baseline:
        level = centring.baseline.at(record.bins, codes)[:, 0, 0]
        level += centring.treatment.others(data.X) @ centring.slopes
    if not errors:
        return Rows(data, record.surface.at(record.bins, codes), propensities, level)
    theta, squared_errors = record.surface.with_errors(record.bins, codes)
    return Rows(data, theta, propensities, level, squared_errors)


def changes(record: ForestRecord, rows: Rows) -> Floats:
    """Return what each row adds to the constant coefficients, as `loadings` orders them."""
    found = rows.theta.reshape(len(rows.theta), record.loadings.shape[1]) @ record.loadings.T
    if record.centring is not None:
        treatment = record.centring.treatment
        effects = link_effects(record, rows)
        found[:, 0] += rows.baseline - (effects * treatment.means(rows.propensities)).sum(axis=1)
    return found


def link_effects(record: ForestRecord, rows: Rows) -> Floats:
    """Return each row's τ, with a column for each of the treatment's coefficients."""
    places = [record.fit.names.index(name) for name in record.treatment_names]
    return record.fit.coefficients[places] + rows.theta[:, 1:, 0]


def coefficients(record: ForestRecord, rows: Rows) -> Floats:
    """Return each row's coefficients, by the fit's names."""
    found, names = changes(record, rows), record.specification.design.names
    if record.has_one_predictor:
        found = found @ np.equal.outer(np.array(names), np.array(record.fit.names))
    found, matrix = record.fit.coefficients + found, record.specification.coefficient_map()
    return found if matrix is None else np.nan_to_num(found) @ matrix.T + 0 * found


def predict(record: ForestRecord, rows: Rows, kind: str, at: Floats | None = None) -> Array:
    """Return what the model predicts for each row, under that row's own coefficients."""
    model, data = record.model, rows.data
    if record.has_one_predictor:
        offset = data.offset + np.einsum("ij,ij->i", data.X, changes(record, rows))
        return model.predict(record.fit, replace(data, offset=offset), kind, at)
    parts = [
        model.predict(replace(record.fit, coefficients=own), data.take(slice(i, i + 1)), kind, at)
        for i, own in enumerate(coefficients(record, rows))
    ]
    return np.concatenate(parts) if parts else model.predict(record.fit, data, kind, at)
