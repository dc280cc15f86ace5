"""Fit a forest to a table, and find which variables it needs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fissure import limits
from fissure.errors import FitError, OptionError
from fissure.forest.cases import cases_of, linear_problem
from fissure.forest.centring import centre, encode_with_treatment
from fissure.forest.options import ForestOptions
from fissure.forest.records import ForestRecord, ForestTraining
from fissure.forest.surface import PILOT_TREES, Local, Problem, fit_surface, shifts
from fissure.mob.request import Request, encode_call
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Floats
from fissure.runtime.blas import one_blas_thread
from fissure.runtime.options import plain_options
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_budget

_PERMUTED_ROWS, _PERMUTED_TREES = 5_000, 200  # more would not change an importance


@one_blas_thread()
def grow_forest(
    request: Request, frame: pd.DataFrame, options: ForestOptions, name: Any, propensity: Any
) -> tuple[ForestRecord, ForestTraining]:
    """Return a forest, for the effect of the treatment `name` if there is one."""
    if name is not None:
        call, treatment = encode_with_treatment(request, frame, name, propensity)
    elif propensity is None:
        call, treatment = encode_call(request, frame), None
    else:
        raise OptionError("propensity is given, but no treatment. Name that too.")
    model, centred = call.specification.model, None
    cases = cases_of(call, with_steps=treatment is not None)
    n_pilots = PILOT_TREES * (2 if treatment is None else 8)
    with (
        progress("Growing trees", options.n_trees + n_pilots) as advance,
        thread_budget(request.n_threads),
    ):
        setting = cases.setting._replace(advance=advance)
        if treatment is None:
            problem, loadings, has_one_predictor = _plain_problem(model, cases.data)
        else:
            centred = centre(call, cases._replace(setting=setting), treatment, frame)
            data = treatment.centred(cases.data, centred.propensities)
            data = replace(data, offset=data.offset + centred.baseline)
            loadings, has_one_predictor = np.eye(data.X.shape[1])[:, [0, *treatment.columns]], True
            problem = linear_problem(model, data, data.X @ loadings)._replace(is_treatment=True)
        limits.FOREST_COEFFICIENTS.check(loadings.shape[1], "The model")
        setting = setting._replace(
            min_child_size=int(options.min_child_size),
            max_features=options.max_features and int(options.max_features),
        )
        fitted = fit_surface(problem, setting, options.n_trees)
    record = ForestRecord(
        formula=request.formula,
        specification=call.specification,
        sample=replace(call.sample, notes=call.sample.notes + (centred.notes if centred else ())),
        options={"cluster": request.cluster, "seed": request.seed} | plain_options(options),
        bins=tuple(setting.bins),
        fit=fitted.local.fit,
        surface=fitted.surface,
        loadings=np.ascontiguousarray(loadings),
        has_one_predictor=has_one_predictor,
        centring=centred.centring if centred else None,
    )
    _require_finite(model, record.fit, record.treatment_names)
    return record, ForestTraining(frame, call, cases, problem.Z, fitted, centred)


def permutation_importance(record: ForestRecord, training: ForestTraining) -> Floats:
    """Return the rise in the out-of-bag loss when each variable is permuted, for each case.

    The loss is the quadratic approximation to the deviance. With a treatment only τ is changed.
    """
    setting, surface, local = training.cases.setting, record.surface, training.fitted.local
    random = np.random.default_rng(record.options["seed"])
    rows = random.permutation(len(local.slopes))[:_PERMUTED_ROWS]
    forests = tuple(replace(each, roots=each.roots[:_PERMUTED_TREES]) for each in surface.forests)
    Z, g, h = training.Z[rows], local.slopes[rows], local.curvatures[rows, np.newaxis]
    Z[:, 0] *= record.centring is None
    codes, groups = setting.codes[:, rows], setting.groups.of_row[rows]
    surface = replace(surface, forests=forests)
    unchanged, rises = surface.at(record.bins, codes, groups), []
    for variable in range(len(codes)):
        mixed = codes.copy()
        random.shuffle(mixed[variable])
        change = shifts(Z, surface.at(record.bins, mixed, groups) - unchanged)
        rises.append(np.sum(change * (h * change - 2 * g)))
    return np.array(rises) / training.cases.data.weights[rows].sum()


def _plain_problem(model: NodeModel, data: ModelData) -> tuple[Problem, Floats, bool]:
    """Return the problem in which all coefficients vary, its loadings, and which kind it is.

    A model with no single linear predictor gives only its scores. The forest then smooths their
    whitened values, which is one scoring step from the fit to all rows.
    """
    fit, total = _require_finite(model, model.fit(data)), data.weights.sum()
    if model.takes_offset and model.offset_derivatives(data, fit) is not None:
        whitener = least_squares(data.X, data.weights, data.weights).whitener * np.sqrt(total)
        return linear_problem(model, data, data.X @ whitener), whitener, True
    values, vectors = np.linalg.eigh(model.information(data, fit) / total)
    kept = values > 1e-12 * values.max()
    whitener, weights = vectors[:, kept] / np.sqrt(values[kept]), data.weights[:, np.newaxis]
    loadings = np.eye(len(fit.names))[:, ~np.isnan(fit.coefficients)] @ whitener
    outcomes = model.scores(data, fit) @ whitener / weights

    def local(shift: Floats) -> Local:
        mean = data.weights @ (outcomes - shift) / total
        residuals = outcomes - shift - mean
        moved = replace(fit, coefficients=fit.coefficients + loadings @ mean)
        return Local(np.sum(weights * residuals**2), weights * residuals, data.weights, moved)

    ones = np.ones((len(data), 1))
    return Problem(ones, ones, data.weights, local), loadings, False


def _require_finite(model: NodeModel, fit: Fit, needed: Sequence[str] = ()) -> Fit:
    if fit.separated or set(fit.unbounded) & set(needed or fit.names):
        raise FitError(
            f"The {model.title} has an infinite coefficient in the whole table, as when an arm or "
            "a level has no events. Pool that level with another, or take the regressor out."
        )
    return fit
