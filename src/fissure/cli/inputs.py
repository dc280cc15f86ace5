"""The flags that say how to read a table and which model to fit to it."""

from __future__ import annotations

import warnings
from dataclasses import field, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from fissure.cli.flags import MODEL, READING, Flags, flags, flags_of, levels, pairs
from fissure.data.reading.options import ReadOptions
from fissure.errors import DataError, OptionError
from fissure.runtime.options import as_list, check_choice

if TYPE_CHECKING:
    import pandas as pd

    from fissure.data.types import ColumnType

ReadFlags: Any = flags_of(ReadOptions, READING, sheet=int | str, missing=list[str], text=list[str])


@flags(READING)
class Table(Flags):
    """What the columns mean.

    Attributes:
        type: COLUMN=TYPE, where TYPE is nominal, ordinal or numeric, or FIRM's free, character,
            monotonic, floating or real. Levels or cutpoints may follow, as in size=ordinal:S,M,L
            or age=numeric:30,50. Repeat it for each column.
        floating: COLUMN=VALUE, for an ordinal column's value that has no place in the order.
        id: The column whose values label the rows. Otherwise rows count from 1.
    """

    type: list[str] = field(default_factory=list)
    floating: list[str] = field(default_factory=list)
    id: str | None = None
    reading: ReadFlags = ReadFlags()

    def types(self) -> dict[str, ColumnType]:
        """Return the `types` option."""
        from fissure.data.types import Ordinal

        types = pairs("--type", "COLUMN=TYPE", self.type, _column_type)
        for name, value in pairs("--floating", "COLUMN=VALUE", self.floating, str).items():
            types[name] = Ordinal(getattr(types.get(name), "levels", None), value)
        return types

    def words(self) -> list[str]:
        """Return the flags that were given, as a command line spells them."""
        words = []
        for name, value in (self.arguments() | self.reading.arguments()).items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            elif name != "reading":
                words += [f"--{flag}={item}" for item in as_list(value)]
        return words

    def read(self, file: str, formula: str = "") -> pd.DataFrame:
        """Return the table, with its rows labelled."""
        import pandas as pd

        from fissure.data.expression import columns_in
        from fissure.data.reading import read
        from fissure.data.table import require_columns

        frame = read(file, **self.reading.arguments())
        if self.id is None:
            frame.index = pd.RangeIndex(1, len(frame) + 1)
            return frame
        require_columns(frame.columns, [self.id])
        if (absent := frame[self.id].isna()).any():
            raise DataError(
                f"Column {self.id!r} is empty in row {absent.argmax() + 1}, so it cannot label the "
                "rows. Fill it in, or leave --id out."
            )
        if (repeated := frame[self.id].duplicated()).any():
            warnings.warn(
                f"Column {self.id!r} does not tell the rows apart: {repeated.sum():,} of them "
                f"repeat an earlier label, first {str(frame[self.id][repeated].iloc[0])!r} in row "
                f"{repeated.argmax() + 1}. Give --id a column of distinct values, or leave it out.",
                stacklevel=2,
            )
        return frame.set_index(self.id, drop=self.id not in columns_in(formula)).rename_axis(None)


@flags(MODEL)
class Model(Flags):
    """Which model to fit.

    Attributes:
        model: linear (the default), logistic, poisson, gamma, inverse_gaussian, or another GLM
            family such as quasipoisson. A model tree also takes negative_binomial, multinomial,
            beta, weibull, exponential, lognormal, loglogistic, cox, bradley_terry, rasch,
            rating_scale, partial_credit, multivariate_normal, ordinal, zero_inflated_poisson,
            zero_inflated_negative_binomial, hurdle_poisson and hurdle_negative_binomial.
        link: A GLM's link, such as probit, cloglog, log or identity.
        offset: A column or expression, such as "log(exposure)", added to the linear predictor.
    """

    model: str = "linear"
    link: str | None = None
    offset: str | None = None

    def arguments(self) -> dict[str, Any]:
        """Return the `model` and `offset` options."""
        from fissure import models
        from fissure.models.catalog import BY_NAME

        name = self.model.lower().replace("-", "_")
        if name in BY_NAME and self.link is None:
            return {"model": name, "offset": self.offset}
        from fissure.models.regression.glm import FAMILIES

        check_choice("model", name, dict.fromkeys([*BY_NAME, *FAMILIES]))
        kind, *family = BY_NAME.get(name.replace("linear", "gaussian"), ("GLM", name))
        if kind not in ("GLM", "Beta", "NegativeBinomial"):
            raise OptionError(f"The {name} model has no link to choose. Leave --link out.")
        family = ["gaussian"] if name == "linear" else family
        return {"model": getattr(models, kind)(*family, link=self.link), "offset": self.offset}


@flags(MODEL)
class Rows(Flags):
    """What the rows stand for.

    Attributes:
        weights: A column of frequencies, or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        cluster: A column that labels groups of dependent rows.
    """

    weights: str | None = None
    weight_type: Literal["frequency", "sampling"] | None = None
    cluster: str | None = None


@flags(MODEL)
class Treatment(Flags):
    """Whose effect to estimate.

    Attributes:
        treatment: The regressor whose effect is wanted. The variables are adjusted for.
        propensity: The probability of treatment, if it is known: a number or a column.
    """

    treatment: str | None = None
    propensity: float | str | None = None


_STRATA = "For Cox regression, a column whose levels each have their own baseline hazard."
Strata = Annotated[str | None, Parameter(help=_STRATA)]
Precisions = Annotated[str | None, Parameter(help="A column of inverse variances.")]


def _column_type(text: str) -> ColumnType:
    from fissure.data.types import TYPES_BY_NAME, Numeric

    name, _, listed = text.partition(":")
    check_choice("The type", name.strip().lower(), TYPES_BY_NAME)
    kind = TYPES_BY_NAME[name.strip().lower()]
    if not listed:
        return kind
    if isinstance(kind, Numeric):
        return replace(kind, cutpoints=list(map(float, listed.split(","))))
    return replace(kind, levels=levels(listed))
