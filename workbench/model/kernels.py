"""A Llama block's norms, gate and rotary positions, compiled by Numba for float32 on a CPU.

Importing this module is slow, so it happens at the first decoding step. The loops are written so
that they vectorize: over contiguous slices, and from zero.
"""

import numpy as np

from workbench.jit import compiled, exp

Array = np.ndarray
F = np.float32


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
def norm_heads(qkv: Array, first: int, stop: int, weight: Array, epsilon: float) -> None:
    """An RMS norm of some of the heads of `qkv`, [rows, all heads, dim], in place."""
    for row in range(len(qkv)):
        for head in range(first, stop):
            own, squares = qkv[row, head], F(0)
            for i in range(len(own)):
                squares += own[i] * own[i]
            scale = F(1 / np.sqrt(squares / len(own) + epsilon))
            for i in range(len(own)):
                own[i] *= scale * weight[i]


@compiled
def gate(gate_up: Array, out: Array) -> None:
    """SiLU of each row's first half, times its second."""
    width = out.shape[1]
    for row in range(len(out)):
        gates, ups, own = gate_up[row, :width], gate_up[row, width:], out[row]
        for i in range(width):
            own[i] = gates[i] * ups[i] / (F(1) + exp(-gates[i]))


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
