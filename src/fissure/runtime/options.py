"""Check the options of an entry point, so that every method words its errors alike."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from fissure.errors import OptionError, listing, suggestion

Options = TypeVar("Options")
Function = TypeVar("Function", bound=Callable[..., Any])


def listed_options(*shared: type) -> Callable[[Function], Function]:
    """Make a public function refuse an unknown keyword with an `OptionError` and a suggestion.

    Where several functions share a list of options, it is a `TypedDict`, which each takes as
    `**options: Unpack[...]` for type checkers and names here. Its keys then stand in the signature
    that notebooks and `help` show.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        listed = {n: p for n, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        for name, kind in (item for keys in shared for item in keys.__annotations__.items()):
            keyword = inspect.Parameter.KEYWORD_ONLY
            listed.setdefault(name, inspect.Parameter(name, keyword, default=None, annotation=kind))

        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name in keywords:
                if name not in listed:
                    raise OptionError(f"There is no option {name!r}.{suggestion(name, listed)}")
            return function(*arguments, **keywords)

        vars(checked)["__signature__"] = signature.replace(parameters=list(listed.values()))
        return cast(Function, checked)

    return decorate


def fields_among(kind: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a function's `locals()` that are fields of the dataclass `kind`."""
    return {f.name: arguments[f.name] for f in dataclasses.fields(kind) if f.name in arguments}


def resolve_options(
    kind: type[Options],
    rule_sets: Mapping[str, Mapping[str, Any]],
    rules: str,
    given: Mapping[str, Any],
) -> Options:
    """Build the dataclass `kind` from its defaults, then a rule set, then the options given.

    An option given as None counts as not given.
    """
    check_choice("rules", rules, rule_sets)
    known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for name in given:
        if name not in known:
            raise OptionError(f"There is no option {name!r}.{suggestion(name, known)}")
    chosen = {name: value for name, value in given.items() if value is not None}
    return kind(**{**rule_sets[rules], **chosen})


def as_list(given: Any) -> list[Any]:
    """Read an option that takes one value or several. Text is one value, and None is none."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise an `OptionError` unless `value` is one of `choices`."""
    if value not in list(choices):
        raise OptionError(f"{name} is {value!r}. Choose from {listing(choices, most=30)}.")


def check_number(
    name: str, value: object, low: float = 0, high: float = math.inf, *, whole: bool = False
) -> None:
    """Raise an `OptionError` unless `value` is a number from `low` to `high`."""
    if not isinstance(value, Integral if whole else Real) or not low <= float(value) <= high:
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise OptionError(f"{name} is {value!r}. Give a {'whole ' * whole}number {span}.")


def check_column_names(**options: object) -> None:
    """Raise an `OptionError` unless each of some options is a name or None."""
    for name, column in options.items():
        if not isinstance(column, str | None):
            raise OptionError(f"{name} must name a column. Add the values to the table first.")


def number(default: Any, low: float = 0, high: float = math.inf) -> Any:
    """Declare a field of options as a number in a range, which `check_fields` enforces."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def check_fields(options: Any) -> None:
    """Check a dataclass's switches, `Literal` choices and `number`s. An `int` must be whole."""
    kind: type = type(options)
    for name, may_be_none, check in _checks(kind):
        if (value := getattr(options, name)) is not None or not may_be_none:
            check(name, value)


@functools.cache
def _checks(kind: type) -> list[tuple[str, bool, Callable[[str, object], None]]]:
    checks: list[tuple[str, bool, Callable[[str, object], None]]] = []
    for field in dataclasses.fields(kind):
        is_union = get_origin(field.type) in (Union, UnionType)
        types = get_args(field.type) if is_union else [field.type]
        own = [each for each in types if each is not NoneType]
        if "range" in field.metadata:
            low, high = field.metadata["range"]
            check = functools.partial(check_number, low=low, high=high, whole=own == [int])
        elif own == [bool] or (len(own) == 1 and get_origin(own[0]) is Literal):
            check = functools.partial(check_choice, choices=get_args(own[0]) or (True, False))
        else:
            continue
        checks.append((field.name, NoneType in types, check))
    return checks


def check_size(options: Any, name: str) -> None:
    """Refuse a share where a field `..._size` counts cases. A whole number becomes an int."""
    if not isinstance(size := getattr(options, name), Real):
        return
    if 0 < float(size) < 1:
        raise OptionError(
            f"{name} is {size!r}, but it counts cases. For a share of them, use "
            f"{name.replace('size', 'share')}."
        )
    object.__setattr__(options, name, int(float(size)) if size % 1 == 0 else size)


def plain_options(options: Any) -> dict[str, Any]:
    """Return a dataclass's fields as JSON values. A function becomes "custom"."""
    return {f.name: _plain(getattr(options, f.name)) for f in dataclasses.fields(options)}


def _plain(value: Any) -> Any:
    if callable(value):
        return "custom"
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Iterable):
        return [_plain(item) for item in value]
    return value.item() if hasattr(value, "item") else str(value)
