"""The powers chosen for multivariate data, in words, as a table and as plain values."""

from typing import Any

import numpy as np
import pandas as pd

from fissure.data.powers import power_expression
from fissure.distributions.tails import log_chi2_tail
from fissure.forward.searches.multivariate_fan import TransformationRecord, standard_errors
from fissure.views.formats import count, number, p_value, paragraph, plain, text_table
from fissure.views.tables.search import sorted_labels, source_dict
from fissure.views.text.search import heading, headline

_LOG_LEVEL = np.log(0.01)


def best_formula(record: TransformationRecord) -> str:
    """Return the formula with each variable under its power."""
    terms = zip(record.expressions, record.best, strict=True)
    return "~ " + " + ".join(power_expression(term, power, record.family) for term, power in terms)


def transformation_sentences(record: TransformationRecord) -> list[str]:
    """Return the finding, with the headline first."""
    v, is_needed = len(record.best), bool((record.best != 1).any())
    chosen, none = (
        {rows: float(log_chi2_tail(ratio, v)) for rows, ratio in record.tests(powers).items()}
        for powers in (record.best, np.ones(v))
    )
    sentences = [
        f"Transform to {best_formula(record)}." if is_needed else "No power improves on the data.",
        headline(record.search),
    ]
    rows = "the clean rows" if len(record.outliers) else "the rows"
    if is_needed:
        sentences.append(f"Against no transformation, {rows} give p = {p_value(none['clean'])}.")
    if chosen["clean"] < _LOG_LEVEL:
        sentences.append(
            f"But {rows} reject the powers chosen (p = {p_value(chosen['clean'])}): add powers "
            "near the estimates to lambdas."
        )
    elif chosen["all"] < _LOG_LEVEL:
        sentences.append(
            f"Only the outliers reject the powers chosen (p = {p_value(chosen['clean'])} without "
            f"them, {p_value(chosen['all'])} with them)."
        )
    return sentences


def transformation_table(record: TransformationRecord) -> pd.DataFrame:
    """Return a row for each variable."""
    columns = {
        "power": record.best,
        "estimate": record.clean_fit.powers,
        "std_error": standard_errors(record.clean_fit),
        "estimate_with_outliers": record.full_fit.powers,
    }
    return pd.DataFrame(columns, index=pd.Index(record.source.names, name="variable"))


def transformation_text(record: TransformationRecord) -> str:
    """Return the printed form."""
    n_rows, n_columns = len(record.Y), 4 if len(record.outliers) else 3
    titles = ["power", f"estimate from {count(n_rows - len(record.outliers))} rows", "s.e."]
    rows = [
        (str(name), *(number(value, 3) for value in values[:n_columns]))
        for name, *values in transformation_table(record).itertuples()
    ]
    parts = [
        heading("Transformation", record.source),
        paragraph(" ".join(transformation_sentences(record))),
        text_table(["", *titles, f"from all {count(n_rows)}"][: n_columns + 1], rows),
    ]
    return "\n\n".join(parts)


def transformation_dict(record: TransformationRecord) -> dict[str, Any]:
    """Return the choice as strict JSON values, with rows by label."""
    return {
        "method": "multivariate_fan_search",
        **source_dict(record.source),
        "family": record.family,
        "finding": transformation_sentences(record),
        "best_formula": best_formula(record),
        "variables": plain(transformation_table(record).reset_index().to_dict("records")),
        "outliers": sorted_labels(record.source, record.outliers),
    }
