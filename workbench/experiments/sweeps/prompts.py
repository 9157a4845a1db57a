"""Builds a sweep's prompts from a dataset and a template."""

import os
import re
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from workbench.engine.engine import Engine
from workbench.errors import InputError, describe
from workbench.text.chat import Message, text_of
from workbench.text.chat_options import ChatOptions
from workbench.text.image_files import label_of
from workbench.text.prompt import Chat, EncodedPrompt, Prompt, encode_prompt, encode_with_fields
from workbench.text.vocabulary import Vocabulary

Row = dict[str, Any]
Template = str | Sequence[Message] | Callable[[Row], Prompt]
Spans = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Item:
    """One prompt of a sweep."""

    prompt: Any
    text: str
    """The prompt as the table shows it."""
    row: Row
    fields: Spans = ()
    """The parts of a string that came from the dataset, and so stay plain text."""

    def encode(
        self, engine: Engine, options: ChatOptions = Chat.options, think: bool | int | None = None
    ) -> EncodedPrompt:
        prompt = self.prompt
        if isinstance(prompt, str):
            prompt = encode_with_fields(engine.vocab, prompt, self.fields)
        return encode_prompt(engine.vocab, prompt, engine.images, options, think)

    @property
    def is_messages(self) -> bool:
        return _is_messages(self.prompt)

    @property
    def is_tokens(self) -> bool:
        return not isinstance(self.prompt, str) and not self.is_messages

    def encode_for_another(self, engine: Engine) -> EncodedPrompt:
        """Encode for another model. Token ids go as text, since they may mean something else."""
        return (replace(self, prompt=self.text) if self.is_tokens else self).encode(engine)


def read_items(
    prompts: object, template: Template | None, vocab: Vocabulary, *, chat: bool
) -> list[Item]:
    items = []
    for index, entry in enumerate(_entries(prompts)):
        try:
            prompt, row, fields = _fill(entry, template)
            if chat and isinstance(prompt, str):
                prompt, fields = [{"role": "user", "content": prompt}], ()
            items.append(_item(prompt, row, fields, vocab))
        except InputError as error:
            raise InputError(f"prompt {index}: {error}") from error
    if not items:
        raise InputError("there are no prompts")
    return items


def _entries(prompts: Any) -> Iterable[Any]:
    if isinstance(prompts, pd.DataFrame):
        if prompts.columns.has_duplicates:
            raise InputError(f"the dataset has columns of one name: {list(prompts.columns)}")
        return prompts.rename(columns=str).to_dict("records")
    if isinstance(prompts, str | bytes | os.PathLike):
        raise InputError(
            "prompts must be a list or a table. For one prompt, write [prompt]; "
            "for a file, wb.read_dataset(path); for a bundled set, wb.load_dataset(name)"
        )
    if isinstance(prompts, Mapping):
        raise InputError(
            f"prompts must be a list or a table, and this is a dict of {list(prompts)!r:.80}: "
            "choose one split, or make a DataFrame of the columns"
        )
    if isinstance(prompts, set | frozenset) or not isinstance(prompts, Iterable):
        raise InputError(f"prompts must be a list or a table, not a {type(prompts).__name__}")
    return prompts


def _is_messages(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _storable(value: Any) -> Any:
    """Convert a dataset's value to plain data.

    A folder can store neither a Path nor the array of objects that pandas makes of a list.
    """
    if isinstance(value, Mapping):
        return {name: _storable(part) for name, part in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list):
        return [_storable(part) for part in value]
    if isinstance(value, np.ndarray) and value.ndim:
        return [_storable(part) for part in value.tolist()]
    return None if value is pd.NA or value is pd.NaT else value


def _fill(entry: Any, template: Template | None) -> tuple[Any, Row, Spans]:
    if isinstance(entry, pd.DataFrame):
        raise InputError("it is a table; a Hugging Face dataset needs .with_format(None)")
    entry = _storable(entry) if _is_messages(entry) else entry
    row: Row = _storable(entry) if isinstance(entry, Mapping) else {"prompt": entry}
    if template is None and not isinstance(entry, Mapping):
        return entry, row, ()
    if template is None:
        if "prompt" not in row:
            example = f'template="{{{next(iter(row), "question")}}}"'
            raise InputError(f"its columns are {list(row)}, and none is 'prompt'; pass {example}")
        prompt = _field(row, "prompt")
        return prompt, row, ((0, len(prompt)),) if isinstance(prompt, str) else ()
    if isinstance(template, str):
        text, fields = _format(template, row)
        return text, row, fields
    if callable(template):
        try:
            return template(dict(row)), row, ()
        except Exception as error:
            raise InputError(f"the template raised {describe(error)}") from error
    if not _is_messages(template) or not all(_has_text(message) for message in template):
        raise InputError("a template is a string, a list of messages, or a function of the row")
    return [{**m, "content": _format(m["content"], row)[0]} for m in template], row, ()


def _has_text(message: object) -> bool:
    return isinstance(message, Mapping) and isinstance(message.get("content"), str)


def _format(template: str, row: Row) -> tuple[str, Spans]:
    """`str.format`, where all that stands between the braces may be the name of a column."""
    formatter, text, fields = string.Formatter(), "", []
    try:
        for literal, name, spec, conversion in formatter.parse(template):
            text += literal
            if name is not None:
                value = format(formatter.convert_field(_field(row, name), conversion), spec or "")
                fields.append((len(text), len(text) + len(value)))
                text += value
    except (ValueError, TypeError) as error:
        named = isinstance(error, InputError) and bool(re.fullmatch(r"[\w -]+", name or ""))
        hint = "" if named else "; a brace of its own is written {{ or }}"
        raise InputError(f"the template cannot be filled: {error}{hint}") from error
    if not fields:
        raise InputError(f"the template names none of the columns {list(row)}")
    return text, tuple(fields)


def _field(row: Row, name: str) -> Any:
    if name not in row:
        raise InputError(f"there is no column {name!r} among {list(row)}")
    if pd.api.types.is_scalar(row[name]) and pd.isna(row[name]):
        raise InputError(f"the column {name!r} has no value")
    return row[name]


def _item(prompt: Any, row: Row, fields: Spans, vocab: Vocabulary) -> Item:
    if hasattr(prompt, "tolist"):
        prompt = prompt.tolist()
    if isinstance(prompt, str):
        return Item(prompt, prompt, row, fields)
    if not _is_messages(prompt):
        tokens = encode_prompt(vocab, prompt).tokens
        return Item(tokens, vocab.decode(tokens), row)
    # What is wrong with a message is said when it is encoded.
    turns = [
        (m.get("role"), text_of(m.get("content"), label_of))
        for m in prompt
        if isinstance(m, Mapping)
    ]
    if len(turns) == 1 and turns[0][0] == "user":
        return Item(prompt, turns[0][1], row)
    return Item(prompt, "\n".join(f"{role}: {content}" for role, content in turns), row)
