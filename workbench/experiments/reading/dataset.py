"""`read_dataset`: checks its options, and picks the reader for a file's format."""

import io
from typing import TYPE_CHECKING

from workbench.checks import check_integer
from workbench.errors import FileError, InputError, describe
from workbench.experiments.reading.delimited import read_delimited
from workbench.experiments.reading.encoding import decode
from workbench.experiments.reading.records import read_document, read_lines
from workbench.experiments.reading.rows import Columns, clean_names
from workbench.experiments.reading.workbook import read_workbook
from workbench.files import FilePath, as_path
from workbench.interrupts import guarded

if TYPE_CHECKING:
    import pandas as pd

_OPTIONS = {
    "csv": {"encoding", "delimiter", "header_line"},
    "tsv": {"encoding", "delimiter", "header_line"},
    "json": {"encoding"},
    "jsonl": {"encoding"},
    "txt": {"encoding"},
    "xlsx": {"sheet", "header_line"},
    "parquet": set[str](),
}
"""By format, the options that apply to it."""


@guarded
def read_dataset(
    path: FilePath,
    *,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
    sheet: str | None = None,
) -> "pd.DataFrame":
    """A table from CSV, TSV, JSON, JSON Lines, Parquet, xlsx, or text with a prompt on each line.

    Column names come back trimmed and in lower case. The cells of CSV, TSV, text and xlsx are
    strings, as typed. The options settle what the file leaves open, and an error names the one
    that is needed.
    """
    source = as_path(path)
    kind = str(format or source.suffix).lower().lstrip(".").replace("ndjson", "jsonl")
    if kind not in _OPTIONS:
        raise InputError(f"{kind or source.name!r:.40} is not a format; pass format= {[*_OPTIONS]}")
    given = {
        "encoding": encoding,
        "delimiter": delimiter,
        "header_line": header_line,
        "sheet": sheet,
    }
    for name, value in given.items():
        if value is not None and name not in _OPTIONS[kind]:
            raise InputError(f"{name}= does not apply to a {kind} file")
        if value is not None and name != "header_line" and not isinstance(value, str):
            raise InputError(f"{name} must be a string, not {value!r:.40}")
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"a delimiter is one character, and no quote, not {delimiter!r:.40}")
    if header_line is not None:
        header_line = check_integer("header_line", header_line, minimum=1)
    try:
        data = source.read_bytes()
        if kind == "parquet":
            return _read_parquet(data)
        if kind == "xlsx":
            return _frame(read_workbook(data, sheet, header_line))
        text = decode(data, encoding, source.name)
        return _frame(_read_text(text, kind, delimiter, header_line))
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    except FileError as error:
        raise FileError(f"cannot read {path}: {error}") from None


def _read_text(text: str, kind: str, delimiter: str | None, header_line: int | None) -> Columns:
    if kind in ("csv", "tsv"):
        return read_delimited(text, delimiter, "," if kind == "csv" else "\t", header_line)
    if kind == "txt":
        return {"prompt": [line for line in text.split("\n") if line.strip()]}
    return read_document(text) if kind == "json" else read_lines(text)


def _frame(columns: Columns) -> "pd.DataFrame":
    """A column of mixed types stays as it is, or 1 beside a missing value would become 1.0."""
    import pandas as pd

    def series(cells: list[object]) -> "pd.Series":
        kept = pd.Series(cells, dtype=object)
        return kept.infer_objects() if len(set(map(type, cells))) == 1 else kept

    if not any(columns.values()):
        raise FileError("it has no rows")
    return pd.DataFrame({name: series(cells) for name, cells in columns.items()})


def _read_parquet(data: bytes) -> "pd.DataFrame":
    import pyarrow.parquet as parquet

    try:
        table = parquet.read_table(io.BytesIO(data))
    except Exception as error:
        raise FileError(f"it is no Parquet file ({describe(error):.100})") from None
    own = [name for name in table.column_names if not name.startswith("__index_level_")]
    cells = (table.column(name).to_pylist() for name in own)
    return _frame(dict(zip(clean_names(own, "it"), cells, strict=True)))
