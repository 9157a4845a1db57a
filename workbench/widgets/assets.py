"""Bundles the files in `static` into the one module and one style sheet that a widget takes."""

import posixpath
import re
from pathlib import Path

_STATIC = Path(__file__).parent / "static"
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([\w./]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function\*?|class|const) (\w+))", re.MULTILINE)


def script(entry: str) -> str:
    """Bundle a JavaScript module with its imports, each file once and in a scope of its own.

    anywidget loads a module from a blob URL, where relative imports fail. The files may use named
    imports and exported declarations, and the entry alone a default export.
    """
    scopes: dict[str, str] = {}

    def linked(name: str) -> str:
        def link(statement: re.Match[str]) -> str:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), statement[2]))
            if target not in scopes:
                source = linked(target)
                exports = ", ".join(_EXPORT.findall(source))
                body = f"{_EXPORT.sub('', source)}return {{ {exports} }};"
                scopes[target] = f'modules["{target}"] = (() => {{\n{body}\n}})();'
            return f'const {statement[1]} = modules["{target}"];'

        return _IMPORT.sub(link, read(name))

    main = linked(entry)
    return "\n".join(["const modules = {};", *scopes.values(), main])


def styles(view: str, *names: str) -> str:
    """A view's CSS: the shared style sheet, then `names`. `view` is the name `mountFrame` gets.

    All widgets' sheets apply to the whole page, so each is nested in its own view.
    """
    nested = "\n".join(map(read, ("base.css", *names)))
    return f'{read("host.css")}\n:where([data-wb-view="{view}"]) {{\n{nested}}}'


def inspector_styles() -> str:
    return styles(
        "wb-run", "inspector.css", "tree.css", "step.css", "lens.css", "charts.css", "kv.css"
    )


def read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")
