"""A diagnosis in words: each finding's sentence, its size and its evidence."""

import math
from collections.abc import Callable
from typing import Any

from fissure.diagnosis.records import DiagnosisRecord, FindingRecord, Remedy
from fissure.views import formats
from fissure.views.formats import count, counted, joined, number, paragraph, percent, some
from fissure.views.text.conditions import Wording
from fissure.views.text.next_steps import leads_on, next_call

NextStep = Callable[[DiagnosisRecord, FindingRecord], str]

_MOST_NAMES, _MOST_ROWS, _MOST_LEVELS = 4, 10, 8
_SMALLEST_LOG_P = math.log(1e-16)  # below this, a test's approximations mean nothing


def diagnosis_title(record: DiagnosisRecord) -> str:
    """Name the model that was diagnosed."""
    return f"Diagnosis: {record.given_model.title}"


def headline(record: DiagnosisRecord) -> str:
    """Say whether one model fits."""
    rows = counted(record.sample.n_used, "row")
    kinds = [finding.kind for finding in record.findings if not finding.is_tiny]
    if kinds == ["influence"]:
        return f"The fit to these {rows} depends on very few of them."
    if kinds:
        return f"The model does not fit these {rows} as it stands. Found: {joined(kinds)}."
    if record.findings:
        return f"The model is close enough for these {rows}: its misfit is certain, but tiny."
    if record.lone_zeros or len(record.tail_rows):
        return f"No check found a fault in these {rows}, but see the notes."
    return f"One model fits these {rows}: no check found a fault."


def cautions(record: DiagnosisRecord) -> list[str]:
    """Give the notes, and say how far the findings can be trusted."""
    notes = [
        f"{name} is 0, far below its other values, in {_rows(record, rows)}. That may be a code "
        "for a missing value."
        for name, rows in record.lone_zeros.items()
    ]
    if len(record.tail_rows) and not record.outliers.any():
        notes.append("The errors are skewed or long-tailed. The checks allow for that.")
    notes.append(
        f"If the model were right, the chance of any finding but influence would be under "
        f"{percent(record.options['alpha'])}."
        + " Each finding is judged with the others allowed for."
        * (len(record.findings) > 1)
    )
    if not record.variables:
        notes.append("Subgroups were not looked for: list candidate variables after a |.")
    if record.untransformed:
        notes.append(f"No transformation was tried, because {record.untransformed}.")
    return notes


def diagnosis_text(record: DiagnosisRecord, next_step: NextStep = next_call) -> str:
    """Return the printed form."""
    parts = [f"{diagnosis_title(record)}\n{paragraph(record.formula, '    ')}"]
    parts.append(paragraph(headline(record)))
    for place, finding in enumerate(record.findings, 1):
        lines = [paragraph(f"{place}. {sentence(record, finding)}", "   ")]
        lines += [paragraph(f"   {line}", "     ") for line in details(record, finding)]
        lines += [f"   Next: {next_step(record, finding)}"] * leads_on(finding)
        parts.append("\n".join(lines))
    notes = [*cautions(record), *formats.sample_sentences(record.sample)]
    return "\n\n".join([*parts, "\n".join(map(paragraph, notes))])


def _rows(record: DiagnosisRecord, positions: Any) -> str:
    return formats.some_rows(record.rows.index[positions], _MOST_ROWS)


def _p(remedy: Remedy) -> str:
    log_p = remedy.test.log_p
    return "p < 1e-16" if log_p < _SMALLEST_LOG_P else f"p = {formats.p_value(log_p)}"


def _variables(finding: FindingRecord) -> list[str]:
    names = [remedy.evidence["variable"] for remedy in finding.remedies if not remedy.tree]
    for tree in filter(None, (remedy.tree for remedy in finding.remedies)):
        names += [n.split.variable for n in sorted(tree.nodes, key=lambda n: n.depth) if n.split]
    return list(dict.fromkeys(names))


def sentence(record: DiagnosisRecord, finding: FindingRecord) -> str:
    """Say what was found, and what to do about it."""
    fault, advice = _fault_and_advice(record, finding)
    if finding.is_tiny:
        return f"{fault}, but the misfit is tiny: too small to matter."
    return f"{fault}: {advice}." if advice else f"{fault}."


