"""A node model in a model file: a built-in one whole, and the user's own without its code."""

import copy
import dataclasses
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from fissure import models
from fissure.data import types
from fissure.errors import OptionError
from fissure.models.base import Fit, ModelData, NodeModel, State
from fissure.models.catalog import BY_NAME
from fissure.runtime.arrays import Floats
from fissure.storage.values import Label, Stored, restored

_BUILT_IN = sorted({kind for kind, *_ in BY_NAME.values()})
_NO_CODE = "A model file holds no code. Pass the tree's model as model= to fs.load."


class StoredModel(Stored):
    """The model in the nodes."""

    kind: str
    """The name of its class."""
    built_in: bool
    """If not, it has the user's own code, which the file does not hold."""
    settings: dict[str, Any]
    """The fields of the class that are plain values."""
    title: str
    classes: list[Label] | None
    ratio_name: str | None

    @classmethod
    def fields_of(cls, record: Any) -> dict[str, Any]:
        if isinstance(record, AbsentModel):
            return dict(record.stored)
        kind = type(record).__name__
        built_in = kind in _BUILT_IN and type(record) is getattr(models, kind)
        settings = {name: getattr(record, name) for name in _field_names(record)}
        return {
            "kind": kind,
            "built_in": built_in,
            "settings": {k: value for k, value in settings.items() if built_in or _is_plain(value)},
            "title": record.title,
            "classes": record.class_labels,
            "ratio_name": record.ratio_name,
        }

    def restore(self) -> NodeModel:
        if not self.built_in:
            return AbsentModel(self)
        if self.kind not in _BUILT_IN:
            raise ValueError(f"there is no built-in model {self.kind!r}")
        kind = getattr(models, self.kind)
        if not set(self.settings) <= set(_field_names(kind)):  # one left out has its default
            raise ValueError(f"the settings of the model must be among {_field_names(kind)}")
        hints = typing.get_type_hints(kind)
        settings = restored(self.settings)
        for name, value in settings.items():
            TypeAdapter(hints[name]).validate_python(value, strict=True)
        return kind(**settings)


@dataclass(frozen=True, kw_only=True, eq=False)
class UnreadState(State):
    """A fit's arrays as the file has them, until its model is there to read them."""

    stored: Mapping[str, Floats]

    def arrays(self) -> dict[str, Floats]:
        return dict(self.stored)


@dataclass(frozen=True)
class AbsentModel(NodeModel):
    """Stands for the user's own model in a loaded tree, which then routes but does not predict."""

    stored: StoredModel

    @property
    def title(self) -> str:
        return self.stored.title

    @property
    def class_labels(self) -> tuple[types.Label, ...] | None:
        return restored(self.stored.classes)

    @property
    def ratio_name(self) -> str | None:
        return self.stored.ratio_name

    def restore_state(self, arrays: Mapping[str, Floats]) -> State:
        return UnreadState(stored=arrays)

    def encode_response(self, response: object) -> Floats:
        raise OptionError(_NO_CODE)

    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        raise OptionError(_NO_CODE)

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        raise OptionError(_NO_CODE)

    def filled_by(self, model: NodeModel) -> NodeModel:
        """Return a copy of the user's model that knows what the saved one learnt in training."""
        if type(model).__name__ != self.stored.kind:
            raise OptionError(
                f"The tree was grown with a {self.stored.kind} model, and model is a "
                f"{type(model).__name__}. Pass the model that it was grown with."
            )
        model = copy.copy(model)
        for name in set(_field_names(model)) & set(self.stored.settings):
            object.__setattr__(model, name, restored(self.stored.settings[name]))
        return model


def _field_names(model: Any) -> list[str]:
    fields = dataclasses.fields(model) if dataclasses.is_dataclass(model) else ()
    return [field.name for field in fields if field.init]


def _is_plain(value: Any) -> bool:
    """Whether a setting is data. None is not, since it may stand for a function left out."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, types.Label)
