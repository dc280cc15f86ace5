"""Write tables as an Excel workbook, in which text is never a formula."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from fissure.limits import Limit

_ROWS = Limit(2**20 - 1, "rows", "Excel holds no more, so write CSV.")
_CHARACTERS = Limit(32_767, "characters", "Excel holds no more, so write CSV.")


def write_workbook(
    stream: BinaryIO, sheets: Mapping[str, pd.DataFrame | Iterable[pd.DataFrame]]
) -> None:
    """Write a sheet for each table, which may come in batches. Indexes are left out."""
    book = Workbook(write_only=True)
    for title, content in sheets.items():
        sheet, n_rows = book.create_sheet(title), 0
        try:
            for at, batch in enumerate([content] if isinstance(content, pd.DataFrame) else content):
                if at == 0:
                    _start(sheet, batch)
                _ROWS.check(n_rows := n_rows + len(batch), f"The sheet {title!r}")
                for row in batch.itertuples(index=False, name=None):
                    sheet.append([_cell(sheet, value) for value in row])
        finally:
            sheet.close()
    book.save(stream)


def _start(sheet: Any, batch: pd.DataFrame) -> None:
    sheet.freeze_panes = "A2"
    for at, (name, values) in enumerate(batch.head(100).items(), 1):
        longest = max(len(text) for text in (str(name), *values) if isinstance(text, str))
        sheet.column_dimensions[get_column_letter(at)].width = min(max(longest + 2, 11), 100)
    header = [_cell(sheet, str(name)) for name in batch.columns]
    for cell in header:
        cell.font = Font(bold=True)
    sheet.append(header)


def _cell(sheet: Any, value: Any) -> Any:
    """Return a value as Excel can hold it. Its numbers are finite doubles, and its times local."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, pd.Timestamp) and value.tz is None:
        return value
    if pd.api.types.is_bool(value):
        return bool(value)
    if pd.api.types.is_float(value) and math.isfinite(value):
        return value
    if pd.api.types.is_integer(value) and abs(value) < 10**15:
        return value
    text = ILLEGAL_CHARACTERS_RE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))
    _CHARACTERS.check(len(text), "A cell")
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # or one that starts with = would be a formula
    return cell
