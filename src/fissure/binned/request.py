"""From a call of `model_tree` on a file, a Dask DataFrame or a table, to a tree grown on bins."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fissure.binned.growth import Builder
from fissure.binned.passes import Block
from fissure.data.expression import quote
from fissure.data.formula import Response, Term, columns_of, parse_formula
from fissure.data.jobs import Job
from fissure.data.sample import Sample, missing_rows, terms_without_identifiers
from fissure.data.sources import Memory, Source
from fissure.data.table import declared_types, require_columns
from fissure.data.types import Types
from fissure.errors import DataError, OptionError
from fissure.firm import coding, packing
from fissure.firm import plan as firm
from fissure.mob.criteria import finished
from fissure.mob.options import ModelTreeOptions
from fissure.mob.request import Request, partitioning_names
from fissure.models.inputs import (
    Prepared,
    Specification,
    new_data,
    offset_columns,
    prepare,
    response_columns,
)
from fissure.models.regression.glm import GLM
from fissure.runtime.arrays import Bools
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelTreeRecord, Training

IN_MEMORY = "grow the tree in memory (stream=False, or a Dask DataFrame's compute(), and no binned)"
_FIXED = (
    *("max_features", "test_coefficients", "multiway", "threshold", "covariance", "ties"),
    *("separation", "max_children", "numeric_test"),
)
_EXAMPLE_ROWS = 5_000
_MOST_VALUES = 1_000  # of a column, beyond which it is taken to hold no levels
_NO_RESPONSE = "(no response)"  # FIRM's packing wants one


class NeedsRowsError(OptionError):
    """The table's columns, and not just the call, show that it cannot grow on bins."""


def unsupported(request: Request, others: Mapping[str, Any]) -> str | None:
    """Name what a call asks for that needs the rows in memory. `others` are further arguments."""
    if not (request.model.is_least_squares or request.model.glm is request.model):
        return f"the {request.model.title} model, which is no linear model or GLM"
    options, usual = request.options, ModelTreeOptions()
    given = {"rules": request.rules != "calibrated" and request.rules, **others}
    given |= {n: getattr(request, n) for n in ("cluster", "global_terms", "random_effects")}
    given |= {n: getattr(options, n) for n in _FIXED if getattr(options, n) != getattr(usual, n)}
    given["ordinal_test"] = options.ordinal_test == "l2" and "l2"
    return next((f"{name}={value!r}" for name, value in given.items() if value), None)


def grow_in_memory(
    request: Request, types: Types | None, frame: pd.DataFrame
) -> tuple[ModelTreeRecord, Training]:
    """Grow a tree on the bins of a table in memory."""
    call = Call.of(request, types, frame, is_whole=True)
    return call.grow(Memory(call.pack(frame))), Training(frame, call.select(frame)[0])


class _Part(NamedTuple):
    """The usable rows of one part."""

    variables: packing.Part
    inputs: pd.DataFrame  # the model's columns


