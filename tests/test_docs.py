"""Run the examples in the README and the manual.

A page's `python` blocks run in order in one namespace, in a scratch folder that holds `data/`.
A `text` block straight after one is what it must print. In a `console` block, each `$ fissure`
line is run, and any lines under it are what it must print. A line `...` stands for any lines.
Set FISSURE_UPDATE_DOCS=1 to rewrite the outputs that no longer match.
"""

import contextlib
import io
import os
import re
import shlex
import shutil

import pandas as pd
import pytest

from tests.cases import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n?```text\n(?P<printed>.*?)^```\n)?"
    r"|^\$ fissure (?P<command>(?:[^\n]*\\\n)*[^\n]*)\n(?P<shown>.*?)(?=^\$ |^```)",
    re.MULTILINE | re.DOTALL,
)


def run_example(example, namespace):
    output = io.StringIO()
    with contextlib.redirect_stdout(output):
        if example["code"] is not None:
            exec(example["code"], namespace)
        else:
            from fissure.cli.main import main

            assert main(shlex.split(example["command"].replace("\\\n", ""))) == 0
    return "".join(line.rstrip() + "\n" for line in output.getvalue().splitlines())


def matches(expected, actual):
    pieces = re.split(r"^\.\.\.\n", expected, flags=re.MULTILINE)
    return re.fullmatch(r"(?:.*\n)*?".join(map(re.escape, pieces)), actual) is not None


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    text, namespace, stale = page.read_text(encoding="utf-8"), {"__name__": "example"}, []
    with pd.option_context("display.width", 120, "display.max_columns", None):
        for example in EXAMPLE.finditer(text):
            actual = run_example(example, namespace)
            part = "printed" if example["code"] is not None else "shown"
            if example[part] and not matches(example[part], actual):
                stale.append((example.span(part), actual))
    if os.environ.get("FISSURE_UPDATE_DOCS"):
        for (start, end), actual in reversed(stale):
            text = text[:start] + actual + text[end:]
        page.write_text(text, encoding="utf-8")
    else:
        for (start, end), actual in stale:
            assert text[start:end] == actual
