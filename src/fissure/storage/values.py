"""Floats in strict JSON, and the base of the model file's parts."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from types import GenericAlias, UnionType
from typing import Annotated, Any, ClassVar, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WithJsonSchema, create_model

from fissure.data import types

Part = TypeVar("Part", bound=type["Stored"])

_AS_THEY_ARE = {type(None), bool, int, str}
_TAG = "$float"
_NOT_FINITE = {"Infinity": math.inf, "-Infinity": -math.inf, "NaN": math.nan}
_TAGGED_SCHEMA = {
    "type": "object",
    "properties": {_TAG: {"enum": list(_NOT_FINITE)}},
    "required": [_TAG],
    "additionalProperties": False,
}


def _log_of_a_probability(value: float) -> float:
    if value > 1 or -math.inf < value < -1e18:
        raise ValueError("this is not the logarithm of a p-value")
    return value


Number = Annotated[float, WithJsonSchema({"anyOf": [{"type": "number"}, _TAGGED_SCHEMA]})]
LogP = Annotated[Number, AfterValidator(_log_of_a_probability)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, le=2**63)]
Size = Count | Annotated[Finite, Field(ge=0)]
Label = bool | Annotated[int, Field(ge=-(2**64), le=2**64)] | Number | str
_PLAIN = {int: Count, float: Number, types.Label: Label, types.Label | None: Label | None}


class Stored(BaseModel):
    """A part of the file. It stands for the record `holds`, whose fields have the same names.

    Where a record comes to differ from the file, its part overrides `fields_of` and `restore`.
    """

    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True
    )
    holds: ClassVar[type] = dict
    array_part: ClassVar[Any] = None  # the part that holds each of its arrays
    parts: ClassVar[dict[type, type["Stored"]]] = {}  # by the record that each holds

    @classmethod
    def fields_of(cls, record: Any) -> dict[str, Any]:
        """Return what the file keeps of a record."""
        return cls.with_own(record)

    @classmethod
    def with_own(cls, record: Any, **own: Any) -> dict[str, Any]:
        """Return a record's fields, with some `own` in their place."""
        fields = {n: own[n] if n in own else getattr(record, n) for n in cls.model_fields}
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                kind = cls.model_fields[name].annotation
                if cls.array_part in (kind, *get_args(kind)):  # and otherwise it is a plain list
                    fields[name] = cls.array_part.fields_of(value)
        return fields

    def restore(self) -> Any:
        """Return the record."""
        return self.holds(**self.restored_fields())

    def restored_fields(self) -> dict[str, Any]:
        """Return the fields with records for parts, and tuples for lists."""
        return {name: restored(value) for name, value in self}


class Array(Stored):
    """An array of floats, with the last index varying fastest."""

    shape: list[Count]
    values: list[Number]

    @classmethod
    def fields_of(cls, record: Any) -> dict[str, Any]:
        return {"shape": np.shape(record), "values": np.ravel(record).astype(np.float64)}

    def restore(self) -> Any:
        return np.array(self.values, dtype=np.float64).reshape(self.shape)


def holding(record: type, arrays: type[Stored] = Array, but: str = "") -> Callable[[Part], Part]:
    """Make a part stand for a dataclass, with all its fields `but` one that no file may hold.

    Their types follow from its annotations, and the file must have them. So the part lists only
    those that are stricter, or have a description, or have a default because old files lack them.
    """

    def complete(listed: Any) -> Any:
        hints, names = get_type_hints(record), [field.name for field in dataclasses.fields(record)]
        unlisted = (name for name in names if name not in (but, *listed.model_fields))
        implied: dict[str, Any] = {n: (_file_type(hints[n], arrays), ...) for n in unlisted}
        part = create_model(listed.__name__, __base__=listed, __doc__=listed.__doc__, **implied)
        part.holds, part.array_part = record, arrays
        Stored.parts[record] = part
        return part

    return complete


def _file_type(hint: Any, arrays: type[Stored]) -> Any:
    """Return the type in the file of a record's field. A record without a part is given one."""
    origin, inner = get_origin(hint), get_args(hint)
    if hint in _PLAIN:
        return _PLAIN[hint]
    if origin is np.ndarray:
        return arrays
    if origin is tuple:
        return GenericAlias(list, _file_type(inner[0], arrays))
    if origin is Mapping:
        return GenericAlias(dict, (str, _file_type(inner[1], arrays)))
    if origin in (Union, UnionType):
        return Union[tuple(_file_type(each, arrays) for each in inner)]  # noqa: UP007
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and hint not in Stored.parts:
        holding(hint, arrays)(create_model(hint.__name__, __base__=Stored))
    return Stored.parts.get(hint, hint)


def stored(value: Any) -> Any:
    """Return records and arrays as values that strict JSON can hold."""
    if type(value) in _AS_THEY_ARE or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, np.ndarray | np.generic):
        is_plain = value.dtype.kind in "biuf" and np.isfinite(value).all()
        return value.tolist() if is_plain else stored(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"}
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return list(map(stored, value))
    if not isinstance(value, Mapping):
        value = Stored.parts[type(value)].fields_of(value)
    return {str(key): stored(item) for key, item in value.items()}


def untagged(members: dict[str, Any]) -> Any:
    """Undo `stored` for an infinity or NaN. This is a hook for `json.loads`."""
    if len(members) == 1 and isinstance(name := members.get(_TAG), str):
        return _NOT_FINITE.get(name, members)
    return members


def restored(value: Any) -> Any:
    """Return a validated value as the records hold it."""
    if isinstance(value, Stored):
        return value.restore()
    if isinstance(value, list):
        return tuple(map(restored, value))
    if isinstance(value, dict):
        return {key: restored(item) for key, item in value.items()}
    return value
