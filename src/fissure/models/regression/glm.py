"""Generalized linear models (McCullagh and Nelder, 1989)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fissure.data.types import Label
from fissure.errors import OptionError
from fissure.models.base import Fit, ModelData, Names, ResponseColumns, State
from fissure.models.descriptions import ClosedForm, InverseLink
from fissure.models.numerics.bounds import Guarantee
from fissure.models.numerics.estimates import Estimates, slope_names
from fissure.models.numerics.separation import is_separated
from fissure.models.numerics.terms import Terms
from fissure.models.regression import deviances, responses
from fissure.models.regression.families import BINOMIAL, GAMMA, GAUSSIAN, INVERSE_GAUSSIAN, POISSON
from fissure.models.regression.links import IDENTITY, LOG, LOGIT, Link, resolve_link
from fissure.models.regression.model import BARRIERS, Regression
from fissure.runtime.arrays import Array, Floats
from fissure.runtime.options import check_choice

# The variance function and the default link.
FAMILIES = {
    "gaussian": (GAUSSIAN, "identity"),
    "binomial": (BINOMIAL, "logit"),
    "poisson": (POISSON, "log"),
    "gamma": (GAMMA, "inverse"),
    "inverse_gaussian": (INVERSE_GAUSSIAN, "inverse_squared"),
    "quasibinomial": (BINOMIAL, "logit"),
    "quasipoisson": (POISSON, "log"),
    "quasi": (GAUSSIAN, "identity"),
}
_VARIANCES = {
    "constant": GAUSSIAN,
    "mu": POISSON,
    "mu^2": GAMMA,
    "mu^3": INVERSE_GAUSSIAN,
    "mu(1-mu)": BINOMIAL,
}
_TITLES = {"gaussian": "Gaussian", "poisson": "Poisson", "inverse_gaussian": "inverse Gaussian"}
_TITLES |= {"quasibinomial": "quasi-binomial", "quasipoisson": "quasi-Poisson"}
_RATIOS = {BINOMIAL: "risk_ratio", POISSON: "rate_ratio"}
_EXACT = 1e-26  # a dispersion this small, relative to the response's size, is rounding error


@dataclass(frozen=True, kw_only=True, eq=False)
class Spread(State):
    """One number each. A family with a fixed dispersion has only the deviance."""

    deviance: Floats
    dispersion: Floats | None = None  # from the deviance
    pearson_dispersion: Floats | None = None
    score_factor: Floats | None = None

    def estimated(self) -> tuple[float, float, float]:
        """Return the two dispersions and the scores' factor, of a family that has them."""
        if self.dispersion is None or self.pearson_dispersion is None or self.score_factor is None:
            raise ValueError("the fit has no dispersion")
        return self.dispersion.item(), self.pearson_dispersion.item(), self.score_factor.item()


