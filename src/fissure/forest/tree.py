"""Grow a model tree for a treatment's effect, on the centred treatment and response.

The tree that comes out is in the user's own terms. A leaf keeps its adjusted effect, and its
intercept is fitted again without m(x), so that it predicts and exports like any other.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.design import Design
from fissure.data.expression import quote
from fissure.data.formula import split_outside_brackets
from fissure.errors import FitError, FormulaError, OptionError
from fissure.forest.cases import cases_of
from fissure.forest.centring import LEAST_OVERLAP, Treatment, centre, encode_with_treatment
from fissure.forest.estimates import treatment_columns
from fissure.inference.sandwich import Variance
from fissure.mixed.terms import AS_GIVEN, written_terms
from fissure.mob.request import EncodedCall, Request, encode_call
from fissure.models.base import Fit, ModelData
from fissure.models.inputs import Specification, new_data
from fissure.models.numerics.matrices import block_diagonal, mapped_covariance
from fissure.models.regression.two_part import ZERO_PREFIX
from fissure.runtime.arrays import Bools, Floats
from fissure.runtime.blas import one_blas_thread
from fissure.runtime.threads import thread_budget
from fissure.tree.growing import Grower
from fissure.tree.records import ModelNode, ModelTreeRecord, TreeRecord
from fissure.tree.routing import apply_tree, rows_by_node
from fissure.tree.variances import with_variances

_OFFSET = "(baseline)"


def centred_call(
    call: EncodedCall, frame: pd.DataFrame, treatment: Treatment, means: Floats, baseline: Floats
) -> tuple[Request, pd.DataFrame]:
    """Return an ordinary call that tests the centred treatment, given e(x) and m(x) by row."""
    request, design = call.request, call.specification.design
    names = [design.names[column] for column in treatment.columns]
    variables = [column.variable.name for column in call.table.columns]
    for name in set(names) & {*variables, *design.columns} - {treatment.name}:
        raise FormulaError(f"Column {name!r} has the name of a treatment's arm. Rename it.")
    added = np.full((len(frame), len(names) + 1), np.nan)
    added[call.table.used, :-1] = call.data.X[:, treatment.columns] - means
    added[call.table.used, -1] = call.data.offset + baseline

    def centred(part: Design) -> str:
        terms = [":".join(term) or "1" for term in part.terms]
        if names[0] in part.names:
            terms[part.term_of_column[part.names.index(names[0])]] = " + ".join(map(quote, names))
        return " + ".join(terms)

    response, right = split_outside_brackets(request.formula, "~")
    middle = split_outside_brackets(right, "|")[1:-1]
    if (second := call.specification.precision_design) and treatment.name in second.columns:
        if [second.names[column] for column in treatment_columns(second, treatment.name)] != names:
            raise FormulaError(f"Write {treatment.name!r} alike in both parts of the model.")
        middle = [centred(second)]
    parts = [centred(design), *middle, " + ".join(map(quote, variables))]
    tested = names + _in_zeros(call.specification, names)
    request = replace(
        request,
        formula=f"{response} ~ {' | '.join(parts)}",
        offset=_OFFSET,
        types={name: kind for name, kind in request.types.items() if name not in names},
        options=replace(
            request.options, test_coefficients=request.options.test_coefficients or tested
        ),
    )
    return request, frame.assign(**dict(zip([*names, _OFFSET], added.T, strict=True)))


def _in_zeros(specification: Specification, names: list[str]) -> list[str]:
    """Return the treatment's coefficients for the zeros, if the model has a part for those."""
    second = specification.precision_design
    if second is None or not specification.model.repeats_regressors:
        return []
    return [ZERO_PREFIX + name for name in names if name in second.names]


def _with_terms(specification: Specification, of: Specification) -> Specification:
    return replace(
        specification, design=of.design, precision_design=of.precision_design, offset=of.offset
    )


