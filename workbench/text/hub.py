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
def reading(
    source: Source, revision: str | None = None, token: str | bool | None = None
) -> Iterator[tuple[str, Options]]:
    """Give the name and the options for `from_pretrained`, and turn failures into ModelErrors."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"expected a hub id or a folder, not a {type(source).__name__}; "
            "wb.from_transformers(model, tokenizer) takes a model that is already loaded"
        )
    folder = Path(source).expanduser()
    name = str(folder) if folder.is_dir() else os.fspath(source)
    if revision is not None and (folder.is_dir() or not isinstance(revision, str)):
        why = f"{name!r} is a folder" if folder.is_dir() else f"{revision!r:.80} is no string"
        raise InputError(f"revision is a branch, tag or commit on the hub, and {why}")
    if not isinstance(token, str | bool | None):
        raise InputError(f"token must be a string, True or False, not a {type(token).__name__}")
    obstacle, access = None, {"revision": revision, "token": token, "trust_remote_code": False}
    try:
        obstacle = None if folder.is_dir() else _why_offline(name)
        yield name, access | {"local_files_only": obstacle is not None}
    except WorkbenchError:
        raise
    except Exception as error:
        what = f"{name!r} at the revision {revision!r}" if revision else repr(name)
        if obstacle and isinstance(error, OSError):
            raise ModelError(
                f"cannot load {what}: it is no folder, a file is not in the cache, and "
                f"{obstacle}. Load it once while online, or copy the model's folder from "
                "another machine and give its path"
            ) from error
        where = "as a folder" if folder.is_dir() else "from huggingface.co, and it is no folder"
        raise ModelError(f"cannot load {what} {where}. {describe(error)}") from error


def _why_offline(name: str) -> str | None:
    """Why the hub cannot be used, or None if it can.

    It is asked once. transformers would retry for 23 seconds a request, cached model or not.
    """
    from huggingface_hub import constants, get_session, hf_hub_url, is_offline_mode

    url = hf_hub_url(name, "config.json")  # raises if the name cannot be a hub id
    if is_offline_mode():
        return "HF_HUB_OFFLINE is set"
    try:
        get_session().head(url, timeout=constants.HF_HUB_ETAG_TIMEOUT, follow_redirects=False)
    except Exception as error:  # which HTTP library raises depends on the version
        return f"the hub cannot be reached ({describe(error)})"
    return None


def find(name: str, file: str, options: Options, *, required: bool = False) -> Path | None:
    """A file of the folder or repository, downloaded if need be; or None if there is none."""
    from transformers.utils.hub import cached_file

    access = {key: options[key] for key in ("revision", "token", "local_files_only")}
    found = cached_file(name, file, _raise_exceptions_for_missing_entries=required, **access)
    return Path(found) if found else None


def commit_of(name: str, file: str, options: Options) -> str | None:
    """The commit that the revision stands for, by where the cache keeps this file of it."""
    found = None if Path(name).is_dir() else find(name, file, options, required=True)
    return found.parents[len(Path(file).parts) - 1].name if found else None


def read_tokenizer(name: str, options: Options) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
    except OSError:
        raise
    except Exception as error:
        raise ModelError(f"the tokenizer of {name!r} cannot be read. {describe(error)}") from error
    # Given a configuration alone, transformers makes an empty tokenizer and does not complain.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
        raise ModelError(f"{name!r} has no tokenizer files")
    return tokenizer


def read_configs(name: str, options: Options) -> list[Any]:
    """The model's configuration and its generation configuration, as far as they exist."""
    from transformers import AutoConfig, GenerationConfig

    configs: list[Any] = []
    if find(name, "config.json", options):
        configs.append(AutoConfig.from_pretrained(name, **options).get_text_config())
    if find(name, "generation_config.json", options):
        local = options["local_files_only"]
        configs.append(GenerationConfig.from_pretrained(name, local_files_only=local))
    return configs


def anchored(source: Source) -> Source:
    """The source as a process with another working directory would have to name it."""
    folder = Path(source).expanduser()
    return folder.resolve() if folder.is_dir() else source
