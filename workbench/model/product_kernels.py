"""Matrix products that widen 16-bit or 8-bit weights as they read them, compiled by Numba.

Each output is the dot product of a row of inputs with a row of weights, so the weights can stay
as a checkpoint has them. Three things make that as quick as a library's repacked product:

- A *tile* is a few rows of inputs against a few rows of weights, with every sum in a register.
  A weight is then widened once for all of the tile's inputs.
- The inputs are interleaved first, so that a tile reads them as one stream.
- While a tile is worked out, the next rows of weights are prefetched.

Importing this module is slow, so it happens on first use.
"""

import itertools
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.ufunc.parallel import threading_layer

from workbench.jit import compiled, in_threads
from workbench.model.vectors import (
    CACHE_LINE,
    FEATURES,
    FLOATS,
    INTS,
    IS_X86,
    LANES,
    SIZE,
    at,
    load,
    multiply_add,
    prefetch,
    store,
    sums,
)

Array = np.ndarray

_INPUTS, _OUTPUTS = (4, 3) if LANES == 8 else (4, 6)
"""The rows of a tile. Its sums must fit in the registers: 16 with AVX2, and otherwise 32."""
_BLOCK_BYTES, _PANEL = 256 << 10, 16 * _OUTPUTS
"""A block of inputs stays in a core's cache while it meets a panel of this many rows of weights."""

KINDS = [torch.bfloat16, torch.int8]
"""The types of weight that it reads."""
if "+f16c" in FEATURES or not IS_X86:  # without it, LLVM calls a function that Numba lacks
    KINDS.append(torch.float16)
HAS_BFLOAT16_ARITHMETIC = "+avx512bf16" in FEATURES


def _load_weights(code: Any, address: Any, kind: torch.dtype) -> Any:
    if kind == torch.int8:
        return code.sitofp(load(code, address, ir.IntType(8)), FLOATS)
    if kind == torch.float16:
        return code.fpext(load(code, address, ir.HalfType()), FLOATS)
    bits = code.zext(load(code, address, ir.IntType(16)), INTS)
    return code.bitcast(code.shl(bits, INTS([16] * LANES)), FLOATS)  # a float32's upper half


def _write_tile(code: Any, inputs: int, kind: torch.dtype, arguments: list[Any]) -> None:
    x, weights, width, outputs, out, out_width, ahead, stride = arguments

    # Past the end of the matrix, its last row is worked out and stored again.
    last, places = code.sub(outputs, SIZE(1)), map(SIZE, range(_OUTPUTS))
    columns = [code.select(code.icmp_signed("<", j, last), j, last) for j in places]
    rows = [at(code, weights, code.mul(column, width), kind.itemsize) for column in columns]
    cells = list(itertools.product(range(inputs), range(_OUTPUTS)))
    totals = {cell: cgutils.alloca_once_value(code, FLOATS(None)) for cell in cells}
    with cgutils.for_range(code, code.udiv(width, SIZE(LANES))) as step:
        upcoming = code.add(ahead, code.mul(step.index, stride))
        for offset in range(0, _OUTPUTS * LANES * kind.itemsize, CACHE_LINE):
            prefetch(code, code.add(upcoming, SIZE(offset)))
        first = at(code, x, step.index, 4 * LANES * inputs)
        weight_at = [at(code, row, step.index, LANES * kind.itemsize) for row in rows]
        # Each is loaded where it is first used, so only the tile's shorter side takes registers.
        x_of = cache(lambda i: load(code, at(code, first, SIZE(i), 4 * LANES)))
        weight_of = cache(lambda j: _load_weights(code, weight_at[j], kind))
        for i, j in cells if inputs > _OUTPUTS else sorted(cells, key=lambda cell: cell[1]):
            multiply_add(code, totals[i, j], x_of(i), weight_of(j))
    results = sums(code, [code.load(total) for total in totals.values()])
    for (i, j), total in zip(cells, results, strict=True):
        address = at(code, at(code, out, out_width, 4 * i), columns[j], 4)
        store(code, total, address)


def _write_tiles(context: Any, code: Any, signature: Any, arguments: list[Any]) -> None:
    """A tile for each number of inputs and type of weight, and the choice between them."""
    for inputs, (index, kind) in itertools.product((1, 2, _INPUTS), enumerate(KINDS)):
        pairs = zip(arguments, (SIZE(inputs), SIZE(index)), strict=False)
        with code.if_then(code.and_(*(code.icmp_signed("==", *pair) for pair in pairs))):
            _write_tile(code, inputs, kind, arguments[2:])


