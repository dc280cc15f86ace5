"""Turn the arguments that every forward search takes into a record of what is to be searched."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.design import INTERCEPT, learn_design
from fissure.data.encoding import infer_type
from fissure.data.expression import column_of, display_name, quote
from fissure.data.formula import Response, Term, columns_of, parse_formula
from fissure.data.sample import terms_without_identifiers
from fissure.data.table import as_frame, declared_types
from fissure.data.types import ColumnType, Numeric
from fissure.errors import FormulaError, OptionError, listing
from fissure.forward.core.records import SearchSource, Setup
from fissure.forward.linear.search import regression_arrays
from fissure.forward.options import RULE_SETS, SearchOptions
from fissure.forward.record import SearchRecord
from fissure.models.catalog import resolve_model
from fissure.models.inputs import Prepared, offset_columns, prepare
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.options import as_list, check_number, resolve_options
from fissure.runtime.threads import thread_count

_PROBED_ROWS = 2_000
_COPIES_ON_WRITE = not pd.__version__.startswith("2.")  # so later edits cannot reach a report


def linear_arrays(record: SearchRecord, method: str) -> tuple[Floats, Floats]:
    """Return X and y, less any offset, for a method that is for linear regression only."""
    if record.model is None:
        raise FormulaError(f"{method} is for linear regression. Give a formula like 'y ~ x'.")
    return regression_arrays(record.data)


def prepare_search(
    formula: str,
    data: Any,
    arguments: Mapping[str, Any],
    *,
    model: Any = "linear",
    offset: str | None = None,
    start: Any = None,
    precision_weights: str | None = None,
    spread: Sequence[str] = (),
    any_columns: bool = False,
) -> SearchRecord:
    """Check the shared `arguments`, leave out incomplete rows, and build the design.

    `spread` names columns for `data.X_precision`. With `any_columns`, the default rule leaves out
    the columns of multivariate data that have no distances, where others refuse them.
    """
    options = {name: value for name, value in arguments.items() if value is not None}
    rules, seed = options.pop("rules", "calibrated"), options.pop("seed", 0)
    types, n_threads = options.pop("types", None), options.pop("n_threads", None)
    resolved = resolve_options(SearchOptions, RULE_SETS, rules, options)
    check_number("seed", seed, whole=True)
    frame = as_frame(data)
    declared = declared_types(frame, types)
    parsed = parse_formula(formula, frame.columns, offset_columns(offset, frame.columns))
    terms, notes = terms_without_identifiers(frame, parsed, declared)
    response, model = parsed.response, resolve_model(model, rules)
    if is_multivariate := response.form == "none":
        if any_columns and resolved.calibrate:
            terms, more = _measured_terms(frame, terms, declared)
            notes += more
        if not model.is_least_squares or offset is not None:
            raise FormulaError(
                f"The formula {parsed.text!r} has no response, so it asks for a multivariate "
                "search, which takes no model or offset. Put a response left of the ~."
            )
        terms = tuple(term for term in terms if term)
        response = Response("single", terms[0][:1] if terms else ())
        _require_numbers(frame, terms, declared)
    if not terms:
        raise FormulaError(f"The formula {parsed.text!r} has nothing to fit. Name some columns.")
    prepared = prepare(
        model,
        response,
        terms,
        frame,
        declared,
        offset=offset,
        weights=precision_weights,
        weights_are_counts=precision_weights is None,
        also_complete=spread,
    )
    specification, rows = prepared.specification, prepared.data
    if spread:
        own = [(), *((quote(name),) for name in spread)]
        design, Z = learn_design(own, frame.loc[prepared.used, list(spread)], declared)
        specification = replace(specification, precision_design=design)
        rows = replace(rows, X_precision=Z)
    positions = np.flatnonzero(prepared.used)
    read = {name: frame[name] for name in (*parsed.response.columns, *columns_of(terms))}
    table = pd.DataFrame(read, copy=not _COPIES_ON_WRITE)
    source = SearchSource(
        table=table.iloc[positions] if prepared.sample.dropped else table,
        formula=formula,
        title="multivariate data" if is_multivariate else specification.model.title,
        response=", ".join(parsed.response.expressions),
        names=specification.design.names,
        columns=_named_columns(prepared, parsed.response),
        labels=frame.index[positions] if prepared.sample.dropped else frame.index,
        positions=positions,
        sample=prepared.sample,
        rules=rules,
        seed=int(seed),
    )
    setup = Setup(
        options=resolved,
        start=start_rows(start, source),
        seed=int(seed),
        n_threads=thread_count(n_threads),
    )
    model = None if is_multivariate else specification.model
    return SearchRecord(
        source=noted(source, *notes),
        model=model,
        data=rows,
        setup=setup,
        specification=specification,
    )


def noted(source: SearchSource, *notes: str) -> SearchSource:
    """Return a source with more remarks on its rows."""
    return replace(source, sample=replace(source.sample, notes=(*source.sample.notes, *notes)))


def _measured_terms(
    frame: pd.DataFrame, terms: Sequence[Term], types: Mapping[str, ColumnType]
) -> tuple[tuple[Term, ...], list[str]]:
    """Return the terms that a distance can be measured along, and a note of the others."""

    def is_measured(term: Term) -> bool:
        kinds = (types.get(c) or infer_type(frame[c]) for c in columns_of([term]))
        if term[0].startswith("C(") or not all(isinstance(kind, Numeric) for kind in kinds):
            return False
        name = column_of(term[0])
        if len(term) > 1 or name is None:
            return True
        counts = frame[name].iloc[:: 1 + len(frame) // _PROBED_ROWS].value_counts()
        return len(counts) > 2 and counts.iloc[0] <= counts.sum() / 2

    kept = tuple(term for term in terms if term and is_measured(term))
    names = [display_name(":".join(term)) for term in terms if term and term not in kept]
    why = "categories, 0/1 values, or one value in most rows"
    if names and not kept:
        raise FormulaError(
            f"A multivariate search needs measurements, and every column holds {why}: "
            f"{listing(names)}. Name some other columns."
        )
    return kept, [f"Left out of the distance, for {why}: {listing(names)}."] * bool(names)


def _named_columns(prepared: Prepared, response: Response) -> dict[str, Floats]:
    columns = dict(zip(prepared.specification.design.names, prepared.data.X.T, strict=True))
    columns.pop(INTERCEPT, None)
    if response.form != "none":
        name = "share of " * (response.form == "cbind") + response.expressions[0]
        columns[name] = prepared.data.y[:, 0]
    return {display_name(name): values for name, values in columns.items()}


def _require_numbers(
    frame: pd.DataFrame, terms: Sequence[Term], types: Mapping[str, ColumnType]
) -> None:
    columns = columns_of(terms)
    text = [c for c in columns if not isinstance(types.get(c) or infer_type(frame[c]), Numeric)]
    if text:
        raise FormulaError(
            f"A multivariate search needs numbers, and these columns hold categories: "
            f"{listing(text)}. Take them out of the formula, as in '~ . - {text[0]}'."
        )


def start_rows(start: Any, source: SearchSource) -> Ints | None:
    """Turn positions in the table passed into positions among the rows searched."""
    if start is None:
        return None
    given: list[Any] = as_list(start) if np.iterable(start) else [None]
    if not all(isinstance(row, Integral) and not isinstance(row, bool) for row in given):
        raise OptionError(f"start is {start!r}. Give a list of row positions, counted from 0.")
    rows = np.array(sorted(given) if isinstance(start, set | frozenset) else given)
    outside = rows[(rows < 0) | (rows >= source.sample.n_rows)]
    if len(outside):
        raise OptionError(
            f"start holds {listing(outside.tolist())}, and the table has "
            f"{source.sample.n_rows:,} rows. Give positions, counted from 0."
        )
    if len(np.unique(rows)) < len(rows):
        raise OptionError("start holds a row twice. Give each row once.")
    incomplete = np.setdiff1d(rows, source.positions)
    if len(incomplete):
        raise OptionError(
            f"start holds the positions {listing(incomplete.tolist())}, whose rows were left out "
            "for missing values. Start from other rows."
        )
    return np.searchsorted(source.positions, rows)
