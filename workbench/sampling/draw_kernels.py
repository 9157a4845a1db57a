"""Whole draws on long rows, compiled by Numba: the mask, the stages, the noise and the summary.

A draw is a list of *levels*, each an `Op` with its parameter, and the first is the model's row.
A level's row overwrites the one before, so each level leaves a few figures, from which the
candidates' fates are worked out at the end. Importing this module is slow.
"""

import math
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.np.numpy_support import carray

from workbench.jit import compiled, in_threads, pointer, thread_count
from workbench.sampling import row_kernels as rows
from workbench.sampling.levels import DEAD_END, UNDECIDED, Op
from workbench.sampling.row_kernels import IMPOSSIBLE, LOWEST
from workbench.sampling.summary import TOP_CANDIDATES

Array = np.ndarray
Record = Any
"""An item of a structured array."""
F = np.float32

_CLOSE, _CLOSE_SHARE = 2e-6, 2e-3
"""A sum is too close to call within so much of the total, and so much of its last term."""
_HUGE = 1e6
"""Beside a larger logit, rounding would swallow the noise and the steps of a bisection."""


@compiled
def _row_at(address: float, size: int) -> Array:
    row: Array = carray(pointer(np.int64(address)), size, np.float32)
    return row


@compiled
def _mask_at(address: float, size: int) -> Array:
    mask: Array = carray(pointer(np.int64(address)), size, np.uint8)
    return mask


@compiled
def _overlap(before: Array, weights: Array, after: Array) -> tuple[float, F]:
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
def _bounds(level: Record, before: Record, values: Array, room: Array) -> tuple[F, F, int]:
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
def _describe(levels: Array, size: int, token: int, out: Record) -> None:
    """Fill in one candidate, by taking its logit through the levels."""
    value, masked = _row_at(levels[0].parameter, size)[token], 0
    out.token = token
    for index in range(len(levels)):
        level, was = levels[index], value
        if level.op == Op.ROW:
            value = _row_at(level.parameter, size)[token]
        elif level.op == Op.MASK:
            value, masked = value if _mask_at(level.parameter, size)[token] else IMPOSSIBLE, 1
        elif level.op == Op.DIVIDE:
            value = value / F(level.parameter)
        elif level.op != Op.SAME and (
            not level.low <= value <= level.high or (value == level.low and token > level.last_tie)
        ):
            value = IMPOSSIBLE
        if value > IMPOSSIBLE:
            out.level, out.reached, out.cutoff = 0, 0, 0
        elif was > IMPOSSIBLE and index > masked:
            before = levels[index - 1]
            out.level = index - masked
            out.reached = math.exp(np.float64(was) - before.peak - before.log_total)
            out.cutoff = math.exp(np.float64(level.least) - before.peak - before.log_total)
        logprob = np.float64(value) - level.peak - level.log_total
        for column in range(index if index <= masked else 2, 3):
            out.logprobs[column] = logprob
        level.logprob = logprob


@compiled
def _draw(draw: Record, levels: Array, every_id: Array, room: Array, candidates: Array) -> None:
    size, own_ids = len(every_id), room[5].view(np.int32)
    values, ids, own, weights = _row_at(levels[0].parameter, size), every_id, room[0], room[1]
    tops = np.full((3, TOP_CANDIDATES), -1, np.int32)  # the model's, the masked and the last
    for index in range(len(levels)):
        level, before, mass = levels[index], levels[max(0, index - 1)], -1.0
        divisor = F(level.parameter)
        if level.op == Op.ROW and index:
            given = _row_at(level.parameter, size)
            (mass, level.least), values = _overlap(values, weights, given), given
        elif level.op == Op.MASK:
            mask = _mask_at(level.parameter, size)
            for i in range(size):
                own[i] = values[i] if mask[i] else IMPOSSIBLE
            values = own[:size]
        elif level.op == Op.DIVIDE:
            for i in range(len(values)):
                own[i] = values[i] / divisor
            values = own[: len(values)]
        elif level.op not in (Op.ROW, Op.SAME):
            low, high, ties = _bounds(level, before, values, room)
            if not ties:
                draw.token = UNDECIDED
                return
            kept = rows.keep(values, ids, weights, low, high, ties, own, own_ids)
            count, mass, level.least, level.last_tie = kept
            values, ids, level.low, level.high = own[:count], own_ids[:count], low, high

        top = tops[1 if level.op == Op.MASK else 2 if index else 0]
        level.peak = peak = rows.find_top(values, ids, top)
        if not abs(peak) < _HUGE:
            draw.token = DEAD_END if peak == IMPOSSIBLE else UNDECIDED
            return
        total, level.entropy, level.size = rows.weigh(values, peak, weights)
        level.log_total = math.log(total)
        if level.op == Op.MASK:
            mass = total * math.exp(np.float64(peak) - before.peak)
        elif level.op == Op.DIVIDE and level.size < before.size:  # the lowest have overflowed
            level.least = peak * divisor
            for value in values:
                level.least = min(level.least, value * divisor if value > IMPOSSIBLE else np.inf)
        whole = mass < 0 or level.size == size
        level.kept = 1.0 if whole else min(1.0, mass / math.exp(before.log_total))
    if draw.token < 0:
        draw.token = rows.draw(values, ids, weights, peak, top[0], draw.key)

    model, count = _row_at(levels[0].parameter, size), 0
    tokens = np.empty(len(candidates), np.int64)
    for index in range(len(candidates)):  # an insertion sort: the likeliest first, then by id
        token, place = tops.ravel()[index - 1] if index else draw.token, 0
        while place < count and (model[tokens[place]], -tokens[place]) > (model[token], -token):
            place += 1
        if token >= 0 and (place == count or tokens[place] != token):
            for later in range(count, place, -1):
                tokens[later] = tokens[later - 1]
            tokens[place], count = token, count + 1
    draw.candidates = count
    for last in (False, True):  # the chosen token leaves its logprobs in the levels
        for index in range(count):
            if (tokens[index] == draw.token) == last:
                _describe(levels, size, tokens[index], candidates[index])


@compiled
def _draw_part(
    draws: Array, levels: Array, every_id: Array, room: Array, out: Array, part: Any, parts: int
) -> None:
    for index in range(part, len(draws), parts):  # a thread with no draw has no room
        draw = draws[index]
        _draw(draw, levels[draw.first : draw.end], every_id, room[part], out[index])


@partial(compiled, parallel=True)
def _draw_in_threads(
    draws: Array, levels: Array, every_id: Array, room: Array, out: Array, threads: int
) -> None:
    for part in numba.prange(threads):
        _draw_part(draws, levels, every_id, room, out, np.int64(part), threads)


def draw_all(draws: Array, levels: Array, every_id: Array, candidates: Array) -> None:
    """Fill in the draws, their levels and their candidates. No bounds are checked."""
    threads = min(len(draws), thread_count())
    room = np.empty((threads, 6, len(every_id)), np.float32)
    if len(draws) == 1:
        _draw_part(draws, levels, every_id, room, candidates, 0, 1)
    else:
        in_threads(_draw_part, _draw_in_threads, draws, levels, every_id, room, candidates)
