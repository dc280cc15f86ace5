"""The errors that fissure raises. Each message names the cause and the fix."""

import difflib
from collections.abc import Iterable


class FissureError(ValueError):
    """The base of every error that a caller's input can cause."""


class DataError(FissureError):
    """A file, table or column cannot be used as it is."""


class FormulaError(FissureError):
    """A formula cannot be read, or asks for something that the method does not offer."""


class OptionError(FissureError):
    """An option has a value that it does not take."""


class FitError(FissureError):
    """A model cannot be fitted to the rows that it was given."""


class LimitError(FissureError):
    """The input is past one of the stated limits."""


class ModelFileError(FissureError):
    """A model file is damaged, or newer than this release."""


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote some values for a message, and count those left out."""
    quoted = [repr(value) for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if a known name is close to `name`, and otherwise nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""
