"""Check the options of an entry point, so that every method words its errors alike."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

from fissure.errors import OptionError, listing, suggestion

Options = TypeVar("Options")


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
