"""A candidate model: the user's, with some remedies applied and some rows set aside."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from fissure.data import powers
from fissure.data.formula import Term
from fissure.diagnosis import constants
from fissure.diagnosis.added import AddedVariables, Test
from fissure.diagnosis.problem import Problem
from fissure.diagnosis.records import Axis, Panel, Remedy
from fissure.errors import FitError, OptionError
from fissure.forward.core.records import Setup
from fissure.forward.kinds import is_nonlinear, searched_model
from fissure.forward.rule.outliers import find_outliers
from fissure.forward.rule.records import Judgement
from fissure.forward.rule.residuals import Scaled
from fissure.inference.dependence import Dependence
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.inputs import Prepared, prepare
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.routing import apply_tree

SUBGROUP = "subgroup_"  # the column that names each row's leaf


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model that is fitted when first asked, and may then raise `FitError`."""

    problem: Problem
    remedies: tuple[Remedy, ...] = ()
    judgement: Judgement | None = None  # whose outliers are set aside

    def plus(self, *remedies: Remedy) -> "Candidate":
        """Return the model with more remedies. A new logarithm takes the place of a curve."""
        curves = [("curve", x) for remedy in remedies for x in remedy.logged]
        kept = self.without(*(remedy.slot for remedy in remedies), *curves).remedies
        return replace(self, remedies=(*kept, *remedies))

    def without(self, *slots: Hashable) -> "Candidate":
        """Return the model without some remedies, on the same rows."""
        kept = tuple(remedy for remedy in self.remedies if remedy.slot not in slots)
        return self if kept == self.remedies else replace(self, remedies=kept)

    def form(self, expression: str) -> str:
        """Return a regressor as this model has it."""
        is_logged = any(expression in remedy.logged for remedy in self.remedies)
        return f"log({expression})" if is_logged else expression

    def terms(self, *, subgroups: bool = True) -> tuple[Term, ...]:
        """Return the model's terms, with or without those for the listed variables."""
        remedies = [r for r in self.remedies if subgroups or r.kind != "subgroups"]
        terms = [*self.problem.terms, *(term for remedy in remedies for term in remedy.terms)]
        terms = [tuple(map(self.form, term)) for term in terms]
        for x, shape in (remedy.curve for remedy in remedies if remedy.curve):
            at, curve = terms.index((self.form(x),)), (shape.format(self.form(x)),)
            spans_line = not shape.startswith("I(") and () in terms
            terms[at + 1 - spans_line : at + 1] = [curve]
        return tuple(sorted(dict.fromkeys(terms), key=len))

    @property
    def power(self) -> tuple[powers.Family, float] | None:
        """The response's transformation."""
        return next((remedy.power for remedy in self.remedies if remedy.power), None)

    @property
    def formula(self) -> str:
        """The formula, without the terms for the listed variables."""
        response, terms = self.problem.given.specification.response, self.terms(subgroups=False)
        left = ", ".join(response.expressions)
        left = {"surv": f"Surv({left})", "cbind": f"cbind({left})"}.get(response.form, left)
        if self.power:
            left = self.problem.response_with(*self.power)
        right = ["0"] * (() not in terms) + [":".join(term) for term in terms if term]
        return f"{left} ~ {' + '.join(right) or 1}"

    @property
    def unbound(self) -> NodeModel:
        """The model, as a call would name it."""
        return next((r.model for r in self.remedies[::-1] if r.model), self.problem.request.model)

    @cached_property
    def prepared(self) -> Prepared:
        """The design for all the rows, with the response as given."""
        problem, tree = self.problem, next((r.tree for r in self.remedies if r.tree), None)
        key = (self.unbound, self.terms(), tree and tuple((n.id, n.n) for n in tree.nodes))
        if key not in problem.cache:
            rows, spec = problem.rows, problem.given.specification
            types = problem.request.types
            if tree is not None:
                rows = rows.assign(**{SUBGROUP: apply_tree(tree, rows, "largest")})
            if len(problem.cache) * len(rows) > 100 * constants.SAMPLE:
                problem.cache.clear()
            problem.cache[key] = prepare(
                key[0], spec.response, key[1], rows, types, offset=spec.offset, centre=True
            )
        return problem.cache[key]

    @property
    def model(self) -> NodeModel:
        """The model, bound to its columns."""
        return self.prepared.specification.model

    @cached_property
    def whole(self) -> ModelData:
        """All the rows. A response that has no value on the new scale is NaN."""
        given, design = self.problem.data, self.prepared.data
        y = given.y
        if self.power and self.power[0] == "box-cox":
            y = np.where(y > 0, y, np.nan)
            y = y ** self.power[1] if self.power[1] else np.log(y)
        elif self.power:
            y = powers.transform(y, self.power[1], self.power[0])
        return replace(given, y=y, X=design.X, X_precision=design.X_precision)

    @cached_property
    def usable(self) -> Bools:
        """The rows that have a response, and no code in a regressor."""
        return ~self.problem.barred & ~np.isnan(self.whole.y[:, 0])

    @cached_property
    def kept(self) -> Ints:
        """The rows of the fit."""
        is_outlier = self.judgement.is_outlier if self.judgement else np.False_
        return np.flatnonzero(self.usable & ~is_outlier)

    @cached_property
    def data(self) -> ModelData:
        """Those rows."""
        return self.whole if len(self.kept) == len(self.whole) else self.whole.take(self.kept)

    @cached_property
    def dependence(self) -> Dependence:
        """How those rows depend on one another."""
        return self.problem.dependence.take(self.kept)

    @cached_property
    def fit(self) -> Fit:
        """The fit to them."""
        return self.model.fit(self.data)

    @cached_property
    def linear(self) -> Floats:
        """Every row's linear predictor, with the offset."""
        return self.effects(np.ones(self.whole.X.shape[1], bool)) + self.whole.offset

    def shifts(self) -> Bools:
        """Mark the columns that give a listed variable's levels their own intercepts."""
        design = self.prepared.specification.design
        terms = [remedy.terms[0] for remedy in self.remedies if remedy.topic == "shift"]
        return np.array([design.terms[term] in terms for term in design.term_of_column])

    def effects(self, columns: Bools) -> Floats:
        """Return what some columns add to every row's linear predictor."""
        values = dict(zip(self.fit.names, np.nan_to_num(self.fit.coefficients), strict=True))
        names = self.prepared.specification.design.names
        return self.whole.X @ (columns * np.array([values.get(name, 0.0) for name in names]))

    @cached_property
    def added(self) -> AddedVariables:
        """What tests further columns."""
        model, data, glm = self.model, self.data, self.model.glm
        if glm is not None:
            terms = glm.expected_terms(data, (self.linear[self.kept] - data.offset)[np.newaxis])
            g, h = np.nan_to_num([-terms.slopes[0], terms.curvatures[0, 0]])
        elif not is_nonlinear(model) and (found := model.offset_derivatives(data, self.fit)):
            g, h = found[0] * bool(self.fit.objective), found[1].clip(0)
        else:
            raise OptionError(
                f"diagnose is for regressions with one linear predictor, and this model is "
                f"{model.title}. Choose 'linear', 'logistic', 'poisson' or 'cox', for example."
            )
        is_scaled = model.is_least_squares or bool(glm and glm.has_dispersion)
        return AddedVariables(data.X, g, h, self.dependence, has_dispersion=is_scaled)

    @cached_property
    def deviance(self) -> float:
        """Minus twice the log-likelihood, but for a constant.

        A GLM's dispersion is profiled out, down to 1 if its family fixes it, so that overdispersion
        does not make every remedy seem large.
        """
        data, n, glm = self.data, self.data.size, self.model.glm
        if self.model.is_least_squares:
            given = self.problem.data.y[self.kept, 0]
            floor, log_slopes = 1e-26 * float(np.mean(data.y**2)), np.zeros(len(data))
            if self.power:
                family, power = self.power
                log_slopes = (power - 1) * powers.log_jacobians(given, family)
                log_slopes += math.log(abs(power) or 1) * (family == "box-cox")
            jacobian = float(data.multiplicities @ log_slopes)
            return n * math.log(max(self.fit.objective / n, floor, 1e-300)) - 2 * jacobian
        if glm is None:
            return 2 * self.fit.objective
        mean = max(float(self.fit.state.arrays()["deviance"].sum()) / n, 1e-300)
        is_fixed = glm.classes is not None or (not glm.has_dispersion and mean < 1)
        return n * (mean if is_fixed else 1 + math.log(mean))

    @property
    def criterion(self) -> float:
        """BIC. An outlier counts as an average row, with one parameter for its place and one for
        its size.
        """
        size, n_estimated = self.problem.data.size, np.isfinite(self.fit.coefficients).sum()
        n_parameters = n_estimated + 2 * (size - self.data.size)
        return self.deviance * size / self.data.size + n_parameters * math.log(size)

    def gain(self, test: Test) -> float:
        """Return about how much some added columns would lower the criterion."""
        return test.fall - test.n_added * math.log(self.problem.data.size)

    def share(self, fall: float) -> float:
        """Return the share of this model's misfit that a fall in its scaled deviance removes."""
        size, events = self.data.size, self.model.events(self.data)
        if not self.added.has_dispersion and self.model.glm is not None:
            size = min(size, self.deviance)
        elif not self.added.has_dispersion and events is not None:
            size = min(size, 2 * float(events @ self.data.weights))
        return -math.expm1(-max(fall, 0.0) / max(size, 1e-300))

    def is_tiny(self, remedy: Remedy) -> bool:
        """Whether a remedy for the mean would change too little to be worth making."""
        share, y = self.share(remedy.fall), self.data.y[:, 0]
        if self.model.is_least_squares and share < constants.LARGE and remedy.topic != "shift":
            total = self.data.weights @ (y - np.average(y, weights=self.data.weights)) ** 2
            if share * self.fit.objective < constants.TINY_R_SQUARED * total:
                return True
        return share < (constants.TINY if remedy.kind == "subgroups" else constants.SMALL)

    def trimmed(self) -> "Candidate":
        """Return the model with its outliers decided afresh, if the rule takes such a model."""
        model, problem, data = self.model, self.problem, self.whole
        if not model.is_least_squares and searched_model(model).glm is None:
            return self
        if not data.weights_are_precisions:
            data = replace(data, weights=np.ones(len(data)), weights_are_sampling=False)
        if (shifts := self.shifts()).any() and len(
            data
        ) > constants.ROWS_TO_ESTIMATE * shifts.sum():
            X = np.ascontiguousarray(data.X[:, ~shifts])  # the search is slow with many levels
            data = replace(data, X=X, offset=data.offset + self.effects(shifts))
            model = replace(
                self, remedies=tuple(r for r in self.remedies if r.topic != "shift")
            ).model
        shifted = {remedy.slot for remedy in self.remedies}
        listed = [name for name in problem.variables if ("shift", name) not in shifted]
        if model.is_least_squares and listed:
            columns = np.hstack([covariates(problem.axis(name)) for name in listed])
            data = replace(data, X_precision=columns)
        rows, data, level = self.usable, data.take(self.usable), problem.level("outliers")
        setup = Setup(seed=problem.request.seed, n_threads=problem.request.n_threads)
        try:
            found = find_outliers(model, data, setup, level=level)
        except FitError:  # too few rows to tell
            return replace(self, judgement=None)
        residuals, log_p = np.full(len(rows), np.nan), np.zeros(len(rows))
        residuals[rows], log_p[rows] = _unmasked(found, data)
        is_outlier = log_p <= math.log(level)
        found = replace(found, residuals=residuals, log_p=log_p, is_outlier=is_outlier)
        return replace(self, judgement=found)

    @cached_property
    def residuals(self) -> Axis:
        """Pearson's residuals, scaled if the model has a dispersion. NaN if set aside."""
        added, values = self.added, np.full(len(self.whole), np.nan)
        own = added.residuals / np.sqrt(self.data.multiplicities)
        if self.model.has_free_baseline:
            values[self.kept] = own * added.roots / np.sqrt(self.data.weights)
            return Axis("martingale residual", values)
        values[self.kept] = own / (own.std() or 1.0) if added.has_dispersion else own
        return Axis("standardised residual", values)

    @property
    def fitted(self) -> Axis:
        """The linear predictor, by the name that users know."""
        return Axis(
            "fitted value" if self.model.is_least_squares else "linear predictor", self.linear
        )

    def panel(self, x: Axis | None = None, groups: Axis | None = None) -> Panel:
        """Return the residuals against some quantity, by default the linear predictor."""
        return Panel(x or self.fitted, self.residuals, groups)


