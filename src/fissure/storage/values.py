"""Floats in strict JSON, and the base of the model file's parts."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WithJsonSchema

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


class Stored(BaseModel):
    """A part of the file. It stands for the record `holds`, whose fields have the same names.

    Where a record comes to differ from the file, its part overrides `fields_of` and `restore`.
    """

    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True
    )
    holds: ClassVar[type] = dict
    parts: ClassVar[dict[type, type["Stored"]]] = {}  # by the record that each holds

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "holds" in vars(cls):
            Stored.parts[cls.holds] = cls

    @classmethod
    def fields_of(cls, record: Any) -> dict[str, Any]:
        """Return what the file keeps of a record."""
        return {name: getattr(record, name) for name in cls.model_fields}

    def restore(self) -> Any:
        """Return the record."""
        return self.holds(**self.restored_fields())

    def restored_fields(self) -> dict[str, Any]:
        """Return the fields with records for parts, and tuples for lists."""
        return {name: restored(value) for name, value in self}


def stored(value: Any) -> Any:
    """Return records and arrays as values that strict JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        is_plain = value.dtype.kind in "biuf" and np.isfinite(value).all()
        return value.tolist() if is_plain else stored(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [stored(item) for item in value]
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
