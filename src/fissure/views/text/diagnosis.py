"""A diagnosis in words: each finding's sentence and its evidence."""

import math
from collections.abc import Callable
from typing import Any

from fissure.data.design import INTERCEPT
from fissure.data.expression import display_name
from fissure.diagnosis.records import (
    CurveEvidence,
    DiagnosisRecord,
    Evidence,
    LinkEvidence,
    OutlierEvidence,
    PowerEvidence,
    SubgroupEvidence,
)
from fissure.tree.records import FirmRecord, TreeRecord
from fissure.views.formats import (
    capitalised,
    count,
    counted,
    in_order,
    joined,
    number,
    p_value,
    paragraph,
    percent,
    plain,
    sample_sentences,
    some,
    some_rows,
)
from fissure.views.text.conditions import Wording
from fissure.views.text.next_steps import next_call

_MOST_NAMES = 4
_MOST_ROWS = 10
_MOST_RULES = 6
_MOST_LEVELS = 8


def diagnosis_title(record: DiagnosisRecord) -> str:
    """Name the model that was diagnosed."""
    return f"Diagnosis: {record.title}"


def headline(record: DiagnosisRecord) -> str:
    """Say whether one model fits."""
    rows = counted(record.sample.n_used, "row")
    if not record.findings:
        return f"One model fits these {rows}: no check found a fault."
    kinds = joined([finding.kind for finding in record.findings])
    return f"The model does not fit these {rows} as it stands. Found: {kinds}."


def cautions(record: DiagnosisRecord) -> list[str]:
    """Name the far rows that are no finding, and say how far the findings can be trusted."""
    budget = (
        f"If the model were right, the chance of any finding would be under "
        f"{percent(record.options['alpha'])}."
        + " Each finding is judged with the others allowed for."
        * (len(record.findings) > 1)
    )
    if not len(labels := record.rows.index[record.tail_rows]):
        return [budget]
    verb, pronoun = ("is", "it") if len(labels) == 1 else ("are", "them")
    tail = (
        f"{capitalised(some_rows(labels, _MOST_ROWS))} {verb} too far out for normal errors, but a "
        f"longer tail explains {pronoun} as well as outliers do."
    )
    return [tail, budget]


def diagnosis_text(
    record: DiagnosisRecord, next_step: Callable[[DiagnosisRecord, Evidence], str] = next_call
) -> str:
    """Return the printed form."""
    parts = [f"{diagnosis_title(record)}\n{paragraph(record.formula, '    ')}"]
    parts.append(paragraph(headline(record)))
    for place, finding in enumerate(record.findings, 1):
        lines = [paragraph(f"{place}. {sentence(record, finding)}", "   ")]
        lines += [paragraph(f"   {line}", "     ") for line in details(record, finding)]
        parts.append("\n".join([*lines, f"   Next: {next_step(record, finding)}"]))
    notes = [*cautions(record), *sample_sentences(record.sample)]
    return "\n\n".join([*parts, "\n".join(map(paragraph, notes))])


def sentence(record: DiagnosisRecord, finding: Evidence) -> str:
    """Say what was found."""
    if isinstance(finding, PowerEvidence):
        return f"The response needs transforming: model {display_name(finding.response)} instead."
    if isinstance(finding, LinkEvidence):
        return f"The {finding.link} link fits these data better than the {finding.given} link."
    if isinstance(finding, CurveEvidence):
        subject = "effects of {} are" if len(finding.terms) > 1 else "effect of {} is"
        terms = joined([display_name(term) for term in finding.terms.values()])
        return f"The {subject.format(joined(list(finding.terms)))} curved: use {terms}."
    if isinstance(finding, SubgroupEvidence):
        names = some(_split_names(finding.tree), _MOST_NAMES)
        return f"The coefficients differ between {len(finding.tree.leaves)} subgroups by {names}."
    assert isinstance(finding, OutlierEvidence)
    labels = record.rows.index[finding.ranked]
    if len(labels) == 1:
        return f"Row {labels[0]} is an outlier."
    return f"There are {count(len(labels))} outliers: {some_rows(labels, _MOST_ROWS)}."


