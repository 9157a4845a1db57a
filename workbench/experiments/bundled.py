"""The datasets, grammars and schemas that come with the workbench, by name."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from workbench import shipped
from workbench.constraints.grammar.grammar import Grammar
from workbench.constraints.schema.schema import JsonSchema
from workbench.errors import InputError
from workbench.experiments.reading.dataset import read_dataset

if TYPE_CHECKING:
    import pandas as pd

_ROOT = shipped.folder("datasets")


def load_dataset(name: str) -> "pd.DataFrame":
    """A bundled dataset, such as "arithmetic", as a new table with a `prompt` column."""
    return read_dataset(_dataset(name))


def dataset_card(name: str) -> str:
    """A bundled dataset's description, in Markdown: its columns, origin, scoring and limits."""
    return _dataset(name).with_suffix(".md").read_text("utf-8")


def load_grammar(name: str) -> Grammar:
    """A bundled grammar, such as "sql". A bare name is the Lark file; "json.gbnf" is the other."""
    hint = "For a file of your own, give its text to wb.Grammar"
    file = _find("grammar", name, _ROOT / "grammars", (".lark", ".gbnf"), hint)
    return Grammar(file.read_text("utf-8"), "gbnf" if file.suffix == ".gbnf" else "lark")


def load_schema(name: str) -> JsonSchema:
    """A bundled JSON Schema, such as "extraction"."""
    hint = "For a file of your own, give json.loads of its text to wb.JsonSchema"
    file = _find("schema", name, _ROOT / "schemas", (".json",), hint)
    return JsonSchema(json.loads(file.read_text("utf-8")))


def _dataset(name: str) -> Path:
    hint = "wb.read_dataset reads a file of your own; nothing is downloaded from a hub"
    return _find("dataset", name, _ROOT, (".jsonl",), hint)


def _find(kind: str, name: object, folder: Path, suffixes: tuple[str, ...], hint: str) -> Path:
    """The file with this name, which leaves out the first of the suffixes."""
    files = {
        file.name.removesuffix(suffixes[0]): file
        for file in sorted(folder.iterdir())
        if file.suffix in suffixes
    }
    # With one suffix, a name like "quotes.jsonl" more likely means a file of the caller's own.
    full_names = {file.name: file for file in files.values() if len(suffixes) > 1}
    if isinstance(name, str) and (found := (files | full_names).get(name)):
        return found
    message = f"there is no bundled {kind} {name!r:.80}; the names are {', '.join(files)}"
    is_path = isinstance(name, os.PathLike) or (isinstance(name, str) and set(name) & set("/\\."))
    raise InputError(f"{message}. {hint}" if is_path else message)
