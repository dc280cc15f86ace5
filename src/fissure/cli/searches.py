"""`fissure forward`, and the other searches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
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
from fissure.cli.flags import METHOD, MODEL, OUTPUT, Source, flags_of, given, pairs
from fissure.cli.inputs import Model, ModelFlags, Run, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags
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
    "summary",
    "units",
    "curves",
    "coefficients",
    "moves",
    "envelopes",
    "reweighted",
    "flagged",
    "influence",
    "groups",
]
Family = Annotated[Literal["box-cox", "yeo-johnson"], Parameter(group=MODEL)]
Powers = Annotated[str | None, Parameter(group=MODEL, allow_leading_hyphen=True)]
Text = Annotated[str | None, Parameter(group=MODEL)]
Texts = Annotated[list[str] | None, Parameter(group=MODEL)]


@dataclass(kw_only=True)
class Searching(Run):
    """How to search.

    Attributes:
        rules: Our defaults (calibrated), or those of the MATLAB toolbox FSDA.
        seed: Decides the robust start, and any simulation.
        n_threads: The threads to use. By default, one for each core.
    """

    rules: Literal["calibrated", "fsda"] = "calibrated"


@dataclass(kw_only=True)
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


SearchingFlags = Annotated[Searching | None, Parameter(name="*", group=MODEL)]


def forward(
    file: Source,
    formula: str,
    /,
    *,
    model: ModelFlags = None,
    nonlinear: Annotated[Mean | None, Parameter(name="*", group=MODEL)] = None,
    precision_weights: Text = None,
    spread: Texts = None,
    transform: Annotated[bool, Parameter(group=MODEL)] = True,
    by: Texts = None,
    start: Text = None,
    searching: SearchingFlags = None,
    show: Annotated[list[Shown] | None, Parameter(group=OUTPUT)] = None,
    outliers: Annotated[str | None, Parameter(group=OUTPUT)] = None,
    save: Annotated[str | None, Parameter(group=OUTPUT)] = None,
    no_rows: Annotated[bool, Parameter(group=OUTPUT, negative=())] = False,
    output: OutputFlags = None,
    table: TableFlags = None,
    options: SearchFlags = None,
) -> None:
    """Find the rows that a model does not fit, and what they do to it (the forward search).

    Example: fissure forward growth.csv "length ~ age" --report search.html

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, or - for standard input.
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
        no_rows: Leave the rows' values out of the report.
    """
    table, output = table or Table(), output or Output()
    output.check(file, outliers, save)
    frame, arguments = table.read(file, formula), (model or Model()).arguments()
    if nonlinear is not None:
        arguments["model"] = nonlinear.model(formula, frame)
    search = fissure.forward_search(
        formula,
        frame,
        types=table.types(),
        precision_weights=precision_weights,
        spread=spread[0] if spread and len(spread) == 1 else spread or "auto",
        transform=transform,
        by=by or None,
        start=None if start is None else _positions(start, frame),
        **arguments,
        **vars(searching or Searching()),
        **given(options),
    )
    if lacking := [name for name in show or () if not hasattr(type(search), name)]:
        raise OptionError(f"--show {lacking[0]} {'cannot go with' if by else 'needs'} --by.")
    if outliers is not None:
        search.to_csv(outliers, frame)
    if save is not None:
        search.save(save)
    tables = {name: getattr(search, name) for name in show or ()}
    shown = {str(name): t() if callable(t) else t for name, t in tables.items()}
    output.write(search, shown, rows=not no_rows)


def fan(
    file: Source,
    formula: str,
    /,
    *,
    family: Family = "box-cox",
    lambdas: Powers = None,
    searching: SearchingFlags = None,
    output: OutputFlags = None,
    table: TableFlags = None,
    options: FanFlags = None,
) -> None:
    """Choose a power transformation despite outliers (the fan plot).

    Args:
        file: The table.
        formula: "response ~ regressors", or "~ a + b + c" to transform several variables.
        family: box-cox (the default) for positive values, or yeo-johnson for any.
        lambdas: The powers to compare, if not -1,-0.5,0,0.5,1.
    """
    own: dict[str, Any] = {"family": family}
    if lambdas is not None:
        own |= pairs("--lambdas", "-1,0,1", [f"lambdas={lambdas}"], _numbers)
    name = "multivariate_fan_search" if formula.lstrip().startswith("~") else "fan_search"
    _run(name, file, formula, own | given(options), searching, output, table)


def added_variable(
    file: Source,
    formula: str,
    /,
    *,
    offset: Text = None,
    searching: SearchingFlags = None,
    output: OutputFlags = None,
    table: TableFlags = None,
    options: StartFlags = None,
) -> None:
    """Follow each coefficient's t test through a search, to see which rest on a few rows.

    Args:
        file: The table.
        formula: "response ~ regressors".
        offset: A column or expression that is taken from the response.
    """
    own = {"offset": offset} | given(options)
    _run("added_variable_search", file, formula, own, searching, output, table)


def selection(
    file: Source,
    formula: str,
    /,
    *,
    keep: Texts = None,
    n_models: Annotated[int, Parameter(group=MODEL, show_default=True)] = 5,
    offset: Text = None,
    searching: SearchingFlags = None,
    output: OutputFlags = None,
    table: TableFlags = None,
    options: SelectionFlags = None,
) -> None:
    """Choose a regression's terms despite outliers (forward Cp).

    Args:
        file: The table.
        formula: "response ~ every term that may be needed".
        keep: A term that every model has. Repeat it for more.
        n_models: How many of the best models get a search.
        offset: A column or expression that is taken from the response.
    """
    own = {"keep": keep or (), "n_models": n_models, "offset": offset} | given(options)
    _run("selection_search", file, formula, own, searching, output, table)


def clusters(
    file: Source,
    formula: str,
    /,
    *,
    n_starts: Annotated[int, Parameter(group=MODEL, show_default=True)] = 200,
    min_size: Annotated[int | None, Parameter(group=MODEL)] = None,
    no_rows: Annotated[bool, Parameter(group=OUTPUT, negative=())] = False,
    searching: SearchingFlags = None,
    output: OutputFlags = None,
    table: TableFlags = None,
) -> None:
    """Find groups of rows by searching from random starts.

    Args:
        file: The table.
        formula: "~ a + b + c" for normal clusters, or "y ~ x" for groups with their own regression.
        n_starts: The number of searches.
        min_size: The smallest group to look for.
        no_rows: Leave the rows' values out of the report.
    """
    own = {"n_starts": n_starts, "min_size": min_size}
    _run("cluster_search", file, formula, own, searching, output, table, rows=not no_rows)


OTHERS: list[Callable[..., None]] = [fan, added_variable, selection, clusters]


def _run(
    entry_point: str,
    file: str,
    formula: str,
    options: dict[str, Any],
    searching: Searching | None,
    output: Output | None,
    table: Table | None,
    **report_options: Any,
) -> None:
    table, output = table or Table(), output or Output()
    output.check(file)
    options = options | vars(searching or Searching()) | {"types": table.types()}
    result = getattr(fissure, entry_point)(formula, table.read(file, formula), **options)
    output.write(result, **report_options)


def _numbers(text: str) -> list[float]:
    return [float(item) for item in text.split(",")]


def _positions(labels: str, frame: pd.DataFrame) -> list[int]:
    position = {str(label): at for at, label in enumerate(frame.index)}
    wanted = [label.strip() for label in labels.split(",")]
    if unknown := [label for label in wanted if label not in position]:
        raise OptionError(f"--start names {listing(unknown)}, and no row has such a label.")
    return [position[label] for label in wanted]
