"""A forest in a model file. Its large arrays are little-endian bytes, in base 64."""

import base64
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fissure.forest import centring, records, trees
from fissure.runtime.files import FilePath
from fissure.storage import parts
from fissure.storage.model_file import save_record, with_states_read, without_revealing_states
from fissure.storage.values import Count, Finite, Stored, holding

_TYPES = {"float64": "<f8", "float32": "<f4", "int32": "<i4", "uint8": "u1"}


class Packed(Stored):
    """An array, with the last index varying fastest."""

    type: Literal["float64", "float32", "int32", "uint8"]
    shape: list[Count]
    base64: str

    @classmethod
    def fields_of(cls, record: Any) -> dict[str, Any]:
        content = base64.b64encode(record.astype(_TYPES[record.dtype.name]).tobytes()).decode()
        return {"type": record.dtype.name, "shape": record.shape, "base64": content}

    def restore(self) -> Any:
        values = np.frombuffer(base64.b64decode(self.base64, validate=True), _TYPES[self.type])
        return values.astype(self.type).reshape(self.shape)


@holding(trees.Trees, Packed, but="in_bag")
class Trees(Stored):
    """The splits of many trees, and means over at least three rows in each leaf."""


@holding(centring.Treatment, Packed)
class Treatment(Stored):
    """Where the treatment is in the design."""

    propensity: Finite | str | None


@holding(records.ForestRecord, Packed)
class Forest(Stored):
    """A forest."""

    findings: dict[str, Any]

    def restore(self) -> Any:
        record = with_states_read(replace(super().restore(), findings=self.findings))
        surfaces = [record.surface]
        if record.centring is not None:
            surfaces += [record.centring.baseline, *record.centring.surfaces]
            if record.centring.support is not None:
                _check(record.centring.support, len(record.bins), 1, len(record.centring.floors))
        n_terms = sum(each.terms.shape[1] for each in record.bins)
        for own in surfaces:
            if len(own.trend) != n_terms or len(own.weights) != len(own.forests):
                raise ValueError("its parts have different sizes")
            for forest in own.forests:
                _check(forest, len(record.bins), *own.trend.shape[1:])
        return record


class ForestFile(parts.Envelope):
    """A forest saved by fissure."""

    format: Literal["fissure-forest"]
    forest: Forest


def save_forest(record: records.ForestRecord, path: FilePath, *, baseline: bool) -> None:
    """Write a forest. Without `baseline`, it loses any state that gives rows away."""
    save_record("forest", record if baseline else without_revealing_states(record), path)


def _check(forest: trees.Trees, n_variables: int, q: int, m: int) -> None:
    """Make sure that every path ends in a leaf, because the kernels check no bounds."""
    roots, splits, sets, leaves = forest.roots, forest.splits, forest.sets, forest.leaves
    forms = [(array.dtype.name, array.shape[1:]) for array in (roots, splits, sets, leaves)]
    means = ("float32", (q * (q + 1) // 2 + q * m,))
    if forms != [("int32", ()), ("int32", (4,)), ("uint8", (32,)), means] or len(roots) % 2:
        raise ValueError("its trees have arrays of the wrong shape")
    nodes, children = np.append(roots, splits[:, 2:]), splits[:, 2:]
    is_sound = (
        forest.n_regressors == q
        and -len(leaves) <= nodes.min()
        and nodes.max() < len(splits)
        and ((children < 0) | (children > np.arange(len(splits))[:, np.newaxis])).all()
        and ((splits[:, 0] >= 0) & (splits[:, 0] < n_variables) & (~splits[:, 1] < len(sets))).all()
    )
    if not is_sound:
        raise ValueError("a split of one of its trees leads nowhere")
