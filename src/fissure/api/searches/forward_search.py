"""The forward search: find the rows that a model does not fit, and what they do to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack

import pandas as pd

from fissure.api.searches.arguments import ForwardArguments, search_function
from fissure.api.searches.grouped_search import GroupedSearch
from fissure.api.searches.inputs import noted, prepare_search
from fissure.api.searches.search import Search
from fissure.data.formula import parse_formula
from fissure.data.table import as_frame, require_columns
from fissure.errors import DataError, FitError, FormulaError, OptionError
from fissure.forward.kinds import check_rows
from fissure.forward.record import SearchRecord
from fissure.forward.scorer import group_rows
from fissure.runtime.options import as_list, check_choice
from fissure.runtime.progress import progress
from fissure.views.formats import counted
from fissure.views.tables.search_groups import Groups


@search_function(ForwardArguments)
def forward_search(
    formula: str,
    data: Any,
    *,
    model: Any = "linear",
    offset: str | None = None,
    precision_weights: str | None = None,
    spread: str | Sequence[str] = "auto",
    transform: bool = True,
    by: str | Sequence[str] | None = None,
    start: Any = None,
    **options: Unpack[ForwardArguments],
) -> Any:
    """Fit a model to a few rows that agree, add the others in order of fit, and watch what changes.

    The search finds the clean fit, even if outliers hide one another. The outliers are the rows
    beyond a simultaneous 1% bound from that fit, and any group that a gap sets apart.

    Args:
        formula: "response ~ regressors", or "~ a + b + c" for multivariate data. Binomial counts
            are "cbind(successes, failures) ~ regressors".
        data: A table, or a file's path. Rows with a missing value are left out and counted.
        model: "linear", "logistic", "poisson", "negative_binomial", "gamma", "inverse_gaussian",
            or a `fissure.models.GLM` or `fissure.models.Nonlinear`.
        offset: A column or expression, such as "log(exposure)", added to the linear predictor.
        precision_weights: For a linear model, a column that is proportional to one over each
            row's variance, such as the number of readings behind a mean.
        spread: For a linear model, "auto" tests whether the errors' spread changes along the
            regressors or the fitted value, and allows for it if so. "constant" does not. Columns
            name what it changes along.
        transform: Whether the skewed columns of multivariate data are transformed first.
        by: Columns whose groups are each searched apart.
        start: The first subset, as positions in the table counted from 0. By default it comes
            from a robust fit. Passing a result's `start` back replays its search.
        **options: Those of `SearchArguments`, and of `SearchOptions`.

    Returns:
        A `Search` or, with `by`, a `GroupedSearch`.
    """
    check_choice("transform", transform, (True, False))
    frame = as_frame(data)
    kind = spread if isinstance(spread, str) and spread in ("auto", "constant") else "given"
    along = _columns("spread", spread, frame) if kind == "given" else ()
    if precision_weights is not None:
        (precision_weights,) = _columns("precision_weights", [precision_weights], frame)

    def record_of(rows: pd.DataFrame) -> SearchRecord:
        record = prepare_search(
            formula,
            rows,
            options,
            model=model,
            offset=offset,
            start=start,
            precision_weights=precision_weights,
            spread=along,
            any_columns=True,
        )
        is_linear = record.model is not None and record.model.is_least_squares
        if (along or precision_weights) and not is_linear:
            raise OptionError(
                f"{'spread' if along else 'precision_weights'} is for linear regression, and this "
                f"is {record.source.title}. Leave it out."
            )
        if along and record.is_published:
            raise OptionError("The published rule takes a constant spread. Leave spread out.")
        return replace(record, spread=kind, transform=transform)

    if by is None:
        return Search(_judged(record_of(frame)))
    if start is not None:
        raise OptionError("start names the rows of one search, so it cannot go with by.")
    return GroupedSearch(_search_groups(formula, frame, _columns("by", by, frame), record_of))


def _columns(option: str, given: Any, frame: pd.DataFrame) -> tuple[str, ...]:
    names = as_list(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f"{option} must name columns. Add the values to the table first.")
    require_columns(frame.columns, names)
    return tuple(dict.fromkeys(names))


def _judged(record: SearchRecord) -> SearchRecord:
    """Reach the verdict now, so that any error comes from the call."""
    check_rows(record.model, record.data, record.source.names)
    _ = record.clean
    return record


def _search_groups(
    formula: str,
    frame: pd.DataFrame,
    by: tuple[str, ...],
    record_of: Callable[[pd.DataFrame], SearchRecord],
) -> Groups:
    """Search each group. One that is too small or too uniform for the model is set aside."""
    others = frame.drop(columns=list(by))
    try:
        parse_formula(formula, others.columns)
    except (DataError, FormulaError):
        parse_formula(formula, frame.columns)
        raise OptionError(
            f"The formula uses a column of by ({', '.join(by)}), which is constant in each group. "
            "Take it out of the formula."
        ) from None
    whole, groups = record_of(others).source, group_rows(frame, by)
    records, skipped = {}, {}
    with progress("Searching groups", len(groups)) as advance:
        for key in sorted(groups, key=lambda key: [(isinstance(v, str), v) for v in key]):
            try:
                record = record_of(others.iloc[rows := groups[key]])
                source = replace(record.source, positions=rows[record.source.positions])
                records[key] = _judged(replace(record, source=source, n_tests=len(whole.labels)))
            except (DataError, FitError, FormulaError) as error:
                skipped[key] = len(groups[key]), str(error)
            advance(1)
    if not records:
        why = next(iter(skipped.values()), (0, "Every row lacks a value of by."))[1]
        raise DataError(f"No group of {', '.join(by)} can be searched. {why}")
    if n_keyless := len(frame) - sum(map(len, groups.values())):
        note = f"Not searched, for a missing {' or '.join(by)}: {counted(n_keyless, 'row')}."
        whole = noted(whole, note)
    return Groups(source=whole, by=by, records=records, skipped=skipped)
