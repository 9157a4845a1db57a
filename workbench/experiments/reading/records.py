"""JSON and JSON Lines."""

import json
from collections.abc import Sequence
from typing import Any

from workbench.errors import FileError
from workbench.experiments.reading.rows import Columns, clean_names


def read_lines(text: str) -> Columns:
    """The columns of JSON Lines. A single JSON list is read too, as the file may be misnamed."""
    values, position, line = [], 0, 1
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    while (start := _skip_space(text, position)) < len(text):
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise FileError(f"{place} is not JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise FileError(
                f"the value that starts on line {line} cannot be read: {error}"
            ) from None
        values.append((f"line {line}", value))
        line += text.count("\n", start, position)
    if not values:
        raise FileError("it is empty")
    if len(values) == 1 and isinstance(values[0][1], list):
        return _items(values[0][1])
    return _columns(values)


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r:.80} comes twice")
    return found


def read_document(text: str) -> Columns:
    """A .json file: a list of rows, an object that holds one, or an object of columns."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return read_lines(text)
    if isinstance(value, dict):
        lists = {key: item for key, item in value.items() if isinstance(item, list)}
        nested = [key for key, item in lists.items() if item and isinstance(item[0], dict)]
        if len(nested) > 1:
            raise FileError(
                f"it holds several tables ({', '.join(nested):.200}); keep one in a file"
            )
        if nested:
            value = lists[nested[0]]
        elif lists and len(lists) == len(value):
            if len({len(column) for column in lists.values()}) > 1:
                raise FileError("its columns have different lengths")
            return dict(zip(clean_names(lists, "it"), lists.values(), strict=True))
        elif value and all(isinstance(item, dict) for item in value.values()):
            raise FileError("its objects could be rows or columns; save it as a list of rows")
    return _items(value if isinstance(value, list) else [value])


def _items(rows: Sequence[Any]) -> Columns:
    return _columns([(f"item {number}", row) for number, row in enumerate(rows, 1)])


def _columns(rows: Sequence[tuple[str, Any]]) -> Columns:
    """A string is a row with a prompt alone. A key that a row lacks is None there."""
    cleaned = []
    for place, row in rows:
        cells = {"prompt": row} if isinstance(row, str) else row
        if not isinstance(cells, dict):
            raise FileError(f"{place} is {json.dumps(row):.40}, but a row is an object or a string")
        cleaned.append(dict(zip(clean_names(cells, place), cells.values(), strict=True)))
    names = dict.fromkeys(name for row in cleaned for name in row)
    return {name: [row.get(name) for row in cleaned] for name in names}
