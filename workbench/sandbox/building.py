"""From Python source to a component, with componentize-py."""

import ast
import shutil
import sys
import tokenize
from importlib.metadata import version
from pathlib import Path
from typing import TypedDict

from workbench import shipped
from workbench.errors import FileError
from workbench.sandbox import cache
from workbench.sandbox.process import require

MODULES = (
    *("__future__", "abc", "array", "base64", "bisect", "collections", "contextlib", "copy"),
    *("dataclasses", "datetime", "decimal", "difflib", "enum", "fractions", "functools", "heapq"),
    *("itertools", "json", "math", "operator", "os", "pathlib", "pprint", "random", "re"),
    *("socket", "statistics", "string", "struct", "sys", "textwrap", "time", "typing"),
    *("unicodedata", "warnings", "encodings.idna", "encodings.latin_1", "encodings.ascii"),
    *("_strptime", "encodings.cp1252", "encodings.unicode_escape", "encodings.utf_16"),
)
"""A guest has no files, so it has only the modules that were imported when it was built."""

_HERE, _WIT = Path(__file__).parent, shipped.folder("wit") / "controller.wit"
_BAKED = """
import contextlib, importlib
PROGRAM = {program!r}
for name in {modules!r}:
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
"""
_COMPONENTIZE = (
    "import sys; sys.path.append(sys.argv.pop(1)); import componentize_py as c; c.script()"
)

Program = TypedDict("Program", {"file": str, "source": str, "class": str | None})


def read_program(path: Path, class_name: str | None) -> Program:
    """Read and check a controller's source. It is parsed, and never run."""
    try:
        with tokenize.open(path) as file:
            source = file.read()
        tree = ast.parse(source, path.name)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise FileError(f"{path} is not valid Python: {error}") from error
    classes = [
        node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.bases
    ]
    if not classes or class_name not in (None, *classes):
        wanted = f"class {class_name}" if classes else "subclass of wb.Controller"
        raise FileError(f"{path} defines no {wanted}")
    return {"file": path.name, "source": source, "class": class_name}


def imports_of(program: Program) -> list[str]:
    """The standard modules that it imports anywhere. Another at its top level is an error."""
    found, tree = set(), ast.parse(program["source"])
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        names = [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            names = ["." * node.level + (node.module or "")]
        for name in names:
            if name.partition(".")[0] in sys.stdlib_module_names:
                found.add(name)
            elif name != "workbench" and node in tree.body:
                raise FileError(
                    f"{program['file']} imports {name} on line {node.lineno}, but the sandbox "
                    "has only the standard library and `import workbench`"
                )
    return sorted(found)


def interpreter(modules: list[str]) -> bytes:
    """A component that runs any program, given as the argument with the empty name.

    So thirty students' files take one build, and not thirty.
    """
    return _componentize(None, modules, "the Python sandbox, once")


def build(program: Program) -> bytes:
    """A component that stands alone."""
    return _componentize(program, imports_of(program), program["file"])


def _componentize(program: Program | None, modules: list[str], name: str) -> bytes:
    packages, sources = require("componentize_py"), sorted((_HERE / "guest").glob("*.py"))
    extra = {one for one in modules if one not in MODULES} - {"collections.abc", "os.path"}
    baked = _BAKED.format(program=program, modules=[*MODULES, *sorted(extra)])

    def make(target: Path) -> None:
        (app := target.with_name("app")).joinpath("workbench").mkdir(parents=True)
        (app / "steering.py").write_text("from workbench.steering import Controller, Steering")
        (app / "baked.py").write_text(baked, "utf-8")
        for source in sources:
            shutil.copy(source, app / "workbench")
        # Given an environment with no packages, it does not go looking for ours.
        (empty := target.with_name("empty")).joinpath("lib", "site-packages").mkdir(parents=True)
        command = [sys.executable, "-I", "-S", "-c", _COMPONENTIZE, str(packages)]
        command += ["-d", str(_WIT), "-w", "controller"]
        command += ["componentize", "steering", "-o", str(target)]
        environment = {"VIRTUAL_ENV": str(empty)}
        if problem := cache.run_slowly(command, f"building {name}", cwd=app, env=environment):
            raise FileError(f"componentize-py could not build {name}: {problem}")

    texts = [file.read_bytes() for file in (*sources, _WIT)]
    return cache.cached([*texts, baked, version("componentize-py")], ".wasm", make).read_bytes()
