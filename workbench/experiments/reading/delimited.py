"""CSV and its relatives."""

import csv
import io
import re
from typing import Any

from workbench.errors import FileError
from workbench.experiments.reading.rows import Columns, Row, find_header, is_one_word, to_columns

_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r"sep=(.)\n", re.IGNORECASE)
_LONGEST_CELL = 2**31 - 1


def read_delimited(
    text: str, delimiter: str | None, usual: str, header_line: int | None
) -> Columns:
    """The columns of delimited text.

    Unless it is given, the delimiter is the one that gives the earliest header that the rows fit.
    """
    if declared := _DECLARED.match(text):  # Excel's hint
        delimiter, text = delimiter or declared[1], "\n" + text[declared.end() :]
    if delimiter:
        return to_columns(_rows(text, delimiter), header_line)
    tops = {d: [r for r in _rows(text[:100_000], d, strict=False) if r.filled] for d in _DELIMITERS}
    starts = {d: find_header(top, header_line) for d, top in tops.items() if top}
    headers = {d: tops[d][start] for d, start in starts.items() if tops[d][start].filled > 1}
    failure: FileError | None = None
    for line in sorted({header.line for header in headers.values()}):
        rivals = sorted(
            (d for d in headers if headers[d].line == line), key=lambda d: -headers[d].filled
        )
        tables = {}
        for candidate in rivals:
            try:
                tables[candidate] = to_columns(_rows(text, candidate), header_line)
            except FileError as error:
                failure = failure or error
        if len(tables) > 1:
            options = " and at ".join(map(repr, tables))
            raise FileError(f"its rows split as well at {options}; choose with delimiter=")
        if tables:
            return next(iter(tables.values()))
        if "".join(text.split("\n")[line : line + 1]).strip(f"{_DELIMITERS} "):
            break  # with no blank line after it, it was no title
    # One column of prose has stray semicolons, but they do not split every row.
    if failure and not all(_is_one_column(tops[d]) for d in headers):
        raise failure
    return to_columns(_rows(text, usual), header_line)


def _is_one_column(rows: list[Row]) -> bool:
    return is_one_word(rows[0]) and any(len(row.cells) == 1 for row in rows[1:])


def _rows(text: str, delimiter: str, *, strict: bool = True) -> list[Row]:
    try:
        return _split(text, delimiter, csv.QUOTE_MINIMAL, strict)
    except FileError:
        if delimiter != "\t":
            raise
        return _split(text, delimiter, csv.QUOTE_NONE, strict)  # plain TSV has no quoting


def _split(text: str, delimiter: str, quoting: int, strict: bool) -> list[Row]:
    first = next((line for line in text.split("\n", 30)[:30] if delimiter in line), "")
    spaced = bool(first) and first.count(delimiter) == first.count(f"{delimiter} ")
    options: dict[str, Any] = {"quoting": quoting, "skipinitialspace": spaced, "strict": strict}
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, **options)
    rows, line, limit = [], 1, csv.field_size_limit(_LONGEST_CELL)
    try:
        for cells in reader:
            rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(
            f"the row that starts on line {line} has a stray or unclosed quote ({error}); "
            "put a cell with quotes inside quotes, and double its own"
        ) from None
    finally:
        csv.field_size_limit(limit)
    return rows