class TreatmentGrower:
    """Centres the table once, and then grows trees with whatever grower the call would have."""

    @one_blas_thread()
    def __init__(
        self,
        request: Request,
        name: Any,
        propensity: Any,
        growers: Callable[[Request], Callable[[pd.DataFrame], Grower]],
        frame: pd.DataFrame,
    ) -> None:
        if name is None:
            raise OptionError("propensity is given, but no treatment. Name that too.")
        self._formula = request.formula
        call, treatment = encode_with_treatment(request, frame, name, propensity)
        adjusted, within = call, treatment
        if request.global_terms is not None:
            left, right = split_outside_brackets(request.formula, "~")
            request = replace(request, formula=f"{left} ~ {request.global_terms} + {right}")
            adjusted, within = encode_with_treatment(request, frame, name, propensity)
        if request.random_effects is not None and request.cluster is None:
            outer = written_terms(request.random_effects)[0].columns[0]
            column = frame.loc[call.table.used, outer]
            table = replace(adjusted.table, clusters=pd.factorize(column)[0])
            adjusted = replace(adjusted, table=table)
        cases = cases_of(adjusted, with_steps=True)
        with thread_budget(request.n_threads):
            centred = centre(adjusted, cases, within, frame)
        propensities = cases.by_row(centred.propensities)
        self._means = treatment.means(propensities)
        self._overlaps = centred.centring.overlaps(propensities)
        raw = frame[treatment.name]
        frame = frame.assign(**{AS_GIVEN + treatment.name: raw})
        request, frame = centred_call(
            call, frame, treatment, self._means, cases.by_row(centred.baseline)
        )
        self._inner = growers(request)(frame)
        self._centred = encode_call(request, frame).specification
        self.table, self.runs_in_threads = self._inner.table, self._inner.runs_in_threads
        self._call, self._treatment, self._notes = call, treatment, centred.notes
        self._rows, self._raw = frame[self.table.used], raw[self.table.used].to_numpy()

    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> ModelTreeRecord:
        """Grow and prune a tree."""
        tree, sample = self._inner.grow(weights, offset, seed), self._call.sample
        notes = dict.fromkeys([*sample.notes, *tree.sample.notes, *self._notes])
        sample = replace(sample, n_used=tree.sample.n_used, notes=tuple(notes))
        return self._uncentred(replace(tree, sample=sample), weights)

    def refit(self, tree: TreeRecord, weights: Floats) -> ModelTreeRecord:
        """Return the tree with its splits and tests, but the sizes and estimates of these rows."""
        assert isinstance(tree, ModelTreeRecord)
        specification = _with_terms(tree.specification, self._centred)
        options = {name: value for name, value in tree.options.items() if name != "treatment"}
        tree = replace(tree, specification=specification, options=options)
        return self._uncentred(self._inner.refit(tree, weights), weights)

    def _uncentred(self, tree: Any, weights: Floats | None) -> ModelTreeRecord:
        own, treatment, rows = self._call.specification, self._treatment, self._rows
        kept = np.arange(len(rows)) if weights is None else np.flatnonzero(weights)
        if weights is not None and own.weights is not None:
            rows = rows.assign(**{own.weights: weights * (own.sampling_scale or 1.0)})
        rows = rows.iloc[kept]
        tree = with_variances(tree, rows)
        specification = _with_terms(tree.specification, own)
        raw = rows.assign(**{treatment.name: self._raw[kept]})
        data = new_data(specification, raw, with_response=True)
        reaching = rows_by_node(tree, apply_tree(tree, rows, "largest"))
        fits, jacobians = {}, {}
        for node in tree.nodes:
            at = kept[reaching[node.id]]
            fits[node.id], jacobians[node.id] = self._leaf(
                node.fit, data.take(reaching[node.id]), self._means[at], self._overlaps[at]
            )

        def uncentred(node: ModelNode) -> ModelNode:
            below = [jacobians[child] for child in node.children] or [np.eye(0)]
            return replace(
                node,
                fit=fits[node.id],
                variance=_mapped(node.variance, jacobians[node.id]),
                children_variance=_mapped(node.children_variance, block_diagonal(*below)),
            )

        options = {"treatment": treatment.name, "propensity": treatment.propensity}
        return replace(
            tree,
            formula=self._formula,
            nodes=tuple(map(uncentred, tree.nodes)),
            specification=specification,
            options={**tree.options, **options, "arms": list(treatment.arms)},
        )

    def _leaf(
        self, fit: Fit, data: ModelData, means: Floats, overlaps: Bools
    ) -> tuple[Fit, Floats]:
        """Return a node's fit without the centring, and its derivative in the centred one."""
        design, model = self._call.specification.design, self._call.specification.model
        names = [design.names[column] for column in self._treatment.columns]
        zeros = _in_zeros(self._call.specification, names)
        places, zero_places = ([fit.names.index(name) for name in own] for own in (names, zeros))
        coefficients, jacobian = fit.coefficients.copy(), np.eye(len(fit.names))
        shares = data.weights / data.weights.sum()
        if design.names[0] in fit.names:
            jacobian[0, places] = -shares @ means
        if zeros:
            level_place = len(design.names)  # of the zeros' intercept
            jacobian[level_place, zero_places] = -shares @ means
            coefficients[level_place] = jacobian[level_place] @ np.nan_to_num(coefficients)
        # A row without overlap has w − e(x) near 0, and so has no say in the effect.
        if (kept := shares @ overlaps) < LEAST_OVERLAP:
            lost = places + zero_places
            coefficients[lost] = jacobian[lost, lost] = np.nan
            fit = replace(fit, notes=(*fit.notes, "The arms do not overlap here."))
        elif kept < 0.995:
            note = f"The effect is that in the {kept:.0%} of its rows where the arms overlap."
            fit = replace(fit, notes=(*fit.notes, note))
        named = dict(zip(fit.names, np.nan_to_num(coefficients), strict=True))
        slopes = np.array([0.0, *(named[name] for name in design.names[1:])])
        fixed = replace(data, X=data.X * (np.arange(len(slopes)) == 0))
        with suppress(FitError):
            level = model.fit(replace(fixed, offset=data.offset + data.X @ slopes))
            stays = np.isnan(level.coefficients)
            if zeros:  # fitted again, their effect would lose its adjustment
                stays |= np.char.startswith(fit.names, ZERO_PREFIX)
            coefficients = np.where(stays, coefficients, level.coefficients)
            fit = replace(fit, state=level.state, log_likelihood=level.log_likelihood)
        covariance = None if fit.covariance is None else _covariance(jacobian, fit.covariance)
        return replace(fit, coefficients=coefficients, covariance=covariance), jacobian


def _covariance(jacobian: Floats, covariance: Floats) -> Floats:
    lost = np.isnan(jacobian.diagonal())
    found = mapped_covariance(np.nan_to_num(jacobian), covariance)
    return np.where(lost | lost[:, np.newaxis], np.nan, found)


def _mapped(variance: Variance | None, jacobian: Floats) -> Variance | None:
    if variance is None or len(variance.df) != len(jacobian):
        return None
    return replace(variance, covariance=_covariance(jacobian, variance.covariance))
