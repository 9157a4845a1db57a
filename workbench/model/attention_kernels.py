"""Attention over the KV pool for float32 on a CPU, compiled by Numba, on all cores.

The plain way takes each row and head by itself: a dot product with each key on the row's path,
a softmax, and a sum of the values. Two things make it quicker:

- Neighbouring rows whose paths begin alike form a *group*, such as forks, or a prompt's tokens.
  A task is one group and one KV head, and reads the shared beginning once for all its queries.
- A *tile* is a few queries against a stretch of a path, with every sum in a register.

A row's result does not depend on its group. Importing this module is slow.
"""

import itertools
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.jit import compiled, exp, in_threads
from workbench.model import vectors
from workbench.model.vectors import FLOAT, FLOATS, LANES, SIZE, at, load, load_one, multiply_add

Array = np.ndarray
F = np.float32

_QUERIES, _KEYS, _COLUMNS = 3 if LANES == 8 else 4, 4, 4
"""A tile has the queries' sums for so many keys, or for so many registers of their values."""
_GROUP, _STRETCH = 8, 64
"""The most rows in a group; and the keys that stay in the cache while all its queries pass."""
_AHEAD = 8
"""Slots lie too far apart for the CPU to foresee, so keys are prefetched so many ahead."""
_BYTES = 4 * LANES


def _write_scores(code: Any, count: int, arguments: list[Any]) -> None:
    """The dot products. Past the path's end the last key is taken again, and its score stored."""
    queries, scores, stride, path, length, keys, slot_bytes, dim = arguments
    last, to_values = code.sub(length, SIZE(1)), code.udiv(slot_bytes, SIZE(2))

    def slot_row(index: Any) -> Any:
        place = code.select(code.icmp_signed("<", index, last), index, last)
        return code.add(keys, code.mul(load_one(code, at(code, path, place, 8), SIZE), slot_bytes))

    with cgutils.for_range_slice(code, SIZE(0), length, SIZE(_KEYS)) as (first, _):
        rows = [slot_row(code.add(first, SIZE(j))) for j in range(_KEYS)]
        later = [slot_row(code.add(first, SIZE(_AHEAD + j))) for j in range(_KEYS)]
        cells = itertools.product(range(count), range(_KEYS))
        totals = {cell: cgutils.alloca_once_value(code, FLOATS(None)) for cell in cells}
        with cgutils.for_range(code, code.udiv(dim, SIZE(LANES))) as step:
            own = at(code, queries, step.index, _BYTES)
            query = [load(code, at(code, own, dim, 4 * i)) for i in range(count)]
            for j, row in enumerate(rows):
                key = load(code, at(code, row, step.index, _BYTES))
                for soon in (later[j], code.add(row, to_values)):
                    vectors.prefetch(code, at(code, soon, step.index, _BYTES))
                for i in range(count):
                    multiply_add(code, totals[i, j], query[i], key)
        sums = vectors.sums(code, [code.load(total) for total in totals.values()])
        for i in range(count):
            target = at(code, at(code, scores, stride, 4 * i), first, 4)
            vectors.store(code, vectors.vector_of(code, sums[i * _KEYS : (i + 1) * _KEYS]), target)


def _write_mix(code: Any, count: int, arguments: list[Any]) -> None:
    """Add the weighted values to the sums: first in wide columns, and the rest in narrow ones."""
    sums, scores, stride, path, length, values, slot_bytes, dim = arguments
    wide = code.sub(dim, code.urem(dim, SIZE(_COLUMNS * LANES)))
    for start, stop, columns in [(SIZE(0), wide, _COLUMNS), (wide, dim, 1)]:
        with cgutils.for_range_slice(code, start, stop, SIZE(columns * LANES)) as (column, _):
            first = at(code, sums, column, 4)
            homes = {
                (i, j): code.add(at(code, first, dim, 4 * i), SIZE(j * _BYTES))
                for i, j in itertools.product(range(count), range(columns))
            }
            totals = {c: cgutils.alloca_once_value(code, load(code, h)) for c, h in homes.items()}
            with cgutils.for_range(code, length) as step:
                slot = load_one(code, at(code, path, step.index, 8), SIZE)
                row = at(code, code.add(values, code.mul(slot, slot_bytes)), column, 4)
                own = at(code, scores, step.index, 4)
                weights = [
                    load_one(code, at(code, own, stride, 4 * i), FLOAT) for i in range(count)
                ]
                spread = [vectors.vector_of(code, [weight] * LANES) for weight in weights]
                for j in range(columns):
                    value = load(code, code.add(row, SIZE(j * _BYTES)))
                    for i in range(count):
                        multiply_add(code, totals[i, j], spread[i], value)
            for cell, home in homes.items():
                vectors.store(code, code.load(totals[cell]), home)


def _write_tiles(context: Any, code: Any, signature: Any, arguments: list[Any]) -> None:
    for count, (half, write) in itertools.product(
        range(1, _QUERIES + 1), enumerate((_write_scores, _write_mix))
    ):
        pairs = zip(arguments, (SIZE(half), SIZE(count)), strict=False)
        with code.if_then(code.and_(*(code.icmp_signed("==", *pair) for pair in pairs))):
            write(code, count, arguments[2:])


def _tile_type(
    context: Any,
    half: int,
    count: int,
    own: int,
    scores: int,
    stride: int,
    path: int,
    length: int,
    table: int,
    slot_bytes: int,
    dim: int,
) -> Any:
    """Half 0 scores `count` queries at `own` against keys; half 1 adds values to sums at `own`.

    `own`, `scores`, `path` and `table` are addresses, and a row of scores has `stride` floats.
    """
    return numba.void(*[numba.int64] * 10), _write_tiles


