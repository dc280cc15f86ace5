"""Read a model file."""

from dataclasses import replace
from typing import Any

import fissure
from fissure.errors import OptionError
from fissure.models.catalog import resolve_model
from fissure.runtime.files import FilePath
from fissure.storage.model_file import load_record, with_states_read
from fissure.storage.node_models import AbsentModel
from fissure.tree.records import FirmRecord


def load(path: FilePath, model: Any = None) -> Any:
    """Read a tree, forest, search or breaks that `save` wrote. It predicts as the original did.

    Loading runs no code from the file. The result has no training rows, so pass `data` to the
    methods that need some.

    Args:
        path: The model file.
        model: The `Custom`, `Nonlinear` or other model of your own that the tree was grown with.
            Without it such a tree has its splits and coefficients, but cannot predict.

    Raises:
        ModelFileError: If the file is damaged, or newer than this release.
    """
    kind, record = load_record(path)
    if kind == "search":
        parts = tuple(_with_model(part, model, kind) for part in record.tables)
        if any(isinstance(part.specification.model, AbsentModel) for part in parts):
            raise OptionError(
                "A model file holds no code. Pass the search's model as model= to fs.load."
            )
        return fissure.SavedSearch(replace(record, tables=parts))
    if kind == "breaks":
        return fissure.Breaks(replace(record, tree=_with_model(record.tree, model, "tree")))
    record = _with_model(record, model, kind)
    if kind == "forest":
        return fissure.ModelForest(record)
    return fissure.FirmTree(record) if isinstance(record, FirmRecord) else fissure.ModelTree(record)


def _with_model(record: Any, model: Any, kind: str) -> Any:
    """Put the user's own model, if one is given, in the place that the file left for it."""
    if model is None:
        return record
    if isinstance(record, FirmRecord) or not isinstance(record.specification.model, AbsentModel):
        raise OptionError(f"This file holds all that its {kind} needs. Leave model out.")
    filled = record.specification.model.filled_by(resolve_model(model))
    record = replace(record, specification=replace(record.specification, model=filled))
    try:
        return record if kind == "search" else with_states_read(record)
    except TypeError as error:
        raise OptionError(
            f"The file's fits hold other arrays than the model's state_type: {error}. Give "
            "the model a State with a field for each."
        ) from error
