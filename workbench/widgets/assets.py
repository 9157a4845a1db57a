"""The files in `static`, joined into the one module and one style sheet that a widget takes."""

import re
from pathlib import Path

_STATIC = Path(__file__).parent / "static"
_IMPORT = re.compile(r'^import [^;]* from "\./([\w.]+)";\n', re.MULTILINE)


def script(entry: str) -> str:
    """A JavaScript module with all that it imports, each file once and before its users.

    anywidget loads a module from a blob URL, where relative imports fail. Since the files end
    up in one scope, their top-level names must differ.
    """
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        if name not in sources:
            source = _read(name)
            for imported in _IMPORT.findall(source):
                add(imported)
            sources[name] = _IMPORT.sub("", source)

    add(entry)
    return "\n".join(sources.values())


def styles(*names: str) -> str:
    return "\n".join(map(_read, names))


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")
