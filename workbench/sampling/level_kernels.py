"""What each kind of level does to a row, compiled by Numba. `draw_kernels.py` joins them."""

import math
from typing import Any

import numpy as np
from numba.np.numpy_support import carray

from workbench.jit import compiled, pointer
from workbench.sampling import row_kernels as rows
from workbench.sampling.levels import Op
from workbench.sampling.row_kernels import IMPOSSIBLE, LOWEST, STRETCH
from workbench.sampling.summary import TOP_CANDIDATES

Array = np.ndarray
Record = Any
"""An item of a structured array."""
F = np.float32

_CLOSE, _CLOSE_SHARE = 2e-6, 2e-3
"""A sum is too close to call within so much of the total, and so much of its last term."""


@compiled
def row_at(address: float, size: int) -> Array:
    row: Array = carray(pointer(np.int64(address)), size, np.float32)
    return row


@compiled
def mask_at(address: float, size: int) -> Array:
    mask: Array = carray(pointer(np.int64(address)), size, np.uint8)
    return mask


@compiled
def copied(values: Array, room: Array) -> Array:
    """A copy to change in place: a loop from one array to another that is the same is scalar."""
    for i in range(len(values) if values.ctypes.data != room.ctypes.data else 0):
        room[i] = values[i]
    return room[: len(values)]


@compiled
def tokens_of(level: Record) -> Array:
    tokens: Array = carray(pointer(level.tokens), level.count, np.int64)
    return tokens


@compiled
def penalized(level: Record, value: F, count: F) -> F:
    penalty = F(level.parameter)
    if level.op == Op.REPETITION:
        return value * penalty if value < 0 else value / penalty
    return value - (count * penalty if level.op == Op.FREQUENCY else penalty)


@compiled
def penalize(level: Record, values: Array, ids: Array, counts: Array) -> bool:
    """In place. False for a token that the row lacks, or a penalty that could give NaN."""
    tokens, least = tokens_of(level), 1e-20 if level.op == Op.REPETITION else -1e20
    if not least < level.parameter < 1e20:
        return False
    for token in tokens:
        if not 0 <= token < len(counts):
            return False
        counts[token] = 0
    for token in tokens:
        counts[token] += 1
    for token in tokens:
        place = token if len(ids) == len(counts) else np.searchsorted(ids, token)
        if counts[token] and place < len(ids) and ids[place] == token:
            values[place], counts[token] = penalized(level, values[place], counts[token]), 0
    return True


@compiled
def _apply_mask(values: Array, mask: Array) -> bool:
    """In place. True if the mask refuses any of them."""
    refuses = False
    for i in range(len(values)):
        value = values[i]
        values[i] = value if mask[i] else IMPOSSIBLE
        refuses |= not mask[i]
    return refuses


@compiled
def find_masked_top(values: Array, ids: Array, mask: Array, tops: Array, own: Array) -> F:
    """Set `tops[1]`, and give the peak. It is the model's, if the mask allows all of that."""
    allowed = True
    for i in range(TOP_CANDIDATES):
        tops[1, i] = tops[0, i]
        allowed &= tops[0, i] < 0 or mask[tops[0, i]] != 0
    if allowed:
        return F(values[tops[0, 0]])
    _apply_mask(copied(values, own), mask)
    return rows.find_top(own, ids, tops[1])


@compiled
def overlap(before: Array, weights: Array, after: Array) -> tuple[float, F]:
    """The weight that the tokens possible in `after` had before, and the least value of them."""
    mass, lost = 0.0, False
    for i in range(len(after)):
        mass += weights[i] * F(after[i] > IMPOSSIBLE)
        lost |= (after[i] == IMPOSSIBLE) & (before[i] > IMPOSSIBLE)
    least = F(np.inf)
    for i in range(len(after) if lost else 0):
        if after[i] > IMPOSSIBLE:
            least = min(least, before[i])
    return mass, least


@compiled
def bounds(level: Record, before: Record, values: Array, room: Array) -> tuple[F, F, int]:
    """What a truncation keeps, as `row_kernels.keep` takes it. No ties mean too close to call."""
    op, parameter, peak, size = level.op, level.parameter, before.peak, len(values)
    weights, other, total = room[1, :size], room[2, :size], math.exp(before.log_total)
    if op == Op.GREEDY:
        return peak, peak, 1
    if op == Op.MIN_P:
        return max(peak + F(parameter), LOWEST), peak, size
    if op in (Op.EPSILON, Op.ETA):
        if op == Op.ETA:
            parameter = min(parameter, parameter / 2 - before.entropy)
        return max(min(F(peak + (before.log_total + parameter - 1e-6)), peak), LOWEST), peak, size

    keys, top, wanted = values, peak, max(parameter * total, 1e-300)
    if op == Op.TOP_K:
        other[:] = 1
        weights, wanted = other, parameter
    elif op == Op.TYPICAL:
        centre = F(before.log_total - before.entropy)
        for i in range(size):
            other[i] = -abs(values[i] - peak - centre)
        keys, top = other, F(0)
    low, above = rows.quantile(keys, weights, top, wanted, room[3:])
    if op == Op.TYPICAL:
        least, most = peak, LOWEST
        for i in range(size):
            if keys[i] >= low:
                least, most = min(least, values[i]), max(most, values[i])
        return least, most, size
    if op == Op.TOP_K or low == LOWEST:
        return low, peak, size
    each = max(math.exp(np.float64(low) - peak), 1e-30)
    ties = (wanted - above) / each
    is_close = abs(ties - round(ties)) < min(_CLOSE * total / each, _CLOSE_SHARE)
    return low, peak, 0 if is_close and parameter else max(1, math.ceil(min(ties, size)))


@compiled
def weigh_levels(levels: Array, values: Array, own: Array, weights: Array) -> Array:
    """One pass for a level and those that follow from it token by token. Gives the last row.

    All have their peaks. Each stretch of the row goes through all of them while it is in the cache.
    """
    sums = np.zeros((len(levels), 3))
    for start in range(0, len(values), STRETCH):
        row, found = values[start : start + STRETCH], (F(0), F(0), F(0))
        if len(levels) > 1:
            row = copied(row, own[start:])
        for index in range(len(levels)):
            level = levels[index]
            differs = not index or level.peak != levels[index - 1].peak
            if index and level.op == Op.MASK:
                differs |= _apply_mask(row, mask_at(level.parameter, len(values))[start:])
            elif index:
                divisor, differs = F(level.parameter), True
                for i in range(len(row)):
                    row[i] /= divisor
            if differs:
                found = rows.weigh(row, level.peak, weights[start:])
            for column in range(3):
                sums[index, column] += found[column]
    for index in range(len(levels)):
        level, total = levels[index], sums[index, 0]
        level.log_total, level.size = math.log(total), sums[index, 2]
        level.entropy = max(0.0, level.log_total - sums[index, 1] / total)
    return values if len(levels) == 1 else own[: len(values)]
