"""The predictions of a node model as SQL, for the models where they have a closed form."""

import math
from collections.abc import Sequence

import numpy as np

from fissure.errors import OptionError
from fissure.models.base import Fit, closed_form_of
from fissure.models.descriptions import InverseLink, Softmax
from fissure.models.inputs import Specification
from fissure.models.regression import links
from fissure.runtime.arrays import Floats
from fissure.views.export.sql_design import design_sql, expression_sql
from fissure.views.export.sql_dialects import Dialect

_LARGEST_EXPONENT = 700


class ModelSql:
    """Writes what a fit predicts. Each expression is NULL where a regressor is missing or new."""

    def __init__(self, specification: Specification, dialect: Dialect) -> None:
        self._model, self._dialect = specification.model, dialect
        self._columns = design_sql(specification.design, dialect)
        self._design = specification.design
        offset = specification.offset
        self._offsets = [] if offset is None else [expression_sql(offset, dialect)]

    def value(self, fit: Fit) -> str:
        """Return the model's default prediction, if that is a number."""
        if not isinstance(form := closed_form_of(self._model, fit), InverseLink):
            raise self._no_closed_form()
        mean = self._mean(self._predictor(form.coefficients), links.resolve_link(form.link))
        return mean if form.factor is None else f"{self._dialect.real(form.factor)} * {mean}"

    def probability(self, fit: Fit, position: int) -> str:
        """Return the probability of one of the classes."""
        if not isinstance(form := closed_form_of(self._model, fit), Softmax):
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
        elif form is not None:
            link, eta = links.resolve_link(form.link), self._predictor(form.coefficients)
            side, half = (eta, 0) if link.code == links.PROBIT else (self._mean(eta, link), 0.5)
            tests = {0: f"{side} <= {half}", 1: f"{side} > {half}"}
        else:
            raise self._no_closed_form()
        return (
            f"CASE {' '.join(f'WHEN {test} THEN {labels[at]}' for at, test in tests.items())} END"
        )

    def _predictor(self, coefficients: Floats) -> str:
        """Return the linear predictor, from the first of some coefficients."""
        numbers = map(self._dialect.real, self._design.uncentred(coefficients))
        terms = [
            self._dialect.double.format(number) if column is None else f"{number} * {column}"
            for column, number in zip(self._columns, numbers, strict=False)
        ]
        return _sum(terms + self._offsets or ["0"])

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
        most = _LARGEST_EXPONENT
        return (
            f"EXP(CASE WHEN {x} > {most} THEN {most} WHEN {x} < -{most} THEN -{most} ELSE {x} END)"
        )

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
