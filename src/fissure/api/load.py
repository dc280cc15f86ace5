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
    if kind == "forest":
        from fissure.api.forest import loaded_forest

        return loaded_forest(record, model)
    if kind == "search":
        return fissure.SavedSearch(record, model)
    if kind == "breaks":
        return fissure.Breaks(replace(record, tree=_with_model(record.tree, model)))
    record = _with_model(record, model)
    return fissure.FirmTree(record) if isinstance(record, FirmRecord) else fissure.ModelTree(record)


def _with_model(record: Any, model: Any) -> Any:
    if model is not None:
        if isinstance(record, FirmRecord) or not isinstance(record.model, AbsentModel):
            raise OptionError("This file holds all that its tree needs. Leave model out.")
        filled = record.model.filled_by(resolve_model(model))
        record = replace(record, specification=replace(record.specification, model=filled))
        try:
            record = with_states_read(record)
        except TypeError as error:
            raise OptionError(
                f"The file's fits hold other arrays than the model's state_type: {error}. Give "
                "the model a State with a field for each."
            ) from error
    return record
