"""`fissure forward`, and the other searches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import fissure
from fissure.api.searches.arguments import (
    FanArguments,
    ForwardArguments,
    MultivariateArguments,
    RegressionStart,
    SelectionArguments,
)
from fissure.cli.calls import Call, Job
from fissure.cli.flags import METHOD, MODEL, File, Written, flags, flags_of, pairs
from fissure.cli.inputs import Model
from fissure.errors import OptionError, listing
from fissure.forward.options import SearchOptions

if TYPE_CHECKING:
    import pandas as pd


def _flags(*taken: type) -> Any:
    """Return the flags for those `SearchOptions` that some lists of arguments hold."""
    names = {name for arguments in taken for name in arguments.__annotations__}
    unused = dict.fromkeys(SearchOptions.__annotations__.keys() - names)
    return flags_of(SearchOptions, METHOD, **unused)


SearchFlags: Any = _flags(ForwardArguments)
FanFlags: Any = _flags(FanArguments, MultivariateArguments)
StartFlags: Any = _flags(RegressionStart)
SelectionFlags: Any = _flags(SelectionArguments)
Shown = Literal[
    "summary", "units", "curves", "coefficients", "moves", "envelopes", "reweighted", "flagged",
    "influence", "groups",
]  # fmt: skip
_RULES = "Our defaults (calibrated), or those of the MATLAB toolbox FSDA."
Rules = Annotated[Literal["calibrated", "fsda"], Parameter(help=_RULES)]
Offset = Annotated[str | None, Parameter(help="A column or expression to take from the response.")]
NoRows = Annotated[Written[bool], Parameter(help="Leave the rows' values out of the report.")]


@flags(MODEL)
class Mean:
    """A nonlinear regression.

    Attributes:
        mean: The expected response of a nonlinear regression, from the formula's columns and
            some parameters, such as "top * (1 - exp(-rate * time))".
        initial: A parameter of --mean and its starting value, as NAME=VALUE. Repeat it for each.
    """

    mean: str | None = None
    initial: list[str] = field(default_factory=list)

    def model(self, formula: str, frame: pd.DataFrame) -> Any:
        """Return the model that the flags describe."""
        from fissure.data.formula import parse_formula
        from fissure.models.regression.nonlinear import Nonlinear, mean_from_text

        initial = pairs("--initial", "NAME=VALUE", self.initial, float)
        if self.mean is None or not initial:
            raise OptionError("--mean and --initial go together. Give both.")
        columns = parse_formula(formula, frame.columns).predictors().names
        return Nonlinear(mean_from_text(self.mean, columns, list(initial)), initial)


def forward(
    file: File,
    formula: str,
    /,
    *,
    model: Model = Model(),
    nonlinear: Mean = Mean(),
    precision_weights: str | None = None,
    spread: list[str] | None = None,
    transform: bool = True,
    by: list[str] | None = None,
    start: str | None = None,
    rules: Rules = "calibrated",
    show: Written[list[Shown] | None] = None,
    outliers: Written[str | None] = None,
    save: Written[str | None] = None,
    no_rows: NoRows = False,
    job: Job = Job(),
    options: SearchFlags = SearchFlags(),
) -> None:
    """Find the rows that a model does not fit, and what they do to it (the forward search).

    Example: fissure forward growth.csv "length ~ age" --report search.html

    Args:
        formula: "response ~ regressors", or "~ a + b + c" for multivariate data.
        precision_weights: A column that is proportional to one over each row's variance.
        spread: auto (the default), constant, or a column that the errors' spread changes along.
            Repeat it for more columns.
        transform: Transform the skewed columns of multivariate data first.
        by: A column whose groups are each searched apart. Repeat it for more.
        start: The first subset, as row labels with commas between. By default, a robust start.
        show: A table to print as well. Repeat it for more.
        outliers: Also write the outliers, with all their columns, to this CSV file.
        save: Also save the verdict to this file, with which `fissure predict` scores new rows.
    """
    call = Call(job, file, formula, outliers, save)
    search = call(
        fissure.forward_search,
        model,
        options,
        model=None if nonlinear == Mean() else nonlinear.model(formula, call.rows),
        rules=rules,
        precision_weights=precision_weights,
        spread=spread[0] if spread and len(spread) == 1 else spread,
        transform=transform,
        by=by,
        start=None if start is None else _positions(start, call.rows),
    )
    if lacking := [name for name in show or () if not hasattr(type(search), name)]:
        raise OptionError(f"--show {lacking[0]} {'cannot go with' if by else 'needs'} --by.")
    if outliers is not None:
        search.to_csv(outliers, call.rows)
    if save is not None:
        search.save(save)
    tables = {name: getattr(search, name) for name in show or ()}
    shown = {str(name): t() if callable(t) else t for name, t in tables.items()}
    job.output.write(search, shown, rows=not no_rows)


def fan(
    file: File,
    formula: str,
    /,
    *,
    family: Literal["box-cox", "yeo-johnson"] = "box-cox",
    lambdas: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    rules: Rules = "calibrated",
    job: Job = Job(),
    options: FanFlags = FanFlags(),
) -> None:
    """Choose a power transformation despite outliers (the fan plot).

    Args:
        formula: "response ~ regressors", or "~ a + b + c" to transform several variables.
        family: box-cox (the default) for positive values, or yeo-johnson for any.
        lambdas: The powers to compare, if not -1,-0.5,0,0.5,1.
    """
    call = Call(job, file, formula)
    own = pairs("--lambdas", "-1,0,1", [] if lambdas is None else [f"lambdas={lambdas}"], _numbers)
    is_multivariate = formula.lstrip().startswith("~")
    search: Any = fissure.multivariate_fan_search if is_multivariate else fissure.fan_search
    job.output.write(call(search, options, rules=rules, family=family, **own))


def added_variable(
    file: File,
    formula: str,
    /,
    *,
    offset: Offset = None,
    rules: Rules = "calibrated",
    job: Job = Job(),
    options: StartFlags = StartFlags(),
) -> None:
    """Follow each coefficient's t test through a search, to see which rest on a few rows.

    Args:
        formula: "response ~ regressors".
    """
    call = Call(job, file, formula)
    job.output.write(call(fissure.added_variable_search, options, rules=rules, offset=offset))


def selection(
    file: File,
    formula: str,
    /,
    *,
    keep: list[str] | None = None,
    n_models: Annotated[int, Parameter(show_default=True)] = 5,
    offset: Offset = None,
    rules: Rules = "calibrated",
    job: Job = Job(),
    options: SelectionFlags = SelectionFlags(),
) -> None:
    """Choose a regression's terms despite outliers (forward Cp).

    Args:
        formula: "response ~ every term that may be needed".
        keep: A term that every model has. Repeat it for more.
        n_models: How many of the best models get a search.
    """
    own = {"rules": rules, "keep": keep, "n_models": n_models, "offset": offset}
    job.output.write(Call(job, file, formula)(fissure.selection_search, options, **own))


def clusters(
    file: File,
    formula: str,
    /,
    *,
    n_starts: Annotated[int, Parameter(show_default=True)] = 200,
    min_size: int | None = None,
    no_rows: NoRows = False,
    rules: Rules = "calibrated",
    job: Job = Job(),
) -> None:
    """Find groups of rows by searching from random starts.

    Args:
        formula: "~ a + b + c" for normal clusters, or "y ~ x" for groups with their own regression.
        n_starts: The number of searches.
        min_size: The smallest group to look for.
    """
    own = {"rules": rules, "n_starts": n_starts, "min_size": min_size}
    job.output.write(Call(job, file, formula)(fissure.cluster_search, **own), rows=not no_rows)


OTHERS: list[Callable[..., None]] = [fan, added_variable, selection, clusters]


def _numbers(text: str) -> list[float]:
    return [float(item) for item in text.split(",")]


def _positions(labels: str, frame: pd.DataFrame) -> list[int]:
    position = {str(label): at for at, label in enumerate(frame.index)}
    wanted = [label.strip() for label in labels.split(",")]
    if unknown := [label for label in wanted if label not in position]:
        raise OptionError(f"--start names {listing(unknown)}, and no row has such a label.")
    return [position[label] for label in wanted]
