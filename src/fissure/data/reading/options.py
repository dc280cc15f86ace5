"""What a caller may say about a file, where the file itself leaves room for doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from fissure.errors import OptionError
from fissure.runtime.options import as_list, check_choice, check_number


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. What is not given is worked out from the file.

    Attributes:
        sheet: The sheet of a workbook, by name or counting from 1. By default, the first that
            holds a table.
        encoding: The encoding of a text file, if it is not UTF-8, UTF-16 or Windows-1252.
        delimiter: The character between fields, or "tab".
        decimal: The decimal mark, "." or ",", which settles what 1,234 means.
        missing: Further values that stand for missing, in every column.
        day_first: Whether 01/02/2024 is the first of February.
        first_year: The earliest year that two digits can mean, such as 1930.
        header_row: The row that holds the column names, counting from 1, or 0 if there is none.
        text: Columns to keep as text, whatever they look like.
        keep_empty_rows: Keep a row whose fields are all empty. A blank line is never a row.
    """

    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    day_first: bool | None = None
    first_year: int | None = None
    header_row: int | None = None
    text: tuple[str, ...] = ()
    keep_empty_rows: bool = False

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("day_first", self.day_first, (None, True, False))
        if self.first_year is not None:
            check_number("first_year", self.first_year, 1000, 9900, whole=True)
        if self.header_row is not None:
            check_number("header_row", self.header_row, whole=True)
        for name in ("missing", "text"):
            object.__setattr__(self, name, tuple(map(str, as_list(getattr(self, name)))))
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and not _can_delimit(self.delimiter):
            raise OptionError(f"delimiter is {self.delimiter!r}. Give one character, such as ';'.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, TypeError, UnicodeError):
            raise OptionError(
                f"encoding is {self.encoding!r}. Give a name that Python knows, such as 'cp1250'."
            ) from None


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as the functions that read a file take them."""

    sheet: str | int | None
    encoding: str | None
    delimiter: str | None
    decimal: str | None
    missing: Sequence[str] | None
    day_first: bool | None
    first_year: int | None
    header_row: int | None
    text: Sequence[str] | None
    keep_empty_rows: bool | None


def _can_delimit(text: object) -> bool:
    return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in '"\r\n\0'