def _fault_and_advice(record: DiagnosisRecord, finding: FindingRecord) -> tuple[str, str]:
    first, found = finding.remedies[0], finding.remedies[0].evidence

    def each(key: str) -> str:
        return some([remedy.evidence[key] for remedy in finding.remedies], _MOST_NAMES)

    match first.topic:
        case "power":
            against = f" against {joined(found['logged'])}" if found["logged"] else ""
            fault = "The response needs transforming"
            if first.kind == "spread":
                fault = "The spread changes with the mean"
            return fault, f"model {found['response']}{against} instead"
        case "link":
            links = f"{found['link']} link fits these data better than the {found['given_link']}"
            return f"The {links} link", ""
        case "curve":
            subject = "effects of {} are" if len(finding.remedies) > 1 else "effect of {} is"
            return f"The {subject.format(each('regressor'))} curved", f"use {each('term')}"
        case "interaction":
            fault = f"The effect of {found['regressor']} depends on {found['by']}"
            return fault + ", among others" * (len(finding.remedies) > 1), f"add {each('term')}"
        case "shift" | "tree":
            names = some(_variables(finding), _MOST_NAMES)
            if not any(remedy.tree for remedy in finding.remedies):
                return f"The intercept shifts between subgroups by {names}", "add a term for each"
            return f"The coefficients differ between subgroups by {names}", ""
        case "outliers" | "influence":
            rows, n_rows = _rows(record, found["positions"]), len(found["positions"])
            if first.topic == "outliers" and n_rows > 1:
                return f"There are {count(n_rows)} outliers", rows
            verb = "is an outlier" if first.topic == "outliers" else "is influential"
            if first.topic == "influence" and math.isnan(found["changes"][0].without):
                verb = f"alone decides the coefficient of {found['changes'][0].term}"
            return f"{formats.capitalised(rows)} {verb if n_rows == 1 else 'are influential'}", ""
        case "uneven":
            is_fit = found["along"] in ("fitted value", "linear predictor")
            along = f"the {found['along']}" if is_fit else found["along"]
            return f"The spread changes with {along}", "use sandwich standard errors"
        case "overdispersion" | "zeros":
            fault = "The counts are overdispersed"
            if first.topic == "zeros":
                fault = f"There are {count(found['observed'])} zeros, where the model expects "
                fault += count(round(found["expected"]))
            return fault, f"use {record.model.title}"
        case "time":
            fault = f"The errors are correlated along {found['variable']}"
            return fault, "use standard errors for a time series"
        case "label":
            return f"Rows with the same {found['variable']} are alike", "declare them as clusters"
    return f"The hazards are not proportional in {each('term')}", "stratify, or divide the time"


def effect(record: DiagnosisRecord, finding: FindingRecord) -> str:
    """Give a finding's size: how much the fit improves, and which coefficients move."""
    first, found = finding.remedies[0], finding.remedies[0].evidence
    match first.topic:
        case "influence":
            change = found["changes"][0]
            to = "cannot be estimated"
            if not math.isnan(change.without):
                to = f"goes from {number(change.estimate, 3)} to {number(change.without, 3)}"
            where = " in the model as given" * found["as_given"]
            return f"Without {_rows(record, [change.row])}, {change.term} {to}{where}."
        case "uneven":
            return f"The errors are {found['ratio']:.1f} times as wide where they are widest."
        case "overdispersion":
            return f"The variance is {found['dispersion']:.1f} times what the model allows."
        case "zeros":
            excess = (found["observed"] - found["expected"]) / record.sample.n_used
            return f"The extra zeros are {percent(excess)} of the rows."
        case "time" | "label":
            return (
                f"Their correlation is {found['correlation']:.2f}, so a standard error may be "
                f"{math.sqrt(found['inflation']):.1f} times what the model says."
            )
        case "hazards":
            trend = "rises" if found["rises"] else "falls"
            return f"The log hazard ratio of {found['term']} {trend} with time."
    misfit = "residual variance" if record.given_model.is_least_squares else "misfit"
    action = "Setting aside the outlying rows" if first.topic == "outliers" else "The change"
    moves = [f"{x} from {number(a, 3)} to {number(b, 3)}" for x, (a, b) in finding.moves.items()]
    moved = f", and moves {some(moves, _MOST_NAMES - 1)}" if moves else ""
    return f"{action} cuts the {misfit} by {percent(finding.share)}{moved}."


