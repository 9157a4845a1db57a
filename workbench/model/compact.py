"""A parameter that is stored in fewer bits than it is computed in."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from workbench.model import products
from workbench.model.products import Matrix

_VALUELESS = {
    *("shape", "dtype", "device", "ndim", "layout", "itemsize", "_version", "grad", "grad_fn"),
    *("size", "dim", "numel", "nelement", "element_size", "__len__", "__hash__", "data_ptr"),
    *("requires_grad", "requires_grad_"),
}
_IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}
_by_torch = ContextVar("by_torch", default=False)


@contextmanager
def by_torch() -> Iterator[None]:
    """Multiply without our kernel, for a pass that it is to be compared with."""
    token = _by_torch.set(True)
    try:
        yield
    finally:
        _by_torch.reset(token)


class CompactWeight(torch.Tensor):
    """To transformers' code, a parameter of the model's type. In memory, 16-bit or 8-bit numbers.

    A linear layer or an embedding reads the numbers where they lie. Any other operation gets a
    widened copy, which is dropped afterwards unless the operation writes to it.
    """

    matrix: Matrix
    _is_param = True

    def __new__(cls, matrix: Matrix, dtype: torch.dtype) -> Self:
        shape, device = matrix.numbers.shape, matrix.numbers.device
        self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self.matrix = matrix
        return self

    def __deepcopy__(self, memo: object) -> "CompactWeight":
        return CompactWeight(self.matrix.map(torch.clone), self.dtype)

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"<{self.dtype} weight {list(self.shape)}, stored as {self.matrix.numbers.dtype}>"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        if name in ("__get__", "__set__"):
            name = func.__self__.__name__
        if name in _VALUELESS or name.startswith("is_"):
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func is functional.linear and not kwargs and isinstance(args[1], cls):
            return args[1]._linear(args[0], *args[2:])
        if func is functional.embedding and kwargs.get("max_norm") is None:
            return args[1].matrix.rows(args[0]).values(args[1].dtype)
        if args and isinstance(own := args[0], cls):
            if func.__name__ == "__set__" and name == "data":
                own.matrix = matrix_of(args[1])
                return None
            if name in ("data", "detach"):
                return own
            if name == "T" and own.ndim == 2:
                return cls(own.matrix.map(torch.t), own.dtype)
            if name == "__getitem__" and own.ndim == 3 and _is_one_index(args[1]):  # an expert
                return cls(own.matrix.rows(int(args[1])), own.dtype)
            if name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")):
                own.matrix = Matrix(own.matrix.values(own.dtype))
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, lambda w: w.matrix.values(w.dtype), (args, kwargs or {}))
        return func(*args, **kwargs)

    def _linear(self, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        in_rows = self.matrix.numbers.is_contiguous() and not _by_torch.get()
        return (products.quickest if in_rows else products.in_torch)([self.matrix], bias)(x)


def _is_one_index(index: object) -> bool:
    return isinstance(index, int) or (isinstance(index, torch.Tensor) and index.ndim == 0)


def matrix_of(weight: torch.Tensor) -> Matrix:
    return weight.matrix if isinstance(weight, CompactWeight) else Matrix(weight.detach())


def is_ordinary(weight: torch.Tensor) -> bool:
    """Whether a parameter's numbers are its values, and not codes of a library's quantization."""
    known = type(weight) in (torch.nn.Parameter, CompactWeight)
    return known and weight.is_floating_point() and weight.itemsize > 1
