"""Reading a model's files from a folder or from huggingface.co, with errors that say why not."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.errors import InputError, ModelError, WorkbenchError, describe
from workbench.files import FilePath

Source = FilePath
"""A hub id, or a folder."""
Options = dict[str, Any]


@contextmanager
def reading(source: Source) -> Iterator[tuple[str, Options]]:
    """Give the name and the options for `from_pretrained`, and turn failures into ModelErrors."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"expected a hub id or a folder, not a {type(source).__name__}; "
            "wb.from_transformers(model, tokenizer) takes a model that is already loaded"
        )
    folder = Path(source).expanduser()
    name = str(folder) if folder.is_dir() else os.fspath(source)
    obstacle = None
    try:
        obstacle = None if folder.is_dir() else _why_offline(name)
        yield name, {"local_files_only": obstacle is not None, "trust_remote_code": False}
    except WorkbenchError:
        raise
    except Exception as error:
        if obstacle and isinstance(error, OSError):
            raise ModelError(
                f"cannot load {name!r}: it is no folder, it is not wholly in the cache, and "
                f"{obstacle}. Load it once while online, or copy the model's folder from "
                "another machine and give its path"
            ) from error
        where = "as a folder" if folder.is_dir() else "from huggingface.co, and it is no folder"
        raise ModelError(f"cannot load {name!r} {where}. {describe(error)}") from error


def _why_offline(name: str) -> str | None:
    """Ask the hub once. transformers would retry for 23 seconds a request, cached model or not."""
    from huggingface_hub import constants, get_session, hf_hub_url, is_offline_mode

    url = hf_hub_url(name, "config.json")  # raises if the name cannot be a hub id
    if is_offline_mode():
        return "HF_HUB_OFFLINE is set"
    try:
        get_session().head(url, timeout=constants.HF_HUB_ETAG_TIMEOUT, follow_redirects=False)
    except Exception as error:  # which HTTP library raises depends on the version
        return f"the hub cannot be reached ({describe(error)})"
    return None


def read_tokenizer(name: str, options: Options) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    # Given a configuration alone, transformers makes an empty tokenizer and does not complain.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
        raise ModelError(f"{name!r} has no tokenizer files")
    return tokenizer


def read_configs(name: str, options: Options) -> list[Any]:
    """The model's configuration and its generation configuration, as far as they exist."""
    from transformers import AutoConfig, GenerationConfig
    from transformers.utils.hub import cached_file

    local: Options = {"local_files_only": options["local_files_only"]}

    def exists(file: str) -> bool:
        return bool(cached_file(name, file, _raise_exceptions_for_missing_entries=False, **local))

    configs: list[Any] = []
    if exists("config.json"):
        configs.append(AutoConfig.from_pretrained(name, **options).get_text_config())
    if exists("generation_config.json"):
        configs.append(GenerationConfig.from_pretrained(name, **local))
    return configs


def anchored(source: Source) -> Source:
    """The source as a process with another working directory would have to name it."""
    is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    return Path(source).resolve() if is_folder else source
