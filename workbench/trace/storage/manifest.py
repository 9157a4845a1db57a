"""Every file that the workbench stores says what it is, and in which version."""

from collections.abc import Mapping
from typing import Any

from workbench.errors import FileError


def check_version(manifest: Mapping[str, Any], format: str, newest: int, name: str) -> None:
    if manifest["format"] != format:
        raise FileError(f"{name} is not a {format.split()[-1]}, but a {manifest['format']!r:.60}")
    if manifest["version"] > newest:
        raise FileError(
            f"{name} has version {manifest['version']} of the format, and this workbench reads "
            f"up to version {newest}: upgrade controller-workbench to open it"
        )
