"""The exact product of float32 inputs with weights that are stored in 16 or 8 bits."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from workbench.errors import describe, warn
from workbench.interrupts import guarded

Product = Callable[[torch.Tensor], torch.Tensor]

_BLOCK_ON_A_CPU, _BLOCK_ON_A_GPU = 1 << 21, 1 << 25
"""How many weights torch widens at once: what stays in the cache, or keeps the device busy."""
_FEW_ROWS = 4


class Matrix(NamedTuple):
    """Weights as they are stored. Their values are `numbers * scales`."""

    numbers: torch.Tensor
    scales: torch.Tensor | None = None
    """float32, with the axes of `numbers`, one of which has the length 1."""

    def map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "Matrix":
        scales = None if self.scales is None else function(self.scales)
        return Matrix(function(self.numbers), scales)

    def rows(self, index: Any) -> "Matrix":
        return self.map(lambda part: part[index] if len(part) == len(self.numbers) else part)

    def values(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        if self.scales is None:
            return self.numbers.to(dtype)
        return self.numbers.float().mul_(self.scales).to(dtype)

    def blocks(self) -> Iterator[slice]:
        """Its rows, a few at a time, so that they are never all widened."""
        size = _BLOCK_ON_A_CPU if self.numbers.is_cpu else _BLOCK_ON_A_GPU
        step = max(1, size * len(self.numbers) // max(1, self.numbers.numel()))
        return (slice(start, start + step) for start in range(0, len(self.numbers), step))


def in_torch(matrices: Sequence[Matrix], bias: torch.Tensor | None) -> Product:
    """`x @ matrix.T` for each, side by side, plus the bias. The twin of `quickest`."""

    widths = [len(one.numbers) for one in matrices]

    def product(x: torch.Tensor) -> torch.Tensor:
        if all(one.numbers.dtype == x.dtype for one in matrices):
            parts = [functional.linear(x, one.numbers) for one in matrices]
            result = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        else:  # made first, since small results between the widened blocks would fragment the heap
            result = x.new_empty(*x.shape[:-1], sum(widths))
            for one, out in zip(matrices, result.split(widths, -1), strict=True):
                for rows in one.blocks():
                    out[..., rows] = functional.linear(x, one.rows(rows).values(x.dtype))
        return result if bias is None else result.add_(bias)

    return product


def quickest(matrices: Sequence[Matrix], bias: torch.Tensor | None) -> Product:
    """The same product, by the compiled kernel where that applies."""
    general, first = in_torch(matrices, bias), matrices[0].numbers
    if not first.is_cpu or first.itemsize > 2 or (kernels := load_kernels()) is None:
        return general
    if any(one.numbers.dtype not in kernels.KINDS for one in matrices) or (
        first.shape[1] % kernels.LANES
    ):
        return general
    native = first.dtype == torch.bfloat16 and kernels.HAS_BFLOAT16_ARITHMETIC
    return _Compiled(kernels, matrices, bias, general if native else None)


class _Compiled:
    def __init__(
        self,
        kernels: Any,
        matrices: Sequence[Matrix],
        bias: torch.Tensor | None,
        in_bfloat16: Product | None = None,
    ) -> None:
        """`in_bfloat16` is for many rows of that type, if the CPU has instructions for it."""
        self._multiply, self._in_bfloat16 = kernels.multiply, in_bfloat16
        self._numbers = [one.numbers.contiguous() for one in matrices]
        (self._width,) = {numbers.shape[1] for numbers in self._numbers}
        self._outputs, table = 0, []
        for own in self._numbers:
            kind = kernels.KINDS.index(own.dtype)
            table.append((own.data_ptr(), self._outputs, len(own), kind, own.itemsize))
            self._outputs += len(own)
        self._table = np.array(table, np.int64)
        self._terms = np.zeros((2, self._outputs), np.float32)
        for one, (_, first, rows, _, _) in zip(matrices, table, strict=True):
            self._terms[0, first : first + rows] = (
                1 if one.scales is None else one.scales.numpy()[:, 0]
            )
        if bias is not None:
            self._terms[1] = bias.detach().float().numpy()
        elif all(one.scales is None for one in matrices):
            self._terms = self._terms[:0]

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        *others, width = x.shape
        if self._in_bfloat16 and x.dtype == torch.bfloat16 and x.numel() > _FEW_ROWS * width:
            return self._in_bfloat16(x)
        if width != self._width:
            raise ValueError(f"a layer of width {self._width} was given inputs of width {width}")
        wide = x.dtype == torch.float32
        rows = np.ascontiguousarray((x if wide else x.float()).numpy(force=True)).reshape(-1, width)
        out = np.empty((len(rows), self._outputs), np.float32)
        self.into(rows, out)
        result = torch.from_numpy(out.reshape(*others, self._outputs))
        return result if wide else result.to(x.dtype)

    def into(self, rows: NDArray[np.float32], out: NDArray[np.float32]) -> None:
        self._multiply(rows, self._table, self._terms, out)


def on_arrays(product: Product) -> Callable[[NDArray[np.float32], NDArray[np.float32]], None]:
    """The product, from one contiguous float32 array into another. No shapes are checked."""
    if isinstance(product, _Compiled):
        return product.into
    return lambda rows, out: np.copyto(out, product(torch.from_numpy(rows)).numpy())


@cache
@guarded
def load_kernels() -> Any:
    """`product_kernels`, once it has agreed with torch on this machine; or None, with a warning."""
    try:
        from workbench.model import product_kernels

        numbers = torch.arange(13.0 * 32).view(13, 32) % 23 - 11
        matrices = [Matrix(numbers.to(kind)) for kind in product_kernels.KINDS]
        x = torch.arange(7.0 * 32).view(7, 32) % 19 - 9
        found = _Compiled(product_kernels, matrices, None)(x)
        if not torch.equal(found, in_torch(matrices, None)(x)):
            raise ArithmeticError("it disagrees with torch")
    except Exception as error:
        warn(f"the model is slower, as its compiled product cannot be used. {describe(error)}")
        return None
    return product_kernels
