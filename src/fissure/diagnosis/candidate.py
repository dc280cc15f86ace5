"""The given model with some remedies made, its fit, and the one criterion that ranks it."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fissure.data import powers
from fissure.data.expression import column_of
from fissure.data.formula import Term, columns_of, split_outside_brackets
from fissure.diagnosis import constants
from fissure.diagnosis.added import AddedVariables
from fissure.diagnosis.problem import Problem, n_values
from fissure.diagnosis.records import Axis, Panel, Remedy, Slot, Test
from fissure.errors import DataError, FitError, OptionError
from fissure.forward.kinds import is_nonlinear
from fissure.forward.rule.records import Judgement
from fissure.inference.dependence import Dependence
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.inputs import Prepared, prepare
from fissure.runtime.arrays import Bools, Floats
from fissure.tree.routing import apply_tree

SUBGROUP = "subgroup_"  # the column that names each row's leaf
UNFITTED = (FitError, DataError)  # these rule out one remedy, and no more


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model that is fitted when first asked, and may then raise one of `UNFITTED`."""

    problem: Problem
    remedies: tuple[Remedy, ...] = ()
    judgement: Judgement | None = None  # of all the rows; its outliers are set aside

    def plus(self, *remedies: Remedy) -> "Candidate":
        """Return the model with more remedies. A new logarithm takes the place of a curve."""
        curves = [("curve", x) for remedy in remedies for x in remedy.logged]
        return replace(self, remedies=(*self.without(*curves).remedies, *remedies))

    def without(self, *slots: Slot) -> "Candidate":
        """Return the model without some remedies, on the same rows."""
        kept = tuple(remedy for remedy in self.remedies if remedy.slot not in slots)
        return self if kept == self.remedies else replace(self, remedies=kept)

    @property
    def key(self) -> tuple[Hashable, ...]:
        """What is equal for candidates that are the same model."""
        splits = tuple((n.id, n.n) for r in self.remedies if r.tree for n in r.tree.nodes)
        return frozenset(self.terms()), self.unbound, splits, self.power

    def form(self, expression: str) -> str:
        """Return a regressor as this model has it."""
        is_logged = any(expression in remedy.logged for remedy in self.remedies)
        return f"log({expression})" if is_logged else expression

    def may_log(self, x: str) -> bool:
        """Whether a regressor is a wide, positive column, with no logarithm or square as yet."""
        problem, (_, values, levels, is_date) = self.problem, self.problem.regressors[x]
        taken = columns_of([(other,) for term in problem.terms for other in term if other != x])
        if levels or is_date or column_of(self.form(x)) in (None, *taken, *problem.codes):
            return False
        return bool(0 < values.min() * constants.WIDE_RANGE < values.max()) and n_values(values) > 2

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
    def shifts(self) -> list[Term]:
        """The terms that give a listed variable's levels their own intercepts."""
        return [remedy.terms[0] for remedy in self.remedies if remedy.topic == "shift"]

    @property
    def power(self) -> tuple[powers.Family, float] | None:
        """The response's transformation."""
        return next((remedy.power for remedy in self.remedies if remedy.power), None)

    @property
    def formula(self) -> str:
        """The formula, without the terms for the listed variables."""
        left = split_outside_brackets(self.problem.request.formula, "~")[0].strip()
        left = self.problem.response_with(*self.power) if self.power else left
        terms = self.terms(subgroups=False)
        right = ["0"] * (() not in terms) + [":".join(term) for term in terms if term]
        return f"{left} ~ {' + '.join(right) or 1}"

    @property
    def unbound(self) -> NodeModel:
        """The model, as a call would name it."""
        return next((r.model for r in self.remedies[::-1] if r.model), self.problem.request.model)

    @cached_property
    def prepared(self) -> Prepared:
        """The design for all the rows, with the response as given."""
        problem, terms, model = self.problem, self.terms(), self.unbound

        def make() -> Prepared:
            rows, spec, types = problem.rows, problem.given.specification, problem.request.types
            for tree in filter(None, (remedy.tree for remedy in self.remedies)):
                rows = rows.assign(**{SUBGROUP: apply_tree(tree, rows, "largest")})
            return prepare(model, spec.response, terms, rows, types, centre=True)

        return problem.remembered((terms, self.key[:-1]), make)  # which serves every power

    @property
    def model(self) -> NodeModel:
        """The model, bound to its columns."""
        return self.prepared.specification.model

    @property
    def column_terms(self) -> dict[str, Term]:
        """The term of each of the design's columns, by name."""
        design = self.prepared.specification.design
        return {name: design.terms[design.term_of_column[j]] for j, name in enumerate(design.names)}

    @cached_property
    def whole(self) -> ModelData:
        """All the rows. A response that has no value on the new scale is NaN."""
        given, design = self.problem.given.data, self.prepared.data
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
        return ~np.any([np.isnan(self.whole.y[:, 0]), *self.problem.codes.values()], axis=0)

    @cached_property
    def kept(self) -> Bools:
        """The rows of the fit."""
        return self.usable & ~self.judgement.is_outlier if self.judgement else self.usable

    @cached_property
    def data(self) -> ModelData:
        """Those rows."""
        return self.whole if self.kept.all() else self.whole.take(self.kept)

    @cached_property
    def dependence(self) -> Dependence:
        """How those rows depend on one another."""
        return self.problem.dependence.take(np.flatnonzero(self.kept))

    @cached_property
    def fit(self) -> Fit:
        """The fit to them."""
        return self.model.fit(self.data)

    def effects(self, terms: Collection[Term]) -> Floats:
        """Return what some terms add to every row's linear predictor."""
        values = dict(zip(self.fit.names, np.nan_to_num(self.fit.coefficients), strict=True))
        slopes = [values.get(name, 0) * (term in terms) for name, term in self.column_terms.items()]
        return self.whole.X @ np.array(slopes)

    @cached_property
    def fitted(self) -> Axis:
        """Every row's linear predictor, with the offset."""
        name = "fitted value" if self.model.is_least_squares else "linear predictor"
        return Axis(name, self.effects(self.terms()) + self.whole.offset)

    @cached_property
    def added(self) -> AddedVariables:
        """What tests further columns."""
        model, data, glm = self.model, self.data, self.model.glm
        if is_nonlinear(model) or not (found := model.offset_derivatives(data, self.fit)):
            raise OptionError(
                f"diagnose is for regressions with one linear predictor, and this model is "
                f"{model.title}. Choose 'linear', 'logistic', 'poisson' or 'cox', for example."
            )
        g, h = np.nan_to_num([found[0] * bool(self.fit.objective), found[1].clip(0)])
        has_dispersion = model.is_least_squares or bool(glm and glm.has_dispersion)
        return AddedVariables(data.X, g, h, self.dependence, has_dispersion)

    def columns(self, x: str, shape: str = "{}") -> Floats:
        """Return the kept rows of a variable's columns, or of a function of it, centred."""
        X = self.problem.matrix(shape.format(self.form(x))).compress(self.kept, axis=0)
        return X - X.mean(axis=0)

    @cached_property
    def deviance(self) -> float:
        """Minus twice the log-likelihood, but for a constant.

        A GLM's dispersion is profiled out, down to 1 if its family fixes it, so that overdispersion
        does not make every remedy seem large.
        """
        data, n, glm = self.data, self.data.size, self.model.glm
        if self.model.is_least_squares:
            floor, log_jacobian = max(1e-26 * float(np.mean(data.y**2)), 1e-300), 0.0
            if self.power:
                family, power = self.power
                logs = powers.log_jacobians(self.problem.given.data.y[self.kept, 0], family)
                factor = abs(power) if power and family == "box-cox" else 1.0  # not divided out
                log_jacobian = float(data.multiplicities @ ((power - 1) * logs + math.log(factor)))
            return n * math.log(max(self.fit.objective / n, floor)) - 2 * log_jacobian
        if glm is None:
            return 2 * self.fit.objective
        mean = max(float(self.fit.state.arrays()["deviance"].sum()) / n, 1e-300)
        is_fixed = glm.classes is not None or (not glm.has_dispersion and mean < 1)
        return n * (mean if is_fixed else 1 + math.log(mean))

    @cached_property
    def criterion(self) -> float:
        """BIC, in which an outlier is an average row with two parameters: its place and size."""
        try:
            size, n_estimated = self.whole.size, np.isfinite(self.fit.coefficients).sum()
        except UNFITTED:
            return math.inf
        n_parameters = n_estimated + 2 * (size - self.data.size)
        return self.deviance * size / self.data.size + n_parameters * math.log(size)

    def gain(self, test: Test) -> float:
        """Return about how much a change would lower the criterion."""
        return test.fall - test.n_added * math.log(self.whole.size)

    def share(self, fall: float, base: "Candidate | None" = None) -> float:
        """Return the share of the misfit removed by a fall in the scaled deviance, from `base`."""
        size, events = self.data.size, self.model.events(self.data)
        if not self.added.has_dispersion and (glm := self.model.glm) is not None:
            if base not in (None, self) and (glm.classes is not None or self.deviance < size):
                return max(fall, 0.0) / (self.deviance + max(fall, 0.0))
            size = min(size, self.deviance)
        elif not self.added.has_dispersion and events is not None:
            size = min(size, 2 * float(events @ self.data.weights))
        return -math.expm1(-max(fall, 0.0) / max(size, 1e-300))

    def is_tiny(self, remedy: Remedy) -> bool:
        """Whether a remedy would change too little to be worth making."""
        share, y, found = self.share(remedy.test.fall), self.data.y[:, 0], remedy.evidence
        if remedy.topic == "zeros":
            return bool(found["observed"] < (1 + constants.TINY) * found["expected"])
        if remedy.topic in ("shift", "uneven", "overdispersion", "hazards"):
            return share < constants.TINY
        if self.model.is_least_squares and share < constants.LARGE:
            total = self.data.weights @ (y - np.average(y, weights=self.data.weights)) ** 2
            if share * self.fit.objective < constants.TINY_R_SQUARED * total:
                return True
        return share < (constants.TINY if remedy.kind == "subgroups" else constants.SMALL)

    def on_all_rows(self, name: str, values: Floats) -> Axis:
        """Return a quantity of the kept rows, with NaN for the others."""
        padded = np.full(len(self.kept), np.nan)
        padded[self.kept] = values
        return Axis(name, padded)

    @cached_property
    def residuals(self) -> Axis:
        """Pearson's residuals, scaled if the model has a dispersion."""
        own = self.added.residuals / np.sqrt(self.data.multiplicities)
        if self.model.has_free_baseline:
            martingale = own * self.added.roots / np.sqrt(self.data.weights)
            return self.on_all_rows("martingale residual", martingale)
        scale = own.std() if self.added.has_dispersion else 1.0
        return self.on_all_rows("standardised residual", own / (scale or 1.0))

    def panel(self, x: Axis | None = None, groups: Axis | None = None) -> Panel:
        """Return the residuals against some quantity, by default the linear predictor."""
        return Panel(x or self.fitted, self.residuals, groups)