@dataclass(frozen=True)
class GLM(Regression):
    """A generalized linear model.

    The objective is the negative log-likelihood or, for a quasi family, the deviance. A binomial
    response has two classes, the second being the success, or is `cbind(successes, failures)`.

    Attributes:
        family: "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasibinomial",
            "quasipoisson" or "quasi".
        link: "identity", "log", "sqrt", "inverse", "inverse_squared", "logit", "probit", "cloglog",
            "loglog", "cauchit", or a power of the mean. By default, the family's canonical link.
        variance: For the "quasi" family: "constant", "mu", "mu^2", "mu^3" or "mu(1-mu)".
        regressors: The names of the design's columns, which the formula sets.
        classes: The two classes of a binary response, which the data set.
        unit: The size of a squared response on the scale of the deviance, which the data set.
    """

    family: str = "gaussian"
    link: str | float | None = None
    variance: str | None = None
    regressors: Names = ()
    classes: tuple[Label, ...] | None = None
    unit: float = 1.0

    state_type = Spread

    def __post_init__(self) -> None:
        check_choice("family", self.family, FAMILIES)
        if self.variance is not None:
            check_choice("variance", self.variance, _VARIANCES)
            if self.family != "quasi":
                raise OptionError(f"The {self.family} family sets its own variance. Use 'quasi'.")
        if self.link is None:
            object.__setattr__(self, "link", FAMILIES[self.family][1])
        if self.link_function.code >= LOGIT and self.family_code != BINOMIAL:
            raise OptionError(
                f"The {self.link} link is for proportions. With the {self.family} family, use "
                "'log', 'identity', 'sqrt' or 'inverse'."
            )

    @cached_property
    def family_code(self) -> int:
        """The variance function, as `fissure.models.regression.families` numbers them."""
        return _VARIANCES[self.variance] if self.variance else FAMILIES[self.family][0]

    @cached_property
    def link_function(self) -> Link:
        """The link, as `fissure.models.regression.links` takes it."""
        assert self.link is not None
        return resolve_link(self.link)

    @property
    def is_quasi(self) -> bool:
        """Whether the family has no likelihood."""
        return self.family.startswith("quasi")

    @property
    def has_dispersion(self) -> bool:
        """Whether the dispersion is estimated, rather than 1."""
        return self.family not in ("binomial", "poisson")

    @property
    def title(self) -> str:
        if self.family == "binomial" and self.link in ("logit", "probit"):
            return "logistic regression" if self.link == "logit" else "probit regression"
        name = f"{_TITLES.get(self.family, self.family)} regression"
        usual = self.link == FAMILIES[self.family][1] and self.link in ("identity", "log", "logit")
        return name if usual else f"{name} ({self.link} link)"

    @property
    def class_labels(self) -> tuple[Label, ...] | None:
        return self.classes

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        return ("class", "proba", "mean", "link") if self.classes else ("mean", "link")

    @property
    def ratio_name(self) -> str | None:
        if self.link_function.code == LOG:
            return _RATIOS.get(self.family_code, "mean_ratio")
        return "odds_ratio" if self.link_function.code == LOGIT else None

    @property
    def can_separate(self) -> bool:
        """Whether a mean can tend to an observed 0 or 1 as the predictor goes to infinity."""
        link = self.link_function.code
        return self.family_code in (BINOMIAL, POISSON) and (link == LOG or link >= LOGIT)

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        bound = replace(self, regressors=regressors, classes=self._classes_of(response), unit=1.0)
        if self.family_code == BINOMIAL:
            return bound
        size = float(np.abs(bound.encode_response(response)).mean())
        return replace(bound, unit=size ** (2 - self.family_code) if 1e-100 < size < 1e100 else 1.0)

    def _classes_of(self, response: ResponseColumns) -> tuple[Label, ...] | None:
        if self.family_code == BINOMIAL:
            return responses.binary_classes(response, self.title, takes_shares=self.is_quasi)
        responses.single_column(response, self.title)
        return None

    def encode_response(self, response: ResponseColumns) -> Floats:
        """Return one column or, for binomial counts, the proportion and the number of trials."""
        column, family = response.columns[0], self.family_code
        if response.form == "cbind":
            advice = "Write cbind(successes, failures)."
            successes, failures = (responses.counts(c, advice) for c in response.columns)
            trials = successes + failures
            return np.column_stack([successes / np.maximum(trials, 1.0), trials])
        if self.classes:
            y = responses.class_codes(column, self.classes)
        elif self.family == "poisson":
            y = responses.counts(column, "For rates use an offset, or GLM('quasipoisson').")
        else:
            y, advice = responses.numbers(column), "Correct it, or choose another family."
            if family == BINOMIAL:
                responses.refuse(column, (y < 0) | (y > 1), "from 0 to 1", advice)
            elif family == POISSON:
                responses.refuse(column, y < 0, "0 or more", advice)
            elif family != GAUSSIAN:
                responses.refuse(column, y <= 0, f"positive for {self.title}", advice)
        return y[:, np.newaxis]

    def prior_weights(self, data: ModelData) -> Floats:
        return data.weights * data.y[:, 1] if data.y.shape[1] == 2 else data.weights

    def terms(self, data: ModelData, predictors: Floats, *, expected: bool = False) -> Terms:
        y, eta, weights = data.y[:, 0], predictors[0] + data.offset, self.prior_weights(data)
        family, link = self.family_code, self.link_function
        if not deviances.is_exponential(family, link):
            return deviances.general_terms(family, link, y, eta, weights, expected=expected)
        if family == POISSON:
            return deviances.poisson_terms(y, eta, weights)
        return deviances.logistic_terms(y, eta, weights, binary=self.classes is not None)

    def expected_terms(self, data: ModelData, predictors: Floats) -> Terms:
        return self.terms(data, predictors, expected=True)

    def starts(self, data: ModelData) -> Iterator[Sequence[Floats | float]]:
        y, family, link = data.y[:, 0], self.family_code, self.link_function
        centre = float(np.average(y, weights=self.prior_weights(data)))
        if family == BINOMIAL:
            centre = min(max(centre, 0.01), 0.99)
        elif centre <= 0 and (family == POISSON or link.code != IDENTITY):
            centre = float(np.abs(y).mean()) or 0.01 * self.unit
        if family != BINOMIAL:
            yield [deviances.predictors_of(link, (y + centre) / 2) - data.offset]
        eta = deviances.predictors_of(link, np.array([centre]))[0]
        for offset in (data.offset, data.offset.min(), data.offset.max()):
            yield [eta - offset]

    def softened(self, data: ModelData) -> Iterator[ModelData]:
        """Moving the responses off 0 and 1 puts a logarithmic barrier at the edge."""
        if self.family_code in (BINOMIAL, POISSON) and self.link_function.code < LOGIT:
            inwards = np.zeros_like(data.y)
            inwards[:, 0] = 0.5 - data.y[:, 0] if self.family_code == BINOMIAL else self.unit
            yield from (replace(data, y=data.y + share * inwards) for share in BARRIERS)

    @property
    def resolution(self) -> float:
        return self.unit * (1e-5 if self.family_code in (BINOMIAL, POISSON) else 1e-18)

    @property
    def guarantee(self) -> Guarantee:
        family, link = self.family_code, self.link_function
        if family == GAUSSIAN and link.code == IDENTITY:
            return Guarantee(nonnegative=True, tilt=0.0)  # the loss is quadratic
        proved = deviances.is_exponential(family, link) or (family, link.code) == (GAMMA, LOG)
        return Guarantee(nonnegative=True, tilt=1.0 if proved else -1.0)

    def support(self, data: ModelData, terms: Terms) -> tuple[Floats, Floats]:
        deviance = 2 * terms.losses
        if self.family_code == BINOMIAL:  # a rare outcome can be separated in many rows
            return deviance, np.minimum(deviance / data.weights, 1.0)
        return deviance, np.ones(len(data))

    def masses(self, data: ModelData) -> Floats:
        return np.ones(len(data)) if self._weights_are_precisions(data) else data.weights

    def objective(self, loss: Floats, mass: Floats) -> Floats:
        if self.is_quasi:
            return 2 * loss
        if not self.has_dispersion:
            return loss
        cost = deviances.dispersion_cost(self.family_code, self._dispersion(loss, mass))
        return np.where(loss < np.inf, mass * (0.5 + cost), np.inf)

    @property
    def glm(self) -> Self:
        return self

    def check_loaded(self, root: Fit, fit: Fit) -> None:
        if self.has_dispersion:
            Spread.of(fit).estimated()

    def report(self, data: ModelData, estimates: Estimates) -> Fit:
        loss, mass = np.array(max(estimates.loss, 0.0)), self.masses(data).sum()
        sums = np.zeros(4)
        if self.has_dispersion:
            sums = self.dispersion_sums(data, self.terms_at(data, estimates.parameters))
            sums[2:] *= self._dispersion(loss, mass) > _EXACT * self.unit  # rounding is no residual
        estimates = estimates._replace(runs_away=estimates.runs_away and self._is_separated(data))
        fit = self.deviance_fit(estimates, self.regressors, mass, sums)
        if self.is_quasi:
            return fit
        objective = float(self.objective(loss, mass) + self._constants(data).sum())
        return replace(fit, objective=objective, log_likelihood=-objective)

    def dispersion_sums(self, data: ModelData, terms: Terms) -> Floats:
        """Sum the cases, the curvatures, the squared Pearson residuals and the squared slopes."""
        with np.errstate(all="ignore"):
            squares, curvatures = terms.slopes[0] ** 2, terms.curvatures[0, 0]
            size = data.cases @ (self.prior_weights(data) > 0)
            pearson = np.sum(squares / curvatures, where=curvatures > 0)
            return np.array([size, curvatures.sum(), pearson, np.sum(squares / data.cases)])

    def deviance_fit(self, estimates: Estimates, names: Names, mass: float, sums: Floats) -> Fit:
        """Return a fit whose objective is the deviance, given the rows' `dispersion_sums`."""
        loss, rank = np.array([max(estimates.loss, 0.0)]), int(estimates.estimated.sum())
        state, pearson, df = Spread(deviance=2 * loss), 1.0, math.inf
        if self.has_dispersion:
            size, curvature, statistic, squares = sums
            df = float(size - rank)
            pearson = statistic / df if df > 0 else math.nan
            # With this factor, covariance="info" standardises the scores as R's sandwich does.
            factor = pearson * (curvature / squares) ** 2 if squares > 0 and df > 0 else 0.0
            state = Spread(
                deviance=2 * loss,
                dispersion=self._dispersion(loss, mass),
                pearson_dispersion=np.array([pearson]),
                score_factor=np.array([factor]),
            )
        return replace(
            estimates.as_fit(names, slope_names(names), state, dispersion=pearson),
            objective=2 * loss.item(),
            log_likelihood=None,
            n_parameters=rank + (self.has_dispersion and not self.is_quasi),
            residual_df=df,
        )

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        scores = super().scores(data, fit)
        if self.has_dispersion:
            scores *= Spread.of(fit).estimated()[2]
        return scores

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        return InverseLink(fit.coefficients, self.link or 0)

    def working_weights(self, data: ModelData, fit: Fit) -> Floats:
        return np.nan_to_num(self.terms_at(data, fit.coefficients).curvatures[0, 0])

    def events(self, data: ModelData) -> Floats | None:
        return data.y.prod(axis=1) if self.classes or data.y.shape[1] == 2 else None

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        eta = self.predictors(data, fit.coefficients)[0] + data.offset
        if kind == "link":
            return eta
        means = deviances.means_of(self.link_function, eta)
        if self.family_code == BINOMIAL:
            means = np.clip(means, 0.0, 1.0)
        if kind == "mean":
            return means
        return responses.predicted_classes(
            kind, np.column_stack([1.0 - means, means]), self.classes or ()
        )

    def costs(self, fit: Fit, data: ModelData, predictors: Floats) -> Floats:
        if self.is_quasi:
            raise OptionError(f"The {self.family} family has no likelihood. Compare predictions.")
        costs = self.terms(data, predictors).losses
        if self.has_dispersion:
            dispersion = np.array(Spread.of(fit).estimated()[0])
            costs = costs / dispersion
            costs += self.masses(data) * deviances.dispersion_cost(self.family_code, dispersion)
        return costs + self._constants(data)

    def _weights_are_precisions(self, data: ModelData) -> bool:
        return self.family == "gaussian" and data.weights_are_precisions

    def _dispersion(self, loss: Floats, mass: Floats | float) -> Floats:
        return np.maximum(2 * loss / mass, _EXACT * self.unit)

    def _constants(self, data: ModelData) -> Floats:
        """Return the part of each row's negative log-likelihood that no parameter changes."""
        if self._weights_are_precisions(data):
            return -0.5 * np.log(data.weights)
        trials = data.y[:, 1] if data.y.shape[1] == 2 else None
        return data.weights * deviances.response_cost(self.family_code, data.y[:, 0], trials)

    def _score_scale(self, fit: Fit) -> float:
        return math.prod(Spread.of(fit).estimated()[1:]) if self.has_dispersion else 1.0

    def _is_separated(self, data: ModelData) -> bool:
        used = self.prior_weights(data) > 0
        y = data.y[used, 0]
        signs = 1.0 * ((y == 1) & (self.link_function.code >= LOGIT)) - (y == 0)
        return self.can_separate and is_separated(data.X[used], signs)
