"""Excel workbooks. Cells become text, so that a sheet gives the table that its CSV would."""

import datetime
import io
import re
import warnings
from typing import Any

from workbench.errors import FileError, describe
from workbench.experiments.reading.rows import Columns, Row, to_columns

_FIXED = re.compile(r"(0+)(?:\.(0+))?")
"""Number formats such as 000 and 0.00, by which a sheet shows 007 and 1.50."""


def read_workbook(data: bytes, sheet: str | None, header_line: int | None) -> Columns:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and charts, which are not read
            values, formulas = (load_workbook(io.BytesIO(data), data_only=d) for d in (True, False))
    except Exception as error:
        raise FileError(f"it is no xlsx workbook ({describe(error):.100})") from None
    names = [
        one.title
        for one in formulas.worksheets
        if one.title == sheet or (one.sheet_state == "visible" and _has_cells(one))
    ]
    if not names:
        raise FileError("it is empty")
    if (sheet is None and len(names) > 1) or sheet not in (None, *names):
        raise FileError(f"its sheets are {', '.join(map(repr, names))}; choose one with sheet=")
    name = names[0] if sheet is None else sheet
    pairs = zip(values[name].iter_rows(), formulas[name].iter_rows(), strict=True)
    rows = [Row(line, list(map(_text, *pair))) for line, pair in enumerate(pairs, 1)]
    return to_columns(rows, header_line)


def _has_cells(sheet: Any) -> bool:
    return any(value is not None for row in sheet.values for value in row)


def _text(cell: Any, source: Any) -> str:
    value = cell.value
    if value is None and source.data_type == "f" and cell.data_type != "str":
        raise FileError(
            f"the formula in {cell.coordinate} has no value; save it from a spreadsheet"
        )
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if fixed := _FIXED.fullmatch(cell.number_format):
            decimals = len(fixed[2] or "")
            if round(value, decimals) == value:  # a format must not cost digits
                return f"{value:0{len(fixed[0]) + (value < 0)}.{decimals}f}"
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
