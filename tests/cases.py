"""Find the example tables and the reference cases."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
_EXTRA = [Path(folder) for folder in [os.environ.get("FISSURE_EXTRA_CASES")] if folder]
_DATA = [ROOT / "data", *(folder / "data" for folder in _EXTRA)]
_REFERENCE = [ROOT / "tests" / "reference", *(folder / "reference" for folder in _EXTRA)]


def _find(folders, name):
    for folder in folders:
        if (folder / name).exists():
            return folder / name
    return pytest.skip(f"{name} may not be redistributed; set FISSURE_EXTRA_CASES to run this")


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


def case_names(method, keep=lambda case: True):
    """Return the names of the cases that `keep` accepts, for `pytest.mark.parametrize`."""
    names = {path.stem for folder in _REFERENCE for path in (folder / method).glob("*.json")}
    return [name for name in sorted(names) if keep(case(method, name))]