@dataclass(frozen=True)
class Call:
    """What to take from each part of a table, and how to grow a tree on that."""

    request: Request
    response: Response
    terms: tuple[Term, ...]
    inputs: list[str]
    plan: packing.Plan

    @classmethod
    def of(
        cls, request: Request, types: Types | None, head: pd.DataFrame, *, is_whole: bool
    ) -> "Call":
        """Read the formula and the types, from the whole table or its first rows."""
        request = replace(request, types=declared_types(head, types))
        reserved = [*filter(None, [request.weights]), *offset_columns(request.offset, head.columns)]
        require_columns(head.columns, reserved)
        formula = parse_formula(request.formula, head.columns, reserved, max_parts=2)
        names, notes = partitioning_names(request, formula, head)
        terms: tuple[Term, ...] = ((),)
        if len(formula.parts) > 1:
            terms, more = terms_without_identifiers(head, formula, request.types, trust_named=True)
            notes += more
        call = firm.Request(
            formula=f"{quote(_NO_RESPONSE)} ~ {' + '.join(map(quote, names))}",
            types=request.types,
            weights=request.weights if request.weights_are_counts else None,
            weight_type=request.weight_type,
            n_threads=request.n_threads,
        )
        plan = firm.plan_of(call, head.assign(**{_NO_RESPONSE: 0.0}), is_whole=is_whole)
        plan = replace(plan, notes=tuple(notes))
        inputs = list(dict.fromkeys([*formula.response.columns, *columns_of(terms), *reserved]))
        return cls(request, formula.response, terms, inputs, plan)

    @classmethod
    def job(cls, request: Request, types: Types | None, head: pd.DataFrame) -> Job[ModelTreeRecord]:
        """Return the job for a table in parts, given its first rows."""
        call = cls.of(request, types, head, is_whole=False)
        return Job(call.columns, call.pack, call.grow)

    @property
    def columns(self) -> list[str]:
        """The columns to read."""
        return list(dict.fromkeys([*self.inputs, *(spec.name for spec in self.plan.predictors)]))

    def select(self, frame: pd.DataFrame) -> tuple[Bools, Sample]:
        """Return which rows can be used, and their counts."""
        request = self.request
        needed = self.columns if request.options.missing == "drop" else self.inputs
        reasons = missing_rows(frame, needed, request.types)
        found = packing.select_rows(frame, self.response, request.weights, request.types, reasons)
        return found[:2]

    def pack(self, frame: pd.DataFrame) -> _Part:
        """Drop the rows that cannot be used, and pack the variables to split on."""
        keep, sample = self.select(frame)
        frame = frame.loc[keep, self.columns] if sample.dropped else frame
        part = packing.pack_part(self.plan, frame.assign(**{_NO_RESPONSE: np.int8(0)}))
        return _Part(replace(part, sample=sample), frame[self.inputs])

    @one_blas_thread()
    def grow(self, parts: Source) -> ModelTreeRecord:
        """Grow and prune a tree on packed parts."""
        request = self.request
        found = coding.learn_coding(self.plan, parts, operator.attrgetter("variables"))
        if found.design.time is not None and request.options.calibrate:
            raise NeedsRowsError(
                f"Column {found.variables[found.design.time].name!r} puts the rows in time order, "
                "and a tree grown on bins cannot allow for serial correlation. Take it out of the "
                f"formula, set calibrate=False if the rows are independent, or {IN_MEMORY}."
            )
        prepared = self._prepare(parts.reduce(self._examples_of, self._joined_examples))
        spec, data, options = prepared.specification, prepared.data, {}
        if found.design.is_sampling:
            spec = replace(spec, weights_are_counts=False, sampling_scale=1 / found.weight_scale)
        blocks = parts.map(partial(self._encode, found, spec))
        if found.design.is_sampling:
            options["design_effect"] = blocks.reduce(_squares, operator.add) / found.moments.size
        starts: list[Any] = [
            np.linalg.lstsq(data.X, np.broadcast_to(np.nan_to_num(rough[0]), len(data)))[0]
            for rough in (spec.model.glm or GLM()).starts(data)
        ]
        builder = Builder(spec, found.variables, request.options, blocks, found.moments.size)
        nodes = builder.grow(starts)
        notes = (*prepared.sample.notes, *found.sample.notes, "Numbers were cut between bins.")
        has_bins = any(variable.kind == "numeric" for variable in found.variables)
        record = request.record(
            spec,
            (replace(variable, cutpoints=None) for variable in found.variables),
            replace(found.sample, notes=notes if has_bins else notes[:-1]),
            nodes,
            binned=True,
            min_child_size=builder.options.min_child_size,
            **options,
        )
        return finished(record, builder.options)

    def _prepare(self, examples: pd.DataFrame) -> Prepared:
        request = self.request
        prepared = prepare(
            request.model,
            self.response,
            self.terms,
            examples,
            request.types,
            offset=request.offset,
            weights=request.weights,
            weights_are_counts=request.weights_are_counts,
            centre=True,
        )
        for factor in prepared.specification.design.factors:
            if factor.states:
                raise NeedsRowsError(
                    f"The term {factor.expression!r} learns from all the rows at once, which a "
                    "tree grown on bins never holds. Write it out, as in x + I(x**2), or "
                    f"{IN_MEMORY}."
                )
        return prepared

    def _examples(self, inputs: pd.DataFrame) -> pd.DataFrame:
        """Return evenly spaced rows, and one with each level or class, to learn the design from."""
        kept = np.zeros(len(inputs), dtype=bool)
        kept[:: 1 + len(inputs) // _EXAMPLE_ROWS] = True
        responses = response_columns(self.response, inputs, self.request.types).columns
        for column in (*responses, *(inputs[name] for name in self.inputs)):
            if column.iloc[: 4 * _MOST_VALUES].nunique() <= _MOST_VALUES:
                kept[np.flatnonzero(~column.duplicated())[: _MOST_VALUES + 1]] = True
        return inputs[kept]

    def _examples_of(self, part: _Part) -> pd.DataFrame:
        return self._examples(part.inputs)

    def _joined_examples(self, a: pd.DataFrame, b: pd.DataFrame) -> pd.DataFrame:
        return self._examples(pd.concat([a, b])) if len(a) and len(b) else max(a, b, key=len)

    def _encode(self, found: coding.Coding, spec: Specification, part: _Part) -> Block:
        data = new_data(spec, part.inputs, with_response=True)
        if (is_void := ~np.isfinite(data.X.sum(axis=1) + data.y[:, 0] + data.offset)).any():
            raise DataError(
                f"The formula has no finite value in row {part.inputs.index[is_void.argmax()]}. "
                "Correct or remove that row."
            )
        return Block(coding.encode_part(self.plan, found, part.variables).codes, data)


def _squares(block: Block) -> float:
    return float(block.data.weights @ block.data.weights)
