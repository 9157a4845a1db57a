"""Finding the user's code that reads the length of a pass, or a position in it.

The engine packs the tokens of many sequences into one row, and computes a token once for all that
share it. That is right only for code that treats each token alike, whatever else is in the pass.
Such code may act at one length alone, so the read itself is looked for, and not its effect.
"""

import math
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.fingerprint import is_users
from workbench.model.hooks import hooks_of, package_of

_LENGTH = 13
"""No other axis is likely to have this size."""
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_INDEXING = ("__getitem__", "__setitem__")


def find_shape_read(model: Any, tokens: torch.Tensor) -> str | None:
    """Run a pass of these tokens. Gives the first function that depends on its shape."""
    packages = {package_of(hook) for _, hook in hooks_of(model)} - {"torch"}
    row = tokens.flatten()[None, :_LENGTH]
    tracer = _Tracer(packages)
    with torch.inference_mode(), tracer, suppress(Exception):
        model(input_ids=row, use_cache=False)  # the parity probe reports a failure
    return tracer.reader


class _Tracer(TorchFunctionMode):
    """Gives the user's code a marked length, and sees it compare that, or index the tokens."""

    def __init__(self, packages: set[str]) -> None:
        super().__init__()
        self._packages = packages
        self.reader: str | None = None

    def note(self, frame: FrameType) -> None:
        if self._is_traced(frame):
            self.reader = self.reader or f"{frame.f_code.co_qualname} (line {frame.f_lineno})"

    def _is_traced(self, frame: FrameType) -> bool:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return package in self._packages or (
            is_users(package) and package != "transformers_modules"
        )

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, frame = function(*args, **kwargs or {}), sys._getframe(1)
        if not self._is_traced(frame):
            return result
        name = getattr(function, "__name__", "")
        if isinstance(result, torch.Size):
            return _Shape(_Length(n, self) if n == _LENGTH else n for n in result)
        if name == "size" and result == _LENGTH:
            return _Length(result, self)
        counts = name == "arange" and any(isinstance(one, _Length) for one in args)
        if counts or (name in _INDEXING and _picks_tokens(args[0].shape, args[1])):
            self.note(frame)
        return result


class _Shape(tuple[int, ...]):
    """Stands in for a `torch.Size`, which would lose the mark."""

    def numel(self) -> int:
        return math.prod(self)


class _Length(int):
    """The number of tokens in the pass. Reshaping with it is harmless, and comparing it is not."""

    tracer: _Tracer

    def __new__(cls, value: int, tracer: _Tracer) -> "_Length":
        length = super().__new__(cls, value)
        length.tracer = tracer
        return length

    def __add__(self, other: int) -> Any:
        total = int(self) + other
        return _Length(total, self.tracer) if type(total) is int else total

    def __sub__(self, other: int) -> Any:
        return self + -other


def _comparison(name: str) -> Callable[[_Length, Any], Any]:
    def compare(length: _Length, other: Any) -> Any:
        same = isinstance(other, _Length)
        if not same:
            length.tracer.note(sys._getframe(1))
        return getattr(operator, name)(int(length), int(other) if same else other)

    return compare


for _name in _COMPARISONS:
    setattr(_Length, f"__{_name}__", _comparison(_name))


def _picks_tokens(shape: torch.Size, index: Any) -> bool:
    """Whether an index takes some positions of the token axis. A mask goes by their values."""
    parts = [part for part in (index if type(index) is tuple else (index,)) if part is not None]
    axis = 0
    for place, part in enumerate(parts):
        if part is Ellipsis:
            axis = len(shape) - (len(parts) - place - 1)
        elif isinstance(part, torch.Tensor):
            return False
        elif axis < len(shape) and shape[axis] == _LENGTH and not _takes_all(part):
            return True
        else:
            axis += 1
    return False


def _takes_all(part: Any) -> bool:
    if not isinstance(part, slice) or part.start or part.step:
        return False
    return part.stop is None or (isinstance(part.stop, _Length) and int(part.stop) == _LENGTH)
