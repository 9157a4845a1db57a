"""What a Python component exports.

The user's source is run by `create`, under the host's limits, and never while building.
"""

import json
import linecache
import sys
import traceback
from types import ModuleType
from typing import Any

import baked
from componentize_py_types import Err

from . import Controller as UsersController
from .actions import Action
from .view import SequenceView

_MODULE = "sandboxed"


class _Reporting:
    """Turns an exception into the protocol's error, with the user's part of the traceback."""

    def __init__(self, doer: str) -> None:
        self._doer = doer

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        if error is not None:
            frames = traceback.extract_tb(error.__traceback__)
            own = traceback.format_list([f for f in frames if not f.filename.startswith("/")][-8:])
            what = traceback.format_exception_only(error)
            raise Err(f"{self._doer} raised {''.join([*what, *own]).rstrip()}") from None


def _module(file: str, source: str) -> ModuleType:
    if _MODULE not in sys.modules:
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        module = sys.modules[_MODULE] = ModuleType(_MODULE)
        module.__file__ = file
        exec(compile(source, file, "exec"), vars(module))
    return sys.modules[_MODULE]


def _find_class(module: ModuleType, name: str | None) -> Any:
    classes = {
        own: value
        for own, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, UsersController)
        if value is not UsersController
    }
    if name in classes:
        return classes[name]
    concrete = {one for one in classes.values() if not one.__abstractmethods__}
    if name is None and len(concrete) == 1:
        return concrete.pop()
    if not concrete:
        raise Err("it defines no subclass of wb.Controller that has a step method")
    raise Err(f"pass class_name=, or --class, to choose among {', '.join(classes)}")


class Controller:
    def __init__(self, inner: UsersController, tokens: list[int]) -> None:
        self._inner, self._tokens = inner, tokens
        self._name = type(inner).__name__

    @classmethod
    def create(cls, arguments: str) -> "Controller":
        given = json.loads(arguments)
        # A guest with no program baked in is given one: see `building.interpreter`.
        program = baked.PROGRAM or given.pop("")
        with _Reporting("loading it"):
            module = _module(program["file"], program["source"])
        found = _find_class(module, program["class"])
        with _Reporting(f"{found.__name__}()"):
            return cls(found(**given), [])

    def step(self, kept: int, added: list[int], prompt: int, branch: list[int]) -> Any:
        self._tokens[kept:] = added
        view = SequenceView(self._tokens, prompt, tuple(branch))
        with _Reporting(f"{self._name}.step"):
            action: object = self._inner.step(view)
            view.variables.store_changes()
            if isinstance(action, Action):
                return action.lower()
        raise Err(
            f"{self._name}.step must return a Sample, Splice, Fork, Wait or Stop, "
            f"not {action!r:.80}"
        )

    def fork(self) -> "Controller":
        with _Reporting(f"{self._name}.copy"):
            return Controller(self._inner.copy(), list(self._tokens))


class Steering:
    """The exported interface, which has no functions of its own."""
