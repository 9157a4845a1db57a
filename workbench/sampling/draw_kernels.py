"""Whole draws on long rows, compiled by Numba: the mask, the stages, the noise and the summary.

A draw is a list of *levels*, each an `Op` with its parameter, and the first is the model's row.
A level's row overwrites the one before, so each level leaves a few figures, from which the
candidates' fates are worked out at the end. Importing this module is slow.
"""

import math
import threading
from functools import lru_cache, partial
from typing import Any

import numba
import numpy as np

from workbench.jit import compiled, in_threads, thread_count
from workbench.sampling import row_kernels as rows
from workbench.sampling.level_kernels import (
    Record,
    bounds,
    copied,
    find_masked_top,
    mask_at,
    overlap,
    penalize,
    penalized,
    row_at,
    tokens_of,
    weigh_levels,
)
from workbench.sampling.levels import UNDECIDED, Op
from workbench.sampling.row_kernels import IMPOSSIBLE
from workbench.sampling.summary import TOP_CANDIDATES

Array = np.ndarray
F = np.float32

_PENALTIES = Op.REPETITION, Op.FREQUENCY, Op.PRESENCE
_HUGE = 1e6
"""Beside a larger logit, rounding would swallow the noise and the steps of a bisection."""


@compiled
def _describe(levels: Array, size: int, token: int, out: Record) -> None:
    """Fill in one candidate, by taking its logit through the levels."""
    value, masked = row_at(levels[0].parameter, size)[token], 0
    out.token = token
    for index in range(len(levels)):
        level, was = levels[index], value
        if level.op == Op.ROW:
            value = row_at(level.parameter, size)[token]
        elif level.op == Op.MASK:
            value, masked = value if mask_at(level.parameter, size)[token] else IMPOSSIBLE, 1
        elif level.op == Op.DIVIDE:
            value = value / F(level.parameter)
        elif level.op in _PENALTIES:
            count = F(0)
            for seen in tokens_of(level):
                count += F(seen == token)
            value = penalized(level, value, count) if count else value
        elif not level.low <= value <= level.high or (
            value == level.low and token > level.last_tie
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
    values, ids, own, weights = row_at(levels[0].parameter, size), every_id, room[0], room[1]
    tops = np.full((3, TOP_CANDIDATES), -1, np.int32)  # the model's, the masked and the last
    top, first = tops[0], 0  # the levels from `first` on wait for one pass
    for index in range(len(levels)):
        level, before, mass = levels[index], levels[max(0, index - 1)], -1.0
        earlier, top = top, tops[1 if level.op == Op.MASK else 2 if index else 0]
        if level.op == Op.ROW and index:
            given = row_at(level.parameter, size)
            (mass, level.least), values = overlap(values, weights, given), given
        elif level.op in _PENALTIES:
            values = copied(values, own)
            if not penalize(level, values, ids, room[2]):
                draw.token = UNDECIDED
                return
        elif level.op >= Op.GREEDY:
            low, high, ties = bounds(level, before, values, room)
            if not ties:
                draw.token = UNDECIDED
                return
            kept = rows.keep(values, ids, weights, low, high, ties, own, own_ids)
            count, mass, level.least, level.last_tie = kept
            values, ids, level.low, level.high = own[:count], own_ids[:count], low, high
        level.kept = 1.0 if mass < 0 else min(1.0, mass / math.exp(before.log_total))

        if level.op == Op.DIVIDE:  # which keeps the order
            level.peak = before.peak / F(level.parameter)
            for i in range(len(top)):
                top[i] = earlier[i]
        elif level.op == Op.MASK:
            level.peak = find_masked_top(values, ids, mask_at(level.parameter, size), tops, own)
        else:
            level.peak = rows.find_top(values, ids, top)
        if not abs(level.peak) < _HUGE:
            draw.token = UNDECIDED
            return
        if index + 1 == len(levels) or levels[index + 1].op not in (Op.MASK, Op.DIVIDE):
            values = weigh_levels(levels[first : index + 1], values, own, weights)
            first = index + 1

    for index in range(1, len(levels)):
        level, before = levels[index], levels[index - 1]
        if level.size == size:
            level.kept = 1.0
        elif level.op == Op.MASK:
            log_kept = (np.float64(level.peak) - before.peak) + (level.log_total - before.log_total)
            level.kept = min(1.0, math.exp(log_kept))
        elif Op.DIVIDE <= level.op < Op.GREEDY and level.size < before.size:  # by an overflow
            draw.token = UNDECIDED
            return
    if draw.token == UNDECIDED:
        draw.token = rows.draw(values, ids, weights, levels[-1].peak, top[0], draw.key)
    _list_candidates(draw, levels, size, tops, candidates)


@compiled
def _list_candidates(draw: Record, levels: Array, size: int, tops: Array, out: Array) -> None:
    model, count = row_at(levels[0].parameter, size), 0
    tokens = np.empty(len(out), np.int64)
    for index in range(len(out)):  # an insertion sort: the likeliest first, then by id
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
                _describe(levels, size, tokens[index], out[index])


@compiled
def _draw_part(
    draws: Array, levels: Array, every_id: Array, room: Array, out: Array, part: Any, parts: int
) -> None:
    for index in range(part, len(draws), parts):
        draw = draws[index]
        _draw(draw, levels[draw.first : draw.end], every_id, room[part], out[index])


@partial(compiled, parallel=True)
def _draw_in_threads(
    draws: Array, levels: Array, every_id: Array, room: Array, out: Array, threads: int
) -> None:
    for part in numba.prange(threads):
        _draw_part(draws, levels, every_id, room, out, np.int64(part), threads)


@lru_cache(4)
def _room(caller: int, threads: int, size: int) -> Array:
    """Scratch rows. They are kept, since new memory takes longer to touch than a draw to make."""
    return np.empty((threads, 6, size), np.float32)


def draw_all(draws: Array, levels: Array, every_id: Array, candidates: Array) -> None:
    """Fill in the draws, their levels and their candidates. No bounds are checked."""
    room = _room(threading.get_ident(), thread_count(), len(every_id))
    if len(draws) == 1:
        _draw_part(draws, levels, every_id, room, candidates, 0, 1)
    else:
        in_threads(_draw_part, _draw_in_threads, draws, levels, every_id, room, candidates)