_tile: Any = intrinsic(_tile_type)


@compiled
def group_rows(paths: Array, bounds: Array) -> Array:
    """Each group's first row, the row after its last, and how many slots they begin alike with.

    A row attends to `paths[bounds[row, 0] : bounds[row, 1]]`.
    """
    groups, count = np.zeros((len(bounds), 3), np.int64), 0
    for row in range(len(bounds)):
        start, length = bounds[row, 0], bounds[row, 1] - bounds[row, 0]
        last = groups[max(0, count - 1)]
        leader, most = bounds[last[0], 0], min(length, last[2])
        alike = most if leader == start else 0
        while alike < most and paths[leader + alike] == paths[start + alike]:
            alike += 1
        if 2 * alike > last[2] and row - last[0] < _GROUP:
            last[1], last[2] = row + 1, alike
        else:
            groups[count, 0], groups[count, 1], groups[count, 2] = row, row + 1, length
            count += 1
    return groups[:count]


@compiled
def _exponentiate(scores: Array, length: int) -> F:
    """Turn the first `length` scores into weights, and give their sum."""
    padded = scores[: -(-length // _STRETCH) * _STRETCH]  # so that no loop ends in single steps
    padded[length:] = -np.inf
    # The maximum of floats does not vectorize, so it is taken of integers in the same order.
    bits, top = padded.view(np.int32), np.int32(-(2**31))
    for i in range(len(bits)):
        top = max(top, np.int32(bits[i] ^ ((bits[i] >> 31) & 0x7FFFFFFF)))
    peak, total = np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(np.float32), F(0)
    for i in range(len(padded)):
        padded[i] = exp(padded[i] - peak)
        total += padded[i]
    return total


@compiled
def _run_tiles(
    half: int,
    own: Array,
    scores: Array,
    table: Array,
    head: int,
    paths: Array,
    bounds: Array,
    alike: int,
) -> None:
    """One half of attention for a group, whose rows have `bounds`, and `own` a line a query."""
    (queries, dim), stride, slot_bytes = own.shape, scores.shape[1], table.strides[0]
    own_at, scores_at = np.int64(own.ctypes.data), np.int64(scores.ctypes.data)
    table_at = np.int64(table.ctypes.data) + 4 * dim * (half * table.shape[1] // 2 + head)
    share, stretches = queries // len(bounds), -(-alike // _STRETCH)
    for piece in range(stretches + len(bounds)):  # the shared stretches, then each row's rest
        row = max(0, piece - stretches)
        start, end = bounds[row, 0], bounds[row, 1]
        place, length, low, high = alike, end - start - alike, row * share, (row + 1) * share
        if piece < stretches:
            place, high = piece * _STRETCH, queries
            length = min(_STRETCH, alike - place)
        path_at = np.int64(paths.ctypes.data) + 8 * (start + place)
        for query in range(low, high if length else low, _QUERIES):
            count, mine = min(_QUERIES, high - query), own_at + 4 * dim * query
            into = scores_at + 4 * (query * stride + place)
            _tile(half, count, mine, into, stride, path_at, length, table_at, slot_bytes, dim)


@compiled
def _attend_part(
    qkv: Array,
    table: Array,
    paths: Array,
    bounds: Array,
    groups: Array,
    scale: float,
    out: Array,
    part: Any,
    parts: int,
) -> None:
    (_, heads, dim), kv_heads, longest = out.shape, table.shape[1] // 2, 0
    for row in range(len(bounds)):
        longest = max(longest, bounds[row, 1] - bounds[row, 0])
    share, stride = heads // kv_heads, (longest // _STRETCH + 2) * _STRETCH + LANES
    most = min(_GROUP, len(out)) * share
    scores, room = np.empty((most, stride), F), np.empty((most, dim), F)
    totals = np.empty(most, F)
    for task in range(part, len(groups) * kv_heads, parts):
        group, head = groups[task // kv_heads], task % kv_heads
        first, alike, rows = group[0], group[2], bounds[group[0] : group[1]]
        own = room[: len(rows) * share]  # the queries, and then their sums of values
        for query in range(len(own)):
            source, target = qkv[first + query // share, head * share + query % share], own[query]
            for i in range(dim):
                target[i] = source[i] * F(scale)
        for half in range(2):  # one call, since Numba would compile each constant by itself
            _run_tiles(half, own, scores, table, head, paths, rows, alike)
            for query in range(0 if half else len(own)):
                row = query // share
                totals[query] = _exponentiate(scores[query], rows[row, 1] - rows[row, 0])
                own[query] = 0
        for query in range(len(own)):
            source, target = own[query], out[first + query // share, head * share + query % share]
            factor = F(1) / totals[query]
            for i in range(dim):
                target[i] = source[i] * factor


@partial(compiled, parallel=True)
def _attend_in_threads(
    qkv: Array,
    table: Array,
    paths: Array,
    bounds: Array,
    groups: Array,
    scale: float,
    out: Array,
    threads: int,
) -> None:
    for part in numba.prange(threads):
        _attend_part(qkv, table, paths, bounds, groups, scale, out, np.int64(part), threads)


def attend(
    qkv: Array, table: Array, paths: Array, bounds: Array, groups: Array, scale: float, out: Array
) -> None:
    """Each row's queries over its slots. No bounds are checked.

    `qkv` is [rows, all heads, dim], `table` [slots, key heads + value heads, dim], and `out`
    [rows, heads, dim]. `dim` must be a multiple of LANES.
    """
    in_threads(_attend_part, _attend_in_threads, qkv, table, paths, bounds, groups, scale, out)