def details(record: DiagnosisRecord, finding: Evidence) -> list[str]:
    """Give a finding's evidence, in a few lines."""
    p = p_value(finding.log_p)
    if isinstance(finding, PowerEvidence):
        low, high = finding.interval
        return [
            f"The best {finding.family.title()} power is {finding.estimate:.2f} (95% interval "
            f"{low:.2f} to {high:.2f}); for a power of 1, p = {p}."
        ]
    if isinstance(finding, LinkEvidence):
        return [
            f"It lowers the scaled deviance by {number(finding.falls[finding.link], 3)}, p < {p}."
        ]
    if isinstance(finding, CurveEvidence):
        tests = [f"{p_value(log_p)} for {name}" for name, log_p in finding.log_ps.items()]
        return [f"Against no curve, adjusted p = {joined(tests)}."]
    if isinstance(finding, SubgroupEvidence):
        return _subgroup_details(finding)
    assert isinstance(finding, OutlierEvidence)
    farthest = abs(record.after.residuals[finding.ranked[0]])
    size = f"lies {number(farthest, 3)} standard deviations from the others' fit, adjusted p = {p}"
    subject = "The farthest" if len(finding.ranked) > 1 else "It"
    lines = [f"{subject} {size if math.isfinite(farthest) else 'has no value on the new scale'}."]
    if finding.others_are_exact:
        lines = [
            "The other rows fit exactly, so any row that does not is an outlier, however near."
        ]
    return lines + [_description(finding.description)] * (finding.description is not None)


def _subgroup_details(finding: SubgroupEvidence) -> list[str]:
    tree, wording = finding.tree, Wording(finding.tree, most_levels=_MOST_LEVELS)
    terms = ["the intercept" if term == INTERCEPT else term for term in finding.differing]
    lines = [
        f"The first split has adjusted p = {p_value(finding.log_p)}."
        + f" They differ in {some(terms, _MOST_NAMES)}." * bool(terms)
    ]
    leaves = [node for node in tree.descend() if not node.children]
    lines += [f"- {wording.path(n)} ({counted(n.n, 'row')})" for n in leaves[:_MOST_RULES]]
    return lines + [f"- and {len(leaves) - _MOST_RULES} more"] * (len(leaves) > _MOST_RULES)


def _split_names(tree: TreeRecord) -> list[str]:
    by_depth = sorted(tree.nodes, key=lambda node: node.depth)
    return list(dict.fromkeys(node.split.variable for node in by_depth if node.split))


def _description(tree: FirmRecord | None) -> str:
    """Describe the segment that holds most outliers beyond its due."""
    if tree is None:
        return ""
    flagged = {node.id: node.outcome.counts[1] for node in tree.nodes}  # type: ignore[index]
    rate = flagged[1] / tree.nodes[0].n
    leaf = max(tree.leaves, key=lambda leaf: flagged[leaf.id] - rate * leaf.n)
    return (
        f"{count(flagged[leaf.id])} of them are among the {counted(leaf.n, 'row')} with "
        f"{Wording(tree, most_levels=_MOST_LEVELS).path(leaf)}."
    )


def evidence_dict(record: DiagnosisRecord, finding: Evidence) -> dict[str, Any]:
    """Return a finding's evidence as plain values."""
    values: dict[str, Any] = {"p": math.exp(finding.log_p), "log_p": finding.log_p}
    if isinstance(finding, PowerEvidence):
        values |= {"family": finding.family, "lambda": finding.power, "response": finding.response}
        values |= {"estimate": finding.estimate, "interval": finding.interval}
    elif isinstance(finding, LinkEvidence):
        values |= {"given_link": finding.given, "link": finding.link, "falls": finding.falls}
    elif isinstance(finding, CurveEvidence):
        values |= {"terms": finding.terms, "log_p_by_regressor": finding.log_ps}
    elif isinstance(finding, SubgroupEvidence):
        rules = [Wording(finding.tree).path(leaf) for leaf in finding.tree.leaves]
        values |= {"variables": _split_names(finding.tree), "rules": rules}
        values |= {"differing": finding.differing}
    elif isinstance(finding, OutlierEvidence):
        values["rows"] = record.rows.index[finding.ranked].tolist()
        values["residuals"] = record.after.residuals[finding.ranked]
        values["description"] = _description(finding.description) or None
    return plain(values | {"gain": finding.gain})


def diagnosis_dict(record: DiagnosisRecord) -> dict[str, Any]:
    """Return a diagnosis as strict JSON values."""
    findings = [
        {
            "kind": finding.kind,
            "sentence": sentence(record, finding),
            "evidence": evidence_dict(record, finding),
            "next_call": next_call(record, finding),
        }
        for finding in record.findings
    ]
    return plain(
        {
            "method": "diagnosis",
            "title": diagnosis_title(record),
            "formula": record.formula,
            "headline": headline(record),
            "findings": findings,
            "corrected_formula": record.corrected,
            "link": record.link,
            "outliers": in_order(record.rows.index[record.outliers]),
            "tail_rows": in_order(record.rows.index[record.tail_rows]),
            "sample": record.sample,
            "options": record.options,
        }
    )
