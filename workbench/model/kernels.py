"""All of a Llama block but its matrix products, compiled by Numba for float32 on a CPU.

Importing this module is slow, so it happens at the first decoding step. The loops are written so
that they vectorize: over contiguous slices, from zero, and with an exponential of their own.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba
import numpy as np

from workbench.jit import compiled

Array = np.ndarray
F = np.float32


@compiled
def _exp(x: F) -> F:
    """2**n times a Taylor series of the rest, good to a few parts in ten million."""
    power = min(max(x * F(1.442695041), F(-100)), F(100))  # no subnormals, which are slow
    whole = np.floor(power + F(0.5))
    r = (power - whole) * F(0.6931471806)
    tail = F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720))
    series = F(1) + r * (F(1) + r * (F(1 / 2) + r * (F(1 / 6) + r * tail)))
    return F(series * np.int32((np.int32(whole) + 127) << 23).view(np.float32))


@compiled
def add_and_norm(hidden: Array, update: Array, weight: Array, epsilon: float, out: Array) -> None:
    """Add `update` to `hidden`, and put that in `out` after an RMS norm."""
    width = len(weight)
    for row in range(len(hidden)):
        squares = F(0)
        for i in range(width):
            hidden[row, i] += update[row, i]
            squares += hidden[row, i] * hidden[row, i]
        scale = F(1 / np.sqrt(squares / width + epsilon))
        for i in range(width):
            out[row, i] = hidden[row, i] * scale * weight[i]


@compiled
def gate(gate_up: Array, out: Array) -> None:
    """SiLU of each row's first half, times its second."""
    width = out.shape[1]
    for row in range(len(out)):
        gates, ups, own = gate_up[row, :width], gate_up[row, width:], out[row]
        for i in range(width):
            own[i] = gates[i] * ups[i] / (F(1) + _exp(-gates[i]))


@compiled
def rotate_and_store(
    qkv: Array, cos: Array, sin: Array, heads: int, table: Array, slots: Array
) -> None:
    """Turn the queries and keys of `qkv`, [rows, all heads, dim], and store the keys and values."""
    half = qkv.shape[2] // 2
    for row in range(len(qkv)):
        for head in range(heads + table.shape[1] // 2):
            first, second = qkv[row, head, :half], qkv[row, head, half:]
            for i in range(half):
                x, y = first[i], second[i]
                first[i] = x * cos[row, i] - y * sin[row, i]
                second[i] = y * cos[row, i] + x * sin[row, i]
        source, target = qkv[row, heads:].reshape(-1), table[slots[row]].reshape(-1)
        for i in range(len(source)):
            target[i] = source[i]


@compiled
def _softmax(scores: Array, scale: float) -> None:
    """Of `scores * scale`, in place."""
    peak, total = scores.max(), F(0)
    for i in range(len(scores)):
        scores[i] = _exp((scores[i] - peak) * F(scale))
        total += scores[i]
    for i in range(len(scores)):
        scores[i] *= F(1) / total


@compiled
def _four_slots(path: Array, at: int) -> tuple[int, int, int, int]:
    """Past the end, the last one again."""
    last = len(path) - 1
    return path[at], path[min(at + 1, last)], path[min(at + 2, last)], path[min(at + 3, last)]


@cache
def attention_for(heads: int, kv_heads: int, dim: int) -> Callable[..., None]:
    """Compiled for one shape, since with constant bounds the inner loops unroll."""
    share = heads // kv_heads

    @compiled
    def attend(
        qkv: Array, table: Array, paths: Array, bounds: Array, scale: float, out: Array
    ) -> None:
        """Each row over the slots `paths[bounds[row] : bounds[row + 1]]`.

        `table` is [slots, key heads + value heads, dim], and `out` [rows, heads, dim]. Slots go
        four at a time, so that a query is loaded, and a sum stored, once for all four.
        """
        for row in range(len(out)):
            path = paths[bounds[row] : bounds[row + 1]]
            scores = np.empty((heads, len(path) + 3), np.float32)
            for at in range(0, len(path), 4):
                a, b, c, d = _four_slots(path, at)
                for head in range(heads):
                    key = head // share
                    dot_a = dot_b = dot_c = dot_d = F(0)
                    for i in range(dim):
                        query = qkv[row, head, i]
                        dot_a += query * table[a, key, i]
                        dot_b += query * table[b, key, i]
                        dot_c += query * table[c, key, i]
                        dot_d += query * table[d, key, i]
                    scores[head, at], scores[head, at + 1] = dot_a, dot_b
                    scores[head, at + 2], scores[head, at + 3] = dot_c, dot_d

            for head in range(heads):
                _softmax(scores[head, : len(path)], scale)
            scores[:, len(path) :] = 0  # the repeats of the last slot weigh nothing

            sums = np.zeros((heads, dim), np.float32)
            for at in range(0, len(path), 4):
                a, b, c, d = _four_slots(path, at)
                for head in range(heads):
                    value = kv_heads + head // share
                    of_a, of_b = scores[head, at], scores[head, at + 1]
                    of_c, of_d = scores[head, at + 2], scores[head, at + 3]
                    for i in range(dim):
                        first = of_a * table[a, value, i] + of_b * table[b, value, i]
                        second = of_c * table[c, value, i] + of_d * table[d, value, i]
                        sums[head, i] += first + second
            for head in range(heads):
                for i in range(dim):
                    out[row, head, i] = sums[head, i]

    return attend


def compile_for(heads: int, kv_heads: int, dim: int) -> None:
    """Compile all the kernels now, or read them from Numba's cache."""
    row, rows, cube = (numba.types.Array(numba.float32, rank, "C") for rank in (1, 2, 3))
    ids, integer, real = numba.int64[::1], numba.int64, numba.float64
    for kernel, signature in [
        (add_and_norm, (rows, rows, row, real, rows)),
        (gate, (rows, rows)),
        (rotate_and_store, (cube, rows, rows, integer, cube, ids)),
        (attention_for(heads, kv_heads, dim), (cube, cube, ids, ids, real, cube)),
    ]:
        cast(Any, kernel).compile(signature)
