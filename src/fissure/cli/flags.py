"""Turn an engine's options into flags, so that each option is declared and described once."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

from cyclopts import Group, Parameter

from fissure.errors import OptionError

Value = TypeVar("Value")

READING = Group("Reading the file", sort_key=4)
MODEL = Group("The model", sort_key=1)
OUTPUT = Group("Output", sort_key=2)
CHECKS = Group("Checks on the tree", sort_key=3)
METHOD = Group("The method's options (each overrides --rules)", sort_key=5)

Source = Annotated[str, Parameter(allow_leading_hyphen=True)]  # "-" is standard input


def flags_of(options: type, group: Group, **retyped: Any) -> Any:
    """Return a dataclass with the fields of `options`, each None unless its flag is given.

    `retyped` gives the type of any field that a command line cannot spell as Python does,
    or None for one that gets no flag.
    """
    fields = []
    for field in dataclasses.fields(options):
        kind = retyped.get(field.name, field.type)
        if kind is None:
            continue
        settings: dict[str, Any] = {}
        if field.default not in (None, (), dataclasses.MISSING):
            settings["show_default"] = lambda _, default=field.default: str(default)
        if kind in (bool, bool | None):
            settings["negative"] = f"--no-{field.name.replace('_', '-')}"
        fields.append((field.name, Annotated[kind | None, Parameter(**settings)], None))
    namespace = {"__doc__": options.__doc__, "__module__": __name__}
    flags = dataclasses.make_dataclass(options.__name__, fields, namespace=namespace, kw_only=True)
    return Annotated[flags | None, Parameter(name="*", group=group)]


def given(flags: Any) -> dict[str, Any]:
    """Return the options whose flags were given."""
    values = {} if flags is None else vars(flags)
    return {name: value for name, value in values.items() if value is not None}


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