def _unmasked(found: Judgement, data: ModelData) -> tuple[Floats, Floats]:
    """Return the rule's residuals and p-values, but let no row hide in a spread of its own making.

    A variance function of several variables multiplies their effects, and can soar in a corner of
    the design that holds no other rows. There the table's own spread is used instead.
    """
    reference = found.boundary.reference
    if not isinstance(reference, Scaled) or len(reference.spread.variables) <= 2:
        return found.residuals, found.log_p
    widths = np.sqrt(data.weights / reference.adapted(data).weights)
    widest = widths >= np.quantile(widths, 1 - constants.MODEST)
    soaring = widths > constants.CLIP * np.median(widths[widest])
    errors = found.residuals * widths
    z = errors / (np.median(np.abs(errors)) / special.ndtri(0.75))
    log_p = np.log((2 * len(z) * special.stdtr(len(z), -np.abs(z))).clip(1e-300, 1))
    return np.where(soaring, z, found.residuals), np.minimum(found.log_p, log_p * soaring)


def covariates(axis: Axis) -> Floats:
    """Return a number's ranks from −1 to 1, or the indicators of a label with few levels."""
    x = axis.values
    if axis.levels:
        n_levels = len(axis.levels) * (len(axis.levels) <= constants.MOST_LEVELS)
        return (x[:, np.newaxis] == np.arange(1, n_levels)) * 1.0
    some = np.sort(x[~np.isnan(x)][:: 1 + len(x) // constants.SAMPLE])
    ranks = (some.searchsorted(x) + some.searchsorted(x, "right")) / max(len(some), 1) - 1
    return np.where(np.isnan(x), 0.0, ranks)[:, np.newaxis]
