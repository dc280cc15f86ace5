"""The call that takes a diagnosis's finding further, in Python or on the command line."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from fissure.data.expression import quote
from fissure.data.formula import split_outside_brackets
from fissure.diagnosis.records import DiagnosisRecord, Evidence, PowerEvidence
from fissure.models.catalog import BY_NAME

_USUAL_LINKS = {"binomial": "logit", "poisson": "log"}
_COMMANDS = {"fan_search": "fan", "model_tree": "mob", "forward_search": "forward"}


class _Step(NamedTuple):
    function: str
    formula: str
    options: dict[str, str | bool]  # as the command line has them


def next_call(record: DiagnosisRecord, finding: Evidence) -> str:
    """Return the call in Python, with the table named `data`."""
    step = _step(record, finding)
    written = {name: _literal(value) for name, value in step.options.items()}
    if link := written.pop("link", None):
        written["model"] = f"fs.models.GLM({written['model']}, {link})"
    if record.types:
        pairs = (f"{_literal(name)}: {_literal(kind)}" for name, kind in record.types.items())
        written["types"] = f"{{{', '.join(pairs)}}}"
    arguments = [_literal(step.formula), "data", *map("=".join, written.items())]
    return f"fs.{step.function}({', '.join(arguments)})"


def next_command(
    record: DiagnosisRecord, finding: Evidence, *, file: str, reading: Sequence[str]
) -> str:
    """Return the call as a command, with the flags that say how to read its file."""
    step = _step(record, finding)
    words = ["fissure", _COMMANDS[step.function], file, step.formula]
    for name, value in step.options.items():
        words += [f"--{name}", value] if isinstance(value, str) else [f"--{name}"]
    return " ".join(map(_quoted, [*words, *reading]))


def _step(record: DiagnosisRecord, finding: Evidence) -> _Step:
    if isinstance(finding, PowerEvidence):
        given, right = (split_outside_brackets(f, "~") for f in (record.formula, record.corrected))
        usual = finding.family == "box-cox"
        return _Step(
            "fan_search", f"{given[0]} ~ {right[1]}", {} if usual else {"family": finding.family}
        )
    options, kinds = _model_options(record), {other.kind for other in record.findings}
    if finding.kind not in ("subgroups", "outliers") or "subgroups" not in kinds:
        return _Step("forward_search", record.corrected, options)
    if "outliers" in kinds or len(record.tail_rows):
        options["robust"] = True
    divided = f"{record.corrected} | {' + '.join(map(quote, record.variables))}"
    return _Step("model_tree", divided, options)


def _model_options(record: DiagnosisRecord) -> dict[str, str | bool]:
    options: dict[str, str | bool] = {}
    if record.family is not None and _USUAL_LINKS.get(record.family) == record.link:
        options["model"] = next(n for n, kind in BY_NAME.items() if kind == ("GLM", record.family))
    elif record.family is not None:
        options |= {"model": record.family, "link": str(record.link)}
    offset = record.options["offset"]
    return options if offset is None else options | {"offset": offset}


def _literal(value: object) -> str:
    if isinstance(value, str):
        return repr(value) if set(value) & set('"\\\n') else f'"{value}"'
    return repr(value) if isinstance(value, bool) else f"fs.{value!r}"


def _quoted(word: str) -> str:
    """Prefer double quotes, which Windows takes too, unless a shell would expand the word."""
    safe = shlex.quote(word)
    return safe if safe == word or set(word) & set('"\\$`!\n') else f'"{word}"'
