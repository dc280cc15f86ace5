"""Cox's proportional hazards model, with its own baseline hazard in every node."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from fissure.data.design import INTERCEPT
from fissure.errors import FormulaError, OptionError
from fissure.models.base import Fit, ModelData, Names, ResponseColumns
from fissure.models.descriptions import ClosedForm, InverseLink
from fissure.models.numerics import search
from fissure.models.numerics.bounds import Guarantee, Local
from fissure.models.numerics.estimates import Estimates
from fissure.models.numerics.least_squares import linear_predictor
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.models.numerics.terms import Basis, Terms
from fissure.models.regression import responses
from fissure.models.regression.model import Screening
from fissure.models.survival.partial_likelihood import PartialLikelihood, RowParts, StepBaseline
from fissure.models.survival.risk_sets import Hazard, Places
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.runtime.options import check_choice

_SLACK = 2.0  # in the screening, for each unit that a child's predictor differs from the node's


@dataclass(frozen=True)
class Cox(Screening):
    """Proportional hazards for `Surv(time, event)` or `Surv(start, stop, event)`.

    There is no intercept, and the baseline hazard is not tested: a tree finds subgroups in which
    the hazard ratios differ. Partial likelihoods rise whenever risk sets shrink, so a split is
    judged by the likelihood ratio of separate against common coefficients, on the same risk sets.

    Attributes:
        ties: The rule for tied events: "efron", as in R, or "breslow".
        regressors: The names of the coefficients, which the formula sets.
        skips_first: Whether the design begins with an intercept, which has no coefficient.
        event_code: The value that marks an event, which the data set.
        strata: A column whose levels each have their own baseline hazard, as `strata=` sets.
    """

    ties: str = "efron"
    regressors: Names = ()
    skips_first: bool = False
    event_code: int = 1
    strata: str | None = None

    title = "Cox regression"
    prediction_kinds = ("risk", "link", "survival", "cumulative_hazard", "quantile", "median")
    ratio_name = "hazard_ratio"
    state_type = StepBaseline
    has_free_baseline = True

    def __post_init__(self) -> None:
        check_choice("ties", self.ties, ("efron", "breslow"))

    @property
    def strata_column(self) -> str | None:
        return self.strata

    def stratified(self, column: str | None) -> Self:
        if column is not None and not isinstance(column, str):
            raise OptionError("strata must name one column. Join several into one first.")
        return self if column is None else replace(self, strata=column)

    def with_own_baselines(self, data: ModelData, groups: Ints) -> tuple[Self, ModelData]:
        if data.strata is not None:
            groups = groups.astype(np.int64) * (int(data.strata.max()) + 1) + data.strata
        return self, replace(data, strata=groups)

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        code, skips = responses.event_code(response, self.title), regressors[:1] == (INTERCEPT,)
        if len(regressors) == skips:
            raise FormulaError(
                "Cox regression has no intercept, so it needs a regressor, as in "
                "'Surv(time, event) ~ treatment | age + sex'. To split on survival itself, use the "
                "'weibull' model."
            )
        return replace(self, regressors=regressors[skips:], skips_first=skips, event_code=code)

    def encode_response(self, response: ResponseColumns) -> Floats:
        y = responses.survival_times(response, self.event_code)
        responses.refuse(response.columns[-2], y[:, 0] < 0, "a time of 0 or more", "Correct it.")
        return y

    def columns(self, data: ModelData) -> Floats:
        """Return the design without its intercept."""
        return data.X[:, int(self.skips_first) :]

    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        partial = PartialLikelihood(self, data)
        minimum = partial.solve(start.coefficients if start and start.is_finite else None)
        estimates = Estimates.at(
            minimum,
            partial.expand,
            partial.basis.whitener,
            lambda step: abs(step @ partial.Z).max(),
        )
        runs_away = estimates.runs_away or not minimum.converged
        estimates = estimates._replace(loss=minimum.loss, runs_away=runs_away)
        fit = estimates.as_fit(self.regressors, effects=self.regressors)
        with np.errstate(all="ignore"):
            return replace(fit, state=partial.baseline(fit.coefficients).steps())

    def check_loaded(self, root: Fit, fit: Fit) -> None:
        if len({array.shape for name, array in fit.state.arrays().items() if name != "origin"}) > 1:
            raise ValueError("its baseline needs one hazard for each time")

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        """Return the score residuals."""
        estimated = ~np.isnan(fit.coefficients)
        parts = self._row_parts(fit, data, Basis(np.eye(len(estimated))[:, estimated]))
        return np.ascontiguousarray(-parts.gradients.T)

    def log_likelihoods(self, fit: Fit, data: ModelData) -> Floats:
        """Return each row's part of the partial likelihood, with risk sets from these rows."""
        eta = self.predict(fit, data, "link")
        complete = ~np.isnan(eta + data.y.sum(axis=1) + data.weights)
        values, used = np.where(complete, 0.0, np.nan), complete & (data.weights > 0)
        if (own := data.take(used)).y[:, 1].any():
            values[used] = -self._row_parts(fit, own).partial_losses
        return values

    def offset_derivatives(self, data: ModelData, fit: Fit) -> tuple[Floats, Floats] | None:
        """Return the martingale residuals and the expected events, at these rows' own baseline."""
        expected = self._row_parts(fit, data).expected
        return data.weights * data.y[:, 1] - expected, expected

    def events(self, data: ModelData) -> Floats | None:
        return data.y[:, 1]

    def _row_parts(self, fit: Fit, data: ModelData, basis: Basis | None = None) -> RowParts:
        with np.errstate(all="ignore"):
            return PartialLikelihood(self, data).baseline(fit.coefficients, basis).rows(data)

    def coefficient_map(self, centring: Floats, precision_centring: Floats) -> Floats | None:
        return centring[int(self.skips_first) :, int(self.skips_first) :]

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        return InverseLink(np.append([0.0] * self.skips_first, fit.coefficients), "log")

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        eta = linear_predictor(self.columns(data), fit.coefficients) + data.offset
        with np.errstate(all="ignore"):
            if kind in ("link", "risk"):
                return eta if kind == "link" else np.exp(eta)
            if not isinstance(fit.state, StepBaseline):
                raise OptionError(
                    f"Predicting {kind!r} needs the baseline hazard, which this tree was saved "
                    "without because it tells of single rows. Save it with baseline=True, or "
                    "--baseline."
                )
            shifts = (eta - fit.state.origin)[:, np.newaxis]
            if fit.state.strata is None or data.strata is None:
                return _curves(kind, at, *fit.state.of_stratum(None), shifts)
            found = np.nan * _curves(kind, at, *fit.state.of_stratum(-1), shifts)
            for stratum in np.intersect1d(data.strata, fit.state.strata):  # others have no events
                rows = data.strata == stratum
                found[rows] = _curves(kind, at, *fit.state.of_stratum(stratum), shifts[rows])
            return found

    def split_objective(self, parent: Fit, children: Sequence[Fit]) -> float:
        """Return the parent's objective, less half the Wald statistic for equal coefficients."""
        size = len(self.regressors)
        information, pull, squares = np.zeros((size, size)), np.zeros(size), 0.0
        for child in children:
            assert child.covariance is not None
            shift = np.nan_to_num(child.coefficients - parent.coefficients)
            own = symmetric_inverse(np.nan_to_num(child.covariance))
            information, pull = information + own, pull + own @ shift
            squares += float(shift @ own @ shift)
        common = pull @ symmetric_inverse(information) @ pull
        return parent.objective - float(squares - common) / 2

    def node(self, data: ModelData, fit: Fit) -> search.Node:
        basis = PartialLikelihood(self, data).basis
        contrast = _Contrast(self, np.nan_to_num(fit.coefficients), basis)
        optimum = contrast.optimise(data, fit.coefficients if fit.is_finite else None)
        return search.Node(contrast, data, optimum, fit.objective)

    def _objective(self, data: ModelData, start: Fit) -> float:
        common = -float(self.log_likelihoods(start, data).sum())
        return start.objective / 2 + self.fit(data, start).objective - common