def details(record: DiagnosisRecord, finding: FindingRecord) -> list[str]:
    """Give a finding's size and evidence, in a few lines."""
    first, found = finding.remedies[0], finding.remedies[0].evidence
    lines = [effect(record, finding)]
    if first.topic == "power":
        (low, high), test = found["interval"], "mean" if first.kind != "spread" else "spread"
        lines.append(
            f"The best {found['family'].title()} power is {found['estimate']:.2f} (95% interval "
            f"{low:.2f} to {high:.2f}). For the {test} as given, {_p(first)}."
        )
        if not low <= found["lambda"] <= high and not finding.is_tiny:
            lines[-1] += (
                f" A power of {found['lambda']:g} is outside that interval, but is easier to read, "
                f"and has {percent(found['kept_share'])} of the gain."
            )
    elif first.topic == "outliers":
        lines += _outlier_details(first)
    elif first.topic != "influence":
        tests = []
        for remedy in finding.remedies:
            name = remedy.evidence.get("term") or remedy.evidence.get("variable") or "the tree"
            tests.append(f"{_p(remedy)} for {name}")
        lines.append(f"Adjusted {some(tests, _MOST_NAMES) if len(tests) > 1 else _p(first)}.")
    for remedy in (r for r in finding.remedies if not finding.is_tiny):
        if tree := remedy.tree:
            differing = some(["the intercept", *remedy.evidence["differing"]], _MOST_NAMES)
            lines.append(f"These subgroups differ in {differing}:")
            wording = Wording(tree, most_levels=_MOST_LEVELS)
            lines += [
                f"- {wording.path(n)} ({counted(n.n, 'row')}), subgroup {n.id}" for n in tree.leaves
            ]
    return lines


def _outlier_details(remedy: Remedy) -> list[str]:
    found = remedy.evidence
    lines = [
        f"{name} is {value:.15g} in {counted(n_rows, 'row')}, far beyond its other values. That "
        "may be a code for a missing value."
        for name, (value, n_rows) in found["codes"].items()
    ]
    sizes = [abs(residual) for residual in found["residuals"] if math.isfinite(residual)]
    if found["others_are_exact"]:
        lines.append("The other rows fit exactly, so any row that does not is an outlier.")
    elif sizes:
        size = f"{number(max(sizes), 3)} standard deviations"
        lines.append(f"The farthest lies {size} from the others' fit, adjusted {_p(remedy)}.")
    if found["n_off_scale"]:
        lines.append(f"The new scale has no value for {counted(found['n_off_scale'], 'row')}.")
    tail = "The other rows have a long tail too, so the nearer outliers may be part of it."
    return lines + [tail] * found["long_tail"]


def evidence_dict(record: DiagnosisRecord, finding: FindingRecord) -> dict[str, Any]:
    """Return a finding's evidence as plain values."""
    remedies, log_p = finding.remedies, min(remedy.test.log_p for remedy in finding.remedies)
    values = {"p": math.exp(log_p), "log_p": log_p, **remedies[0].evidence}
    if "positions" in values:
        values["rows"] = record.rows.index[values.pop("positions")].tolist()
    if finding.kind == "nonlinearity":
        values["terms"] = {r.evidence["regressor"]: r.evidence["term"] for r in remedies}
        values["log_p_by_regressor"] = {r.evidence["regressor"]: r.test.log_p for r in remedies}
    if finding.kind == "subgroups":
        rules = [Wording(r.tree).path(leaf) for r in remedies if r.tree for leaf in r.tree.leaves]
        values |= {"variables": _variables(finding), "rules": rules}
    values["moves"] = [{"term": x, "before": a, "after": b} for x, (a, b) in finding.moves.items()]
    return formats.plain(values | {"share": finding.share, "gain": finding.gain})


def diagnosis_dict(record: DiagnosisRecord, next_step: NextStep = next_call) -> dict[str, Any]:
    """Return a diagnosis as strict JSON values."""
    findings = [
        {
            "kind": finding.kind,
            "sentence": sentence(record, finding),
            "effect": effect(record, finding),
            "is_tiny": finding.is_tiny,
            "evidence": evidence_dict(record, finding),
            "next_call": next_step(record, finding),
        }
        for finding in record.findings
    ]
    rows = {"outliers": record.outliers, "influential": record.influential}
    rows["tail_rows"] = record.tail_rows
    return formats.plain(
        {"method": "diagnosis", "title": diagnosis_title(record), "formula": record.formula}
        | {"headline": headline(record), "findings": findings, "notes": cautions(record)}
        | {"corrected_formula": record.corrected, "corrected_model": record.model.title}
        | {"link": record.model.glm and record.model.glm.link}
        | {"corrected": record.estimates}
        | {name: formats.in_order(record.rows.index[at]) for name, at in rows.items()}
        | {"sample": record.sample, "options": record.options}
    )
