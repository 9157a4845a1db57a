"""Reading a model's files from a folder or from huggingface.co, with errors that say why not."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.errors import InputError, ModelError, WorkbenchError, describe

Source = str | os.PathLike[str]


@contextmanager
def reading(source: Source) -> Iterator[str]:
    """Give the source as a string, and turn any failure to read it into a ModelError."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"expected a hub id or a folder, not a {type(source).__name__}; "
            "wb.from_transformers(model, tokenizer) takes a model that is already loaded"
        )
    folder = Path(source).expanduser()
    name = str(folder) if folder.is_dir() else os.fspath(source)
    try:
        yield name
    except WorkbenchError:
        raise
    except Exception as error:
        where = "as a folder" if folder.is_dir() else "from huggingface.co, and it is no folder"
        raise ModelError(f"cannot load {name!r} {where}. {describe(error)}") from error


def read_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Given a configuration alone, transformers makes an empty tokenizer and does not complain.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
        raise ModelError(f"{name!r} has no tokenizer files")
    return tokenizer


def read_configs(name: str) -> list[Any]:
    """The model's configuration and its generation configuration, as far as they exist."""
    from transformers import AutoConfig, GenerationConfig
    from transformers.utils.hub import cached_file

    def exists(file: str) -> bool:
        return cached_file(name, file, _raise_exceptions_for_missing_entries=False) is not None

    configs: list[Any] = []
    if exists("config.json"):
        configs.append(AutoConfig.from_pretrained(name, trust_remote_code=False).get_text_config())
    if exists("generation_config.json"):
        configs.append(GenerationConfig.from_pretrained(name))
    return configs


def anchored(source: Source) -> Source:
    """The source as a process with another working directory would have to name it."""
    is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    return Path(source).resolve() if is_folder else source
