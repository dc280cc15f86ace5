"""Groups of flags, so that each option is declared and described once."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar, dataclass_transform

from cyclopts import Group, Parameter

from fissure.errors import OptionError

Value = TypeVar("Value")

READING = Group("Reading the file", sort_key=4)
MODEL = Group("The model", sort_key=1)
OUTPUT = Group("Output", sort_key=2)
CHECKS = Group("Checks on the tree", sort_key=3)
METHOD = Group("The method's options (each overrides --rules)", sort_key=5)

Source = Annotated[str, Parameter(allow_leading_hyphen=True)]  # "-" is standard input
_KINDS = "A CSV, TSV, Parquet, Excel, SPSS or Stata file, a folder, or - for standard input."
File = Annotated[Source, Parameter(help=_KINDS)]
Written = Annotated[Value, Parameter(group=OUTPUT)]


class Flags:
    """Some flags that go together. A command takes them as one parameter."""

    def arguments(self) -> dict[str, Any]:
        """Return what they say in a Python call. A flag that is None leaves the call's default."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass_transform(
    kw_only_default=True, frozen_default=True, field_specifiers=(dataclasses.field,)
)
def flags(group: Group | None = None) -> Callable[[type[Value]], type[Value]]:
    """Make a class's attributes the flags of one panel of the help."""
    as_flags = Parameter(name="*", group=group)
    return lambda kind: as_flags(dataclasses.dataclass(kind, frozen=True, kw_only=True))


def flags_of(options: type, group: Group, **retyped: Any) -> Any:
    """Return `Flags` with the fields of `options`, each None unless its flag is given.

    `retyped` gives the type of any field that a command line cannot spell as Python does,
    or None for one that gets no flag.
    """
    kinds = {}
    for field in dataclasses.fields(options):
        if (kind := retyped.get(field.name, field.type)) is None:
            continue
        settings: dict[str, Any] = {}
        if field.default not in (None, (), dataclasses.MISSING):
            settings["show_default"] = lambda _, default=field.default: str(default)
        if kind in (bool, bool | None):
            settings["negative"] = f"--no-{field.name.replace('_', '-')}"
        kinds[field.name] = Annotated[kind | None, Parameter(**settings)]
    namespace = {"__doc__": options.__doc__, "__annotations__": kinds, **dict.fromkeys(kinds)}
    return flags(group)(type(options.__name__, (Flags,), namespace))


def pairs(
    flag: str, form: str, items: Iterable[str], read: Callable[[str], Value]
) -> dict[str, Value]:
    """Read the values of a repeated flag that are written as NAME=VALUE."""
    values = {}
    for item in items:
        name, sign, value = item.rpartition("=")
        mistake = OptionError(f"{flag} is {item!r}. Write it as {form}.")
        if not sign:
            raise mistake
        try:
            values[name] = read(value)
        except OptionError:
            raise
        except ValueError:
            raise mistake from None
    return values


def levels(text: str) -> list[Any]:
    """Read a list such as "1,2,high". A whole number is a number, and an empty item is missing."""
    items = [item.strip() for item in text.split(",")]
    return [int(item) if re.fullmatch(r"0|-?[1-9]\d*", item) else item or None for item in items]
