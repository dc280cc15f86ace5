"""The predictions of a node model as SQL, for the models where they have a closed form."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fissure.errors import OptionError
from fissure.models.base import Fit, closed_form_of
from fissure.models.descriptions import CumulativeLogit, InverseLink, Softmax, TwoPartMean
from fissure.models.inputs import Specification
from fissure.models.regression import links
from fissure.models.shared_terms import RandomTerm
from fissure.runtime.arrays import Floats
from fissure.views.export.sql_columns import comparable, label_list
from fissure.views.export.sql_design import design_sql, expression_sql
from fissure.views.export.sql_dialects import Dialect

_LARGEST_EXPONENT = 690
_LOGIT = links.resolve_link("logit")


class ModelSql:
    """Writes what a fit predicts. Each expression is NULL where a regressor is missing or new."""

    def __init__(self, specification: Specification, dialect: Dialect) -> None:
        self._model, self._dialect = specification.model, dialect
        self._columns = design_sql(specification.design, dialect)
        self._specification = specification
        offset, shared = specification.offset, specification.shared
        self._offsets = [] if offset is None else [expression_sql(offset, dialect)]
        if shared is not None:
            self._offsets += [self._random(term) for term in shared.random_terms if term.clusters]
            if terms := shared.global_terms:
                columns = design_sql(terms.design, dialect)[-len(terms.coefficients) :]
                self._offsets += self._products(np.nan_to_num(terms.coefficients), columns)

    def value(self, fit: Fit) -> str:
        """Return the model's default prediction, if that is a number."""
        if isinstance(form := closed_form_of(self._model, fit), TwoPartMean):
            return self._two_part_mean(form)
        if not isinstance(form, InverseLink):
            raise self._no_closed_form()
        mean = self._mean(self._predictor(form.coefficients), links.resolve_link(form.link))
        return mean if form.factor is None else f"{self._dialect.real(form.factor)} * {mean}"

    def probability(self, fit: Fit, position: int) -> str:
        """Return the probability of one of the classes."""
        if isinstance(form := closed_form_of(self._model, fit), CumulativeLogit):
            eta, cuts = self._predictor(form.coefficients), map(self._dialect.real, form.thresholds)
            up_to = ["0", *(self._mean(f"({cut} - {eta})", _LOGIT) for cut in cuts), "1"]
            return f"({up_to[position + 1]} - {up_to[position]})"
        if not isinstance(form, Softmax):
            return self.value(fit) if position else f"1 - {self.value(fit)}"
        slopes = form.coefficients
        if position not in slopes:
            return self._predictor(np.zeros(len(self._columns)))
        odds = (self._exp(self._predictor(other - slopes[position])) for other in slopes.values())
        return f"1 / ({' + '.join(odds)})"

    def likeliest(self, fit: Fit, labels: Sequence[str]) -> str:
        """Return the first class of largest probability, given each class as a literal."""
        if isinstance(form := closed_form_of(self._model, fit), Softmax):
            logits = {at: self._predictor(beta) for at, beta in form.coefficients.items()}
            tests = {
                at: " AND ".join(f"{own} >= {logits[other]}" for other in logits if other > at)
                or f"{own} IS NOT NULL"
                for at, own in logits.items()
            }
        elif isinstance(form, CumulativeLogit):
            eta = self._predictor(form.coefficients)
            ends = form.likeliest_up_to()
            tests = {at: f"{eta} <= {self._dialect.real(end)}" for at, end in ends}
            tests[len(labels) - 1] = f"{eta} IS NOT NULL"
        elif isinstance(form, InverseLink):
            link, eta = links.resolve_link(form.link), self._predictor(form.coefficients)
            side, half = (eta, 0) if link.code == links.PROBIT else (self._mean(eta, link), 0.5)
            tests = {0: f"{side} <= {half}", 1: f"{side} > {half}"}
        else:
            raise self._no_closed_form()
        branches = (f"WHEN {test} THEN {labels[at]}" for at, test in tests.items())
        return f"CASE {' '.join(branches)} END"

    def _two_part_mean(self, form: TwoPartMean) -> str:
        whole, alpha, real = self._specification, form.truncated_alpha, self._dialect.real
        assert whole.precision_design is not None
        zeros = ModelSql(replace(whole, design=whole.precision_design, offset=None), self._dialect)
        share = self._mean(zeros._predictor(form.logit_coefficients), _LOGIT)
        mean = self._exp(self._predictor(form.coefficients))
        if alpha is None:
            return f"{share} * {mean}"
        log = self._dialect.call("log", f"1 + {real(alpha)} * {mean}")
        loss = f"{log} / {real(alpha)}" if alpha else mean
        truncated = f"{mean} / (1 - {self._exp(f'(- {loss})')})"
        # A count that is nearly never above 1 would divide zero by zero.
        is_tiny = f"{mean} < {real(1e-8 / (1 + alpha))}"
        is_flat = f"{loss} < {real(1e-8)} THEN {mean} / ({loss})"
        return f"{share} * CASE WHEN {is_tiny} THEN 1 WHEN {is_flat} ELSE {truncated} END"

    def _predictor(self, coefficients: Floats) -> str:
        """Return the linear predictor, from the first of some coefficients."""
        terms = self._products(self._specification.design.uncentred(coefficients), self._columns)
        return _sum(terms + self._offsets or ["0"])

    def _products(self, numbers: Iterable[float], columns: Iterable[str | None]) -> list[str]:
        real, constant = self._dialect.real, self._dialect.constant
        pairs = zip(numbers, columns, strict=False)
        return [constant(b) if column is None else f"{real(b)} * {column}" for b, column in pairs]

    def _random(self, term: RandomTerm) -> str:
        """Return what a cluster's effects add to the linear predictor. A new cluster's are zero."""
        dialect, branches = self._dialect, []
        columns = design_sql(term.design, dialect)
        values = [comparable(variable, dialect) for variable in term.variables]
        for labels, effects in zip(term.clusters, term.effects, strict=True):
            tests = " AND ".join(
                f"{value} IN ({label_list(variable, [label], dialect)})"
                for value, variable, label in zip(values, term.variables, labels, strict=True)
            )
            branches.append(f"WHEN {tests} THEN {' + '.join(self._products(effects, columns))}")
        return f"CASE {' '.join(branches)} ELSE 0 END"

    def _mean(self, eta: str, link: links.Link) -> str:
        match link.code:
            case links.IDENTITY:
                return eta
            case links.LOG:
                return self._exp(eta)
            case links.POWER:
                power = self._dialect.real(1 / link.power)
                return f"CASE WHEN {eta} > 0 THEN POWER({eta}, {power}) END"
            case links.LOGIT:
                return f"(1 / (1 + {self._exp('-' + eta)}))"
            case links.CLOGLOG:
                return f"(1 - {self._exp('-' + self._exp(eta))})"
            case links.LOGLOG:
                return self._exp("-" + self._exp("-" + eta))
            case links.CAUCHIT:
                return f"(0.5 + ATAN({eta}) / {self._dialect.real(math.pi)})"
        raise self._no_closed_form()

    def _exp(self, x: str) -> str:
        if not self._dialect.exp_overflows:
            return f"EXP({x})"
        most, dialect = _LARGEST_EXPONENT, self._dialect
        above = dialect.real(math.inf if dialect.has_infinity else math.exp(most))
        return f"CASE WHEN {x} > {most} THEN {above} WHEN {x} < -{most} THEN 0 ELSE EXP({x}) END"

    def _no_closed_form(self) -> OptionError:
        return OptionError(
            f"This prediction of the {self._model.title} model has no closed form in SQL. Export "
            "the node, and join it to the table of coefficients."
        )


def _sum(terms: Sequence[str]) -> str:
    """Add in brackets of at most 50 terms, because databases limit an expression's depth."""
    if len(terms) > 50:
        return _sum([_sum(terms[at : at + 50]) for at in range(0, len(terms), 50)])
    return f"({' + '.join(terms)})"
