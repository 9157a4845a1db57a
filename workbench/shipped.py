"""The folders that come with the workbench, but lie beside the package in a checkout."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent


def folder(name: Literal["datasets", "docs", "notebooks", "wit"]) -> Path:
    """Where one is. A wheel has it inside the package, as such names are not ours to install."""
    installed = _PACKAGE / f"_{name}"
    return installed if installed.is_dir() else _PACKAGE.parent / name
