"""What controllers and scripts have in common: they are copied, and they can fail."""

import copy
import gc
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, Self, TypeVar

import torch

from workbench.errors import ControllerError, WorkbenchError, describe

_NOT_COPIED = (type, FunctionType, ModuleType)

Call = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and keyword arguments of a constructor."""

_calls: dict[int, Call] = {}
"""Each program's call, by its id. An attribute would be copied, pickled and fingerprinted."""


class Program:
    """The base of `Controller` and `Script`."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        """Note the arguments, with which the debugger makes the program again after an edit."""
        new = super().__new__
        if new is not object.__new__:
            program = new(cls, *args, **kwargs)
        elif (args or kwargs) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")  # `object` no longer checks
        else:
            program = new(cls)
        note_call(program, (args, kwargs))
        return program

    def copy(self) -> Self:
        """The object that a new branch gets. Each run starts from a copy too.

        It is a deep copy that shares models, tokenizers, vocabularies and token sets. Override
        it to share more, or to keep something that cannot be copied.
        """
        return copy.deepcopy(self, _models_in(self))


def note_call(program: Program, call: Call) -> None:
    """Keep the arguments that made a program, for as long as it lives."""
    if any(call):
        _calls[id(program)] = call
        weakref.finalize(program, _calls.pop, id(program), None)


def call_of(program: object) -> Call:
    """The arguments that made a program. A copy has none, unless they were noted for it."""
    return _calls.get(id(program), ((), {}))


def _models_in(program: Program) -> dict[int, object]:
    """The torch modules and tokenizers to share, by id: attributes, and those inside callables.

    A callable, such as a scorer, may be a bound method, a partial, or an object of the user's.
    """
    heavy: tuple[type, ...] = (torch.nn.Module,)
    if transformers := sys.modules.get("transformers"):
        heavy += (transformers.PreTrainedTokenizerBase,)
    found = {id(value): value for value in vars(program).values() if isinstance(value, heavy)}
    seen, waiting = {id(program)}, [value for value in vars(program).values() if callable(value)]
    while waiting:
        if isinstance(value := waiting.pop(), heavy):
            found[id(value)] = value
        elif not (
            isinstance(value, _NOT_COPIED)
            or hasattr(type(value), "__deepcopy__")
            or id(value) in seen
        ):
            seen.add(id(value))
            waiting += gc.get_referents(value)
    return found


P = TypeVar("P", bound=Program)


def copy_of(program: P) -> P:
    name = type(program).__name__
    try:
        twin = program.copy()
    except ControllerError:
        raise
    except Exception as error:
        raise ControllerError(
            f"{name} cannot be copied ({describe(error)}); override its copy() to say how"
        ) from error
    if not isinstance(twin, type(program)):
        raise ControllerError(f"{name}.copy() must return a {name}, not {twin!r:.80}")
    return twin


@contextmanager
def blaming(program: Program, method: str) -> Iterator[None]:
    """Turn an exception of the user's into a ControllerError that says whose it is."""
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:
        raise ControllerError(
            f"{type(program).__name__}.{method} raised {describe(error)}"
        ) from error