def _tile_type(
    context: Any,
    inputs: int,
    kind: int,
    x: int,
    weights: int,
    width: int,
    outputs: int,
    out: int,
    out_width: int,
    ahead: int,
    stride: int,
) -> Any:
    """`x`, `weights` and `out` are addresses. It prefetches from `ahead`, `stride` bytes a step."""
    return numba.void(*[numba.int64] * 10), _write_tiles


_tile: Any = intrinsic(_tile_type)


@compiled
def _tile_inputs(left: int) -> int:
    return _INPUTS if left >= _INPUTS else min(left, 2)


@compiled
def _interleaved(x: Array) -> Array:
    """`x` as [tile, step, row of the tile, lane], from the start of a cache line."""
    (rows, width), room = x.shape, np.empty(x.size + CACHE_LINE, np.float32)
    out, top = room[-np.int64(room.ctypes.data) % CACHE_LINE // 4 :], 0
    while top < rows:
        inputs = _tile_inputs(rows - top)
        for i in range(inputs):
            for left in range(0, width, LANES):
                source, target = x[top + i, left:], out[top * width + left * inputs + i * LANES :]
                for lane in range(LANES):
                    target[lane] = source[lane]
        top += inputs
    return out


@compiled
def _panel(x: Array, width: int, matrix: Array, start: int, stop: int, out: Array) -> None:
    """The outputs of the matrix's rows from `start` to `stop`."""
    weights, first_column, kind, size = matrix[0], matrix[1], matrix[3], matrix[4]
    inputs_at, out_at = np.int64(x.ctypes.data), np.int64(out.ctypes.data)
    rows, out_width = out.shape
    block = max(2, _BLOCK_BYTES // (4 * width * _INPUTS)) * _INPUTS
    for top in range(0, rows, block):
        bottom = min(rows, top + block)
        # The block's tiles share the prefetching, so that reading overlaps all of their work.
        stride = _OUTPUTS * LANES * size // -((top - bottom) // _INPUTS)
        for column in range(start, stop, _OUTPUTS):
            own = weights + column * width * size
            row, ahead = top, own + _OUTPUTS * width * size
            while row < bottom:
                inputs, source = _tile_inputs(bottom - row), inputs_at + 4 * row * width
                target, left = out_at + 4 * (row * out_width + first_column + column), stop - column
                _tile(inputs, kind, source, own, width, left, target, out_width, ahead, stride)
                row, ahead = row + inputs, ahead + stride * width // LANES


@compiled
def _columns(
    x: Array, width: int, matrices: Array, terms: Array, out: Array, part: Any, parts: Any
) -> None:
    """One thread's part of the outputs."""
    low, high = out.shape[1] * part // parts, out.shape[1] * (part + 1) // parts
    for matrix in matrices:
        first, end = max(0, low - matrix[1]), min(matrix[2], high - matrix[1])
        for start in range(first, end, _PANEL):
            _panel(x, width, matrix, start, min(end, start + _PANEL), out)
    if not len(terms):
        return
    scales, bias = terms[0, low:high], terms[1, low:high]
    for row in range(len(out)):
        own = out[row, low:high]
        for i in range(len(own)):
            own[i] = own[i] * scales[i] + bias[i]


@compiled
def _multiply(x: Array, matrices: Array, terms: Array, out: Array, part: int, parts: int) -> None:
    _columns(_interleaved(x), x.shape[1], matrices, terms, out, part, parts)


@partial(compiled, parallel=True)
def _multiply_in_threads(x: Array, matrices: Array, terms: Array, out: Array, threads: int) -> None:
    interleaved, width = _interleaved(x), x.shape[1]
    for part in numba.prange(threads):
        _columns(interleaved, width, matrices, terms, out, np.int64(part), threads)


def multiply(x: Array, matrices: Array, terms: Array, out: Array) -> None:
    """`x` times each matrix, side by side in `out`; then times `terms[0]`, plus `terms[1]`, if any.

    A matrix is its address, its first column in `out`, its rows, its place in KINDS, and the
    bytes of a weight. No bounds are checked. It uses as many threads as torch does.
    """
    in_threads(_multiply, _multiply_in_threads, x, matrices, terms, out)


def description() -> str:
    """What it was compiled for, and what runs its threads."""
    numba.get_num_threads()  # which starts them
    return f"Numba ({LANES} lanes, {threading_layer()} threads)"