def _curves(kind: str, at: Floats | None, times: Floats, hazards: Floats, shifts: Floats) -> Floats:
    """Return a prediction that needs the baseline, for some (n_rows, 1) predictors."""
    if kind in ("median", "quantile"):
        shares = responses.asked_probabilities(np.array(0.5) if kind == "median" else at)
        reached = hazards.searchsorted(-np.log1p(-shares) * np.exp(-shifts))
        quantiles = np.append(times, np.nan)[reached]
        return quantiles[:, 0] if kind == "median" else quantiles
    steps = times.searchsorted(responses.asked_times(kind, at), side="right")
    cumulative = np.exp(np.log(np.append(0.0, hazards)[steps]) + shifts)
    return np.exp(-cumulative) if kind == "survival" else cumulative


@dataclass(frozen=True)
class _Contrast(search.Screened):
    """What the split search minimises: a child's objective, less that at the node's coefficients.

    This is no sum over rows, so each row stands in with its influence on it. That leaves out how
    the baseline responds to many rows. Two nuisance coordinates, the baseline's level and its trend
    in time, widen the bounds where it does, and `Optimum.slack` allows for the rest. A few
    rows need little of it, since what is left out is of second order in their shares of a risk set.
    """

    model: Cox
    common: Floats
    basis: Basis
    guarantee = Guarantee(n_nuisances=2)

    def optimise(self, data: ModelData, start: Floats | None) -> search.Optimum:
        partial = PartialLikelihood(self.model, data)
        point, loss, _ = partial.solve(start)
        coefficients, common = partial.basis.whitener @ point, partial.nearest(self.common)
        basis = partial.basis if partial.basis.rank == self.basis.rank else self.basis
        own = partial.baseline(coefficients, basis)
        n_events = len(partial.sets.events)
        distance = float(np.linalg.norm(point - common)) + math.sqrt(len(self.common) / n_events)
        root_strata = math.sqrt(len(partial.sets.stratum_starts))  # the baselines err independently
        reference = partial.baseline(self.common)

        def slack_shares(rows: ModelData) -> Floats:
            """Square the running sum of the rows' influences within each stratum, and add up."""
            influences = np.sqrt(own.shares(rows) + reference.shares(rows))
            if rows.strata is None:
                return influences.cumsum() ** 2
            running = pd.Series(influences).groupby(rows.strata).cumsum().to_numpy()
            return np.cumsum(influences * (2 * running - influences)) / root_strata

        return search.Optimum(
            parameters=coefficients,
            loss=loss - partial.expand(common).loss,
            bases=[basis],
            slack=_SLACK * distance * root_strata * float(partial.sets.event_weights.mean()),
            # Late entry thins the early risk sets, so that a few rows may need all the slack.
            slack_shares=slack_shares if data.y.shape[1] == 2 else None,
            context=(own._replace(hazard=_with_nuisances(own.hazard)), reference),
        )

    def local(self, data: ModelData, optimum: search.Optimum) -> Local:
        own, reference = optimum.context
        places = Places.of(own.times, data)
        rows, common = own.rows(data, places, n_extra=2), reference.rows(data, places)
        losses = rows.partial_losses + rows.expected - common.partial_losses - common.expected
        design = np.divide(
            rows.integrals, rows.expected, np.zeros_like(rows.integrals), where=rows.expected > 0
        )
        terms = Terms.of_one(losses, np.zeros(len(data)), rows.expected)
        return Local([design], terms, data.weights * data.y[:, 1], data.y[:, 1], rows.gradients)


def _with_nuisances(hazard: Hazard) -> Hazard:
    """Add two means that stand for covariates which are the same in all rows at any time."""
    n_times = len(hazard.log_totals)
    paths = np.array([np.ones(n_times), np.linspace(-1, 1, n_times)])
    return hazard._replace(
        means=np.vstack([hazard.means, paths]),
        jumps=np.vstack([hazard.jumps, paths * hazard.jumps[0]]),
        unshared=np.vstack([hazard.unshared, paths * hazard.unshared[0]]),
    )
