"""An audit in words, and the tables that its text, picture, report and JSON share."""

import math
from typing import Any

import pandas as pd

from fissure.assess.audit.auditing import AuditRecord, Kind
from fissure.views.cells import Cells, cells
from fissure.views.formats import (
    count,
    number,
    paragraph,
    percent,
    plain,
    rate,
    sample_sentences,
    small_p,
    text_table,
)
from fissure.views.text.assessment import with_rules

_LOSSES = {"logistic": "log loss", "poisson": "Poisson deviance", "linear": "squared error"}
_MOST_PRINTED = 20


def measure(record: AuditRecord) -> str:
    """Name how observed is set against expected."""
    return "difference" if record.family == "linear" else "ratio"


def named(record: AuditRecord, table: pd.DataFrame) -> pd.DataFrame:
    """Return a table with its estimate also under the name of the `measure`."""
    table = table.copy()
    table.insert(list(table).index("estimate"), measure(record), table["estimate"])
    return table


def segments_table(record: AuditRecord) -> pd.DataFrame:
    """Return the segments with their rules, or no row if none was found."""
    table = named(record, with_rules(record.tree, record.segments))
    return table if "segments" in record.findings else table.iloc[:0]


def comparison_table(record: AuditRecord) -> pd.DataFrame | None:
    """Return both losses in all rows, and in any segments where their difference differs."""
    if record.comparison is None or record.comparison_tree is None:
        return None
    return with_rules(record.comparison_tree, record.comparison)


def audit_title(record: AuditRecord) -> str:
    """Say what was predicted."""
    response = record.formula.partition("~")[0].strip()
    if record.target is not None:
        return f"Audit of the predicted chance that {response} is {record.target}"
    exposure = record.options["exposure"]
    return f"Audit of predicted {response}" + f" per unit of {exposure}" * bool(exposure)


def amount(record: AuditRecord, value: float) -> str:
    """Write an observed or expected mean."""
    return rate(value) if record.family == "logistic" else number(value)


def overall_figures(record: AuditRecord) -> str:
    """Give observed against expected in all rows, and the calibration slope."""
    slope, text = record.slope, f"Overall, {_against(record, record.overall.iloc[0])}."
    return text + f" The calibration slope is {_interval(slope)}." * pd.notna(slope.estimate)


def sentence(record: AuditRecord, kind: Kind) -> str:
    """Return a finding."""
    p = f"(adjusted p = {small_p(record.findings[kind])})".replace("= <", "< ")
    if kind == "overall":
        whole, slope, faults = record.overall.iloc[0], record.slope, []
        null = float(record.family != "linear")
        if not whole["lower"] <= null <= whole["upper"]:
            faults.append(f"too {'low' if whole['estimate'] > null else 'high'} on average")
        if slope.upper < 0:
            faults.append("in the reverse order of the outcomes")
        elif slope.upper < 1 or slope.lower > 1:
            faults.append("too extreme" if slope.upper < 1 else "too cautious")
        fault = " and ".join(faults) or "too high at some of their values and too low at others"
        return f"The predictions are {fault} {p}."
    if kind == "segments":
        segments, null = segments_table(record), float(record.family != "linear")
        is_clear = (segments["lower"] > null) | (segments["upper"] < null)
        worst = segments.iloc[int(is_clear.argmax())]
        return (
            f"The model's error differs by segment, beyond what recalibration would mend {p}. It "
            f"stands out {'clearly' if is_clear.any() else 'most'} where {worst['rule']} "
            f"({count(worst['n'])} cases): {_against(record, worst)}."
        )
    table = comparison_table(record)
    assert table is not None
    loss, clauses = _LOSSES[record.family], []
    parts = table if len(table) == 1 else table.iloc[1:]
    for word, rows in (("better", parts["upper"] < 0), ("worse", parts["lower"] > 0)):
        for _, row in parts[rows].head(1).iterrows():
            place = "overall" if len(table) == 1 else f"where {row['rule']}"
            losses = f"{loss} {number(row['compare_loss'])} against {number(row['loss'])}"
            clauses.append(f"{word} {place}, with {losses}")
    verdict = "; and ".join(clauses) or "better in some segments than in others"
    return f"The second model does {verdict} {p}."


def finding_sentences(record: AuditRecord) -> list[str]:
    """Return the findings, or say that there is none, and then the overall figures."""
    nothing = f"No fault was found, at the {percent(record.options['alpha'])} level."
    found = [sentence(record, kind) for kind in record.findings] or [nothing]
    return [*found, overall_figures(record), *filter(None, [record.warning])]


def written_tables(record: AuditRecord) -> dict[str, tuple[Cells, str]]:
    """Return the tables that have rows, by title, each with its caption."""
    tables, loss = {}, _LOSSES[record.family]
    if len(segments := segments_table(record)):
        caption = f"Recalibrated: what is expected after an overall correction. The loss is {loss}."
        tables["Segments"] = (written(record, segments), caption)
    if (comparison := comparison_table(record)) is not None:
        shown = comparison.drop(columns=["std_error", "p"])
        caption = f"The difference in {loss} is below zero where the second model is better."
        tables["Comparison"] = (cells(shown.rename(columns={"estimate": "difference"})), caption)
    return tables


def written(record: AuditRecord, table: pd.DataFrame) -> Cells:
    """Write out a table of observed against expected."""
    table = table.drop(columns=["estimate", "std_error", "p"])
    for name in {"observed", "expected", "recalibrated"} & set(table):
        table[name] = [amount(record, value) for value in table[name]]
    return (*cells(table)[:2], 2 * ("rule" in table))


def audit_text(record: AuditRecord) -> str:
    """Return the printed audit."""
    parts = [f"{audit_title(record)}, in {count(record.overall['n'][0])} cases"]
    parts.append("\n".join(map(paragraph, finding_sentences(record))))
    for title, ((header, rows, n_left), caption) in written_tables(record).items():
        table = text_table(header, rows[:_MOST_PRINTED], n_left)
        rest = f" {len(rows) - _MOST_PRINTED:,} more are not shown." * (len(rows) > _MOST_PRINTED)
        parts.append(f"{title}, with 95% intervals\n{table}\n{paragraph(caption + rest)}")
    notes = "\n".join(map(paragraph, sample_sentences(record.sample)))
    return "\n\n".join(filter(None, [*parts, notes]))


def audit_dict(record: AuditRecord) -> dict[str, Any]:
    """Return the audit as strict JSON values."""
    values = {
        **{name: getattr(record, name) for name in ("formula", "target", "warning")},
        "findings": [
            {"kind": kind, "sentence": sentence(record, kind), "p_adjusted": p}
            for kind, p in record.findings.items()
        ],
        "overall": named(record, record.overall).to_dict("records")[0],
        "slope": dict(zip(record.slope._fields[1:5], record.slope[1:5], strict=True)),
        "calibration": named(record, record.calibration),
        "segments": segments_table(record),
        "comparison": comparison_table(record),
    }
    return plain(values | {"sample": record.sample, "options": record.options})


def _against(record: AuditRecord, row: pd.Series) -> str:
    observed, expected = (amount(record, row[name]) for name in ("observed", "expected"))
    interval = _interval(row)
    return f"{observed} was observed against {expected} expected, a {measure(record)} of {interval}"


def _interval(row: Any) -> str:
    estimate, lower, upper = row.estimate, row.lower, row.upper
    estimate *= not abs(estimate) < 1e-9 * (float(upper) - float(lower)) < math.inf  # rounding
    return f"{number(estimate, 3)} ({number(lower, 3)} to {number(upper, 3)})"
