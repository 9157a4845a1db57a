"""From rows of cells to a table: finding the header, and checking the rows against it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.errors import FileError

_MAX_TITLE_ROWS = 20
_LONGEST_NAME = 80
_SAY_WHERE = "say where the header is with header_line="

Columns = dict[str, list[object]]


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def clean_name(name: str) -> str:
    return " ".join(name.split()).lower()


def clean_names(names: Iterable[str], where: str) -> list[str]:
    cleaned = [clean_name(name) for name in names]
    for index, name in enumerate(cleaned):
        if name and name in cleaned[:index]:
            raise FileError(f"{where} has two columns named {name!r:.80}")
    return cleaned


def find_header(rows: Sequence[Row], header_line: int | None) -> int:
    """The header's index among rows that are not blank. What comes before it is a title."""
    if not rows:
        raise FileError("it is empty")
    if header_line is not None:
        lines = [row.line for row in rows]
        if header_line not in lines:
            raise FileError(f"no row starts on line {header_line}, which header_line names")
        return lines.index(header_line)
    top = rows[:_MAX_TITLE_ROWS]
    first = next((index for index, row in enumerate(top) if row.filled > 1), 0)
    # A title can have a comma or a second cell, and is then set off by a blank line.
    for index in range(first + 1, len(top)):
        wider = all(row.filled < top[index].filled for row in top[:index])
        set_off = top[index].line > top[index - 1].line + 1
        # A header can lack one name, above the index that pandas writes.
        indexed = not top[first].cells[0].strip()
        if wider and set_off and not indexed and _is_header_like(top[index]):
            return index
    if first and not _is_header_like(rows[first]):
        return 0
    return first


def is_one_word(row: Row) -> bool:
    return len(row.cells) == 1 and len(row.cells[0].split()) == 1


def _is_header_like(row: Row) -> bool:
    names = [cell.strip() for cell in row.cells if cell.strip()]
    return all(len(name) <= _LONGEST_NAME and name[-1] not in ".?!" for name in names)


def to_columns(rows: Sequence[Row], header_line: int | None) -> Columns:
    """The cells under the header, by column. One with no name and no cells is left out."""
    rows = [row for row in rows if row.filled]
    start = find_header(rows, header_line)
    header, body = rows[start], rows[start + 1 :]
    if header_line is None:
        _check_header(rows[:start], header, body)
    names = clean_names(header.cells, f"line {header.line}")
    needed = max(index for index, name in enumerate(names) if name) + 1
    for row in body:
        if len(row.cells) < needed or any(cell.strip() for cell in row.cells[len(names) :]):
            counts = f"{len(row.cells)} cells, but the header on line {header.line} has {needed}"
            raise FileError(f"line {row.line} has {counts}; quote a cell that holds the delimiter")
        if len(names) > 1 and [clean_name(cell) for cell in row.cells] == names:
            raise FileError(f"line {row.line} repeats the header of line {header.line}")
    columns: Columns = {}
    for index, name in enumerate(names):
        cells = [row.cells[index] if index < len(row.cells) else "" for row in body]
        if name or any(cell.strip() for cell in cells):
            columns[name or f"column {index + 1}"] = list(cells)
    return columns


def _check_header(title: Sequence[Row], header: Row, body: Sequence[Row]) -> None:
    if not _is_header_like(header):
        raise FileError(f"line {header.line} reads like data and not like names; {_SAY_WHERE}")
    # One word above the rest may name a single column; and one column's title looks like its name.
    if len(title) == 1 and is_one_word(title[0]) and header.line == title[0].line + 1:
        raise FileError(f"line {title[0].line} may be a title or the header; {_SAY_WHERE}")
    set_off = len(body) > 1 and header.line + 1 < body[0].line == body[1].line - 1
    remark = header.cells[0].lstrip().startswith(("#", "`"))
    above_a_name = bool(body) and is_one_word(body[0]) and not is_one_word(header)
    if header.filled == 1 and (remark or above_a_name or (set_off and _is_header_like(body[0]))):
        raise FileError(f"line {header.line} may be a title or the header; {_SAY_WHERE}")
