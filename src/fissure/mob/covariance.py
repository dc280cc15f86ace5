"""Sandwich covariances of a node's coefficients, by row or by cluster."""

from dataclasses import replace

import numpy as np

from fissure.errors import FitError
from fissure.mob.evidence.statistics import cell_sums
from fissure.mob.rows import NodeRows
from fissure.models.base import Fit, NodeModel
from fissure.runtime.arrays import Floats, kernel_floats


def model_scores(model: NodeModel, rows: NodeRows, fit: Fit) -> Floats:
    """Return the model's scores as the kernels take them, or raise `FitError`."""
    scores = kernel_floats(model.scores(rows.data, fit))
    if not np.isfinite(scores).all():
        raise FitError(
            f"The {model.title} model has scores that are not finite. Check the data for extreme "
            "values, or simplify the model."
        )
    return scores


def independent_terms(scores: Floats, rows: NodeRows) -> Floats:
    """Return rows whose cross-product estimates the covariance of the summed scores."""
    if rows.clusters is not None:
        return cell_sums(scores, rows.clusters, int(rows.clusters.max()) + 1)
    return per_root_case(scores, rows)


def per_root_case(scores: Floats, rows: NodeRows) -> Floats:
    """Divide each row by the root of its frequency, so that its square sums over its cases."""
    return scores if rows.frequencies is None else scores / np.sqrt(rows.frequencies)[:, np.newaxis]


def sandwich(model: NodeModel, rows: NodeRows, fit: Fit) -> Floats:
    """Return the robust covariance of the estimated coefficients.

    For G clusters or cases it has the factor G / (G − 1), and (n − 1) / (n − k) as well if the
    model estimates a residual variance.
    """
    terms = independent_terms(model_scores(model, rows, fit), rows)
    n_units = rows.size if rows.clusters is None else len(terms)
    if n_units <= 1 or fit.residual_df <= 0:
        return np.full((terms.shape[1],) * 2, np.nan)
    if fit.objective == 0:  # an exact fit has infinite information
        return np.zeros((terms.shape[1],) * 2)
    influences = terms @ model.bread(rows.data, fit)
    factor = (rows.size - 1) / fit.residual_df if fit.residual_df < np.inf else 1.0
    return factor * n_units / (n_units - 1) * (influences.T @ influences)


def reported_fit(model: NodeModel, rows: NodeRows, fit: Fit) -> Fit:
    """Return the fit that a node records, whose errors and t intervals allow for clusters."""
    if rows.clusters is None or fit.covariance is None or fit.separated:
        return fit
    covariance, estimated = np.full_like(fit.covariance, np.nan), ~np.isnan(fit.coefficients)
    covariance[np.ix_(estimated, estimated)] = sandwich(model, rows, fit)
    df, notes = float(rows.clusters.max()), fit.notes
    if df == 0:
        notes += ("All its rows are in one cluster, so it has no standard errors.",)
    return replace(fit, covariance=covariance, residual_df=df, notes=notes)
