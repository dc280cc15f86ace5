"""Find the example tables and the reference cases."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
EXTRA = [Path(folder) for folder in [os.environ.get("FISSURE_EXTRA_CASES")] if folder]
_DATA = [ROOT / "data", *(folder / "data" for folder in EXTRA)]
_REFERENCE = [ROOT / "tests" / "reference", *(folder / "reference" for folder in EXTRA)]
# The name and kind of each case that only the extra folder holds, so that it can show as a skip.
EXTRA_KINDS = json.loads((_REFERENCE[0] / "extra_cases.json").read_text(encoding="utf-8"))


def _find(folders, name):
    for folder in folders:
        if (folder / name).exists():
            return folder / name
    remedy = f"{EXTRA[0]} lacks it" if EXTRA else "set FISSURE_EXTRA_CASES to run this"
    return pytest.skip(f"{name} is not in the repository; {remedy}")


def data_path(name):
    """Return the path of a table, or skip the test if it is an extra one that is absent."""
    return _find(_DATA, name)


def table(name):
    """Read a table with pandas alone. Only an empty field is missing."""
    return pd.read_csv(
        data_path(name), keep_default_na=False, na_values=[""], float_precision="round_trip"
    )


def reference_path(method, name):
    return _find(_REFERENCE, f"{method}/{name}")


def case(method, name):
    """Return one reference case of "firm", "mob" or "forward"."""
    return json.loads(reference_path(method, f"{name}.json").read_text(encoding="utf-8"))


def names_in(folder, method):
    return {path.stem for path in (folder / method).glob("*.json")}


def case_names(method, keep=lambda case: True):
    """Return the names of the cases that `keep` accepts, for `pytest.mark.parametrize`.

    Absent extra cases are included, and skip when a test asks for them. `keep` sees only their
    "kind". To leave out a case for any other reason, call `pytest.skip` in the test.
    """
    found = {name: {"kind": kind} for name, kind in EXTRA_KINDS[method].items()}
    found |= {name: case(method, name) for place in _REFERENCE for name in names_in(place, method)}
    return [name for name in sorted(found) if keep(found[name])]
