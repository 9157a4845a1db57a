"""The paths that users give, and writing a file so that it is either whole or as it was."""

import contextlib
import os
import secrets
from pathlib import Path

from workbench.errors import FileError, InputError

FilePath = str | os.PathLike[str]


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise InputError(f"expected the path of a file, not {path!r:.80}")
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"{os.fspath(path)} is in the home folder of no known user") from None


def write_atomically(path: FilePath, data: bytes) -> None:
    target = as_path(path).resolve()  # so that a link is followed, not replaced
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise FileError(f"cannot write {os.fspath(path)}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
