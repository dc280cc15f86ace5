"""The call that takes a diagnosis's finding further, in Python or on the command line."""

import dataclasses
import shlex
from collections.abc import Sequence
from typing import Any

from fissure.data.expression import quote
from fissure.data.formula import split_outside_brackets
from fissure.diagnosis.records import DiagnosisRecord, FindingRecord
from fissure.models.base import NodeModel
from fissure.models.catalog import name_of

_COMMANDS = {"fan_search": "fan", "model_tree": "mob", "forward_search": "forward"}
_COMMANDS |= {"find_breaks": "breaks"}
_PASSED = ("offset", "weights", "weight_type", "precision_weights", "cluster", "strata")
_SEARCH_OPTIONS = {"model", "offset", "precision_weights"}


def next_call(record: DiagnosisRecord, finding: FindingRecord) -> str:
    """Return the call in Python, with the table named `data`."""
    function, formula, options = _step(record, finding)
    options |= {"types": record.types} if record.types else {}
    written = [f"{name}={_literal(value)}" for name, value in options.items()]
    call = f"fs.{function}({', '.join([_literal(formula), 'data', *written])})"
    return call + ".corrected" * _needs_sandwich(function, finding)


def next_command(
    record: DiagnosisRecord, finding: FindingRecord, *, file: str, reading: Sequence[str]
) -> str:
    """Return the call as a command, with the flags that say how to read its file."""
    function, formula, options = _step(record, finding)
    if isinstance(model := options.get("model"), NodeModel):  # only its link has no name
        family = model.glm.family if model.glm else name_of(type(model)())
        options |= {"model": family, "link": getattr(model, "link", None)}
    words = ["fissure", _COMMANDS.get(function, function), file, formula]
    for name, value in options.items():
        words += [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
    words += ["--corrected"] * _needs_sandwich(function, finding)
    return " ".join(map(_quoted, [*words, *reading]))


def leads_on(finding: FindingRecord) -> bool:
    """Whether a finding has a next step that would do more than find it again."""
    first = finding.remedies[0]
    return not finding.is_tiny and (first.topic != "hazards" or bool(first.evidence["column"]))


def _needs_sandwich(function: str, finding: FindingRecord) -> bool:
    return function == "diagnose" and finding.remedies[0].topic in ("uneven", "time")


def _step(record: DiagnosisRecord, finding: FindingRecord) -> tuple[str, str, dict[str, Any]]:
    """Choose the method that shows a finding best, of those that take the model and its options."""
    first, model = finding.remedies[0], record.model
    options = {name: record.options[name] for name in _PASSED if record.options.get(name)}
    made = [remedy for found in record.findings if not found.is_tiny for remedy in found.remedies]
    for name in (remedy.evidence["variable"] for remedy in made if remedy.topic == "label"):
        options["cluster"] = name
    if (named := name_of(model)) != "linear":
        options = {"model": named or model.stratified(None)} | options
    listed = [quote(x) for x in record.variables if x != options.get("cluster")]
    after_bar = f" | {' + '.join(listed)}" * bool(listed)
    left, right = map(str.strip, split_outside_brackets(record.corrected, "~"))
    if record.off_scale.any() or (first.power and not options):
        left = split_outside_brackets(record.formula, "~")[0].strip()
    shifted = " + ".join([f"{left} ~ {right}", *record.shifts])
    # A search refuses a design with a column that cannot be estimated.
    lost = record.estimates["term"][record.estimates["estimate"].isna()]
    has_full_rank = lost.str.contains("subgroup").all()
    if (first.power or record.off_scale.any()) and not options and has_full_rank:
        is_positive = not record.off_scale.any() and first.evidence["family"] == "box-cox"
        return "fan_search", shifted, {} if is_positive else {"family": "yeo-johnson"}
    is_searched = (model.is_least_squares or model.glm) and options.keys() <= _SEARCH_OPTIONS
    has_tree = any(remedy.tree for remedy in made)
    # A Cox tree has no intercept, so it would not find a shift.
    shows_subgroups = finding.kind == "subgroups" and (has_tree or not model.has_free_baseline)
    if listed and (shows_subgroups or (finding.kind == "outliers" and has_tree)):
        is_robust = is_searched and record.outliers.any() and "precision_weights" not in options
        options |= {"robust": True} if is_robust else {}
        return "model_tree", f"{left} ~ {right}{after_bar}", options
    suits_search = finding.kind in ("outliers", "influence", "nonlinearity", "interaction")
    if is_searched and has_full_rank and suits_search:
        return "forward_search", shifted, options
    if first.topic == "time" and options.keys() <= {"model"}:
        return "find_breaks", shifted, options | {"along": first.evidence["variable"]}
    if (column := first.evidence.get("column")) and "strata" not in options:
        terms = map(str.strip, split_outside_brackets(right, "+"))
        if kept := [term for term in terms if term != quote(column)]:
            shifted = f"{left} ~ {' + '.join([*kept, *record.shifts])}"
            options["strata"] = column
    return "diagnose", shifted + after_bar, options


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return repr(value) if set(value) & set('"\\\n') else f'"{value}"'
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_literal(k)}: {_literal(v)}' for k, v in value.items())}}}"
    if isinstance(value, NodeModel) and dataclasses.is_dataclass(value):
        fields = ((f.name, getattr(value, f.name), f.default) for f in dataclasses.fields(value))
        given = [f"{name}={_literal(own)}" for name, own, default in fields if own != default]
        return f"fs.models.{type(value).__name__}({', '.join(given)})"
    return f"fs.{value!r}" if dataclasses.is_dataclass(value) else repr(value)


def _quoted(word: str) -> str:
    """Prefer double quotes, which Windows takes too, unless a shell would expand the word."""
    safe = shlex.quote(word)
    return safe if safe == word or set(word) & set('"\\$`!\n') else f'"{word}"'
