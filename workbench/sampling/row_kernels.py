"""Passes over a long row of logits, compiled by Numba. None sorts the row.

A row is `values` with the token `ids` in ascending order; after a truncation it has the kept
tokens alone. Work that cannot vectorize, such as copying a token out, is done only for the tokens
that a vectorized test of their block has not ruled out.
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from workbench.jit import compiled, exp

Array = np.ndarray
F = np.float32
U = np.uint64

IMPOSSIBLE, LOWEST = F(-np.inf), np.finfo(F).min
STRETCH = 1024
"""So many tokens stay in a core's first cache, and can be added up in float32."""
_BLOCK = 64
_trailing_zeros: Any = trailing_zeros


@compiled
def _within(values: Array, start: int, low: F, high: F) -> U:
    """A bit for each value of the block at `start`, set if it lies from `low` to `high`."""
    block, reaches, bits = values[start : start + _BLOCK], False, U(0)
    for i in range(len(block)):
        reaches |= block[i] >= low
    for i in range(len(block) if reaches else 0):
        bits |= U((low <= block[i]) & (block[i] <= high)) << U(i)
    return bits


@compiled
def _take_first(start: int, bits: U) -> tuple[int, U]:
    return start + int(np.int64(_trailing_zeros(bits))), bits & (bits - U(1))


@compiled
def find_top(values: Array, ids: Array, top: Array) -> F:
    """Put the likeliest possible tokens in `top`, then -1 if they are few. Gives the peak."""
    best, last, floor = np.full(len(top), IMPOSSIBLE), len(top) - 1, LOWEST
    top[:] = -1
    for start in range(0, len(values), _BLOCK):
        bits = _within(values, start, floor, F(np.inf))
        while bits:
            at, bits = _take_first(start, bits)
            if values[at] > best[last]:
                place = last
                while place and values[at] > best[place - 1]:
                    best[place], top[place] = best[place - 1], top[place - 1]
                    place -= 1
                best[place], top[place] = values[at], ids[at]
                floor = max(best[last], LOWEST)
    return F(best[0])


@compiled
def weigh(values: Array, peak: F, weights: Array) -> tuple[F, F, F]:
    """Set `weights` to exp(values - peak), for one stretch.

    Gives their sum, that of each times its logarithm, and how many are not 0.
    """
    total = gaps = size = F(0)
    for i in range(len(values)):
        gap, possible = max(values[i] - peak, F(-80)), F(values[i] > IMPOSSIBLE)
        weights[i] = weight = exp(gap) * possible
        total += weight
        gaps += weight * gap
        size += possible
    return total, gaps, size


@compiled
def keep(
    values: Array,
    ids: Array,
    weights: Array,
    low: F,
    high: F,
    ties: int,
    out: Array,
    out_ids: Array,
) -> tuple[int, float, F, int]:
    """Copy out the tokens from `low` to `high`, with only the first `ties` of those at `low`.

    Gives how many, their weight, the least value among them, and the last id at `low`.
    The output may be the input.
    """
    count, mass, least, last = 0, 0.0, F(np.inf), -1
    for start in range(0, len(values), _BLOCK):
        bits = _within(values, start, low, high)
        while bits:
            at, bits = _take_first(start, bits)
            value = values[at]
            if value == low:
                if not ties:
                    continue
                ties, last = ties - 1, ids[at]
            mass, least = mass + weights[at], min(least, value)
            out[count], out_ids[count] = value, ids[at]
            count += 1
    return count, mass, least, last


@compiled
def _measure_from(keys: Array, weights: Array, low: F) -> tuple[float, int]:
    """The weight and the number of the keys that reach `low`."""
    mass, count = 0.0, 0
    for start in range(0, len(keys), STRETCH):
        block, own = keys[start : start + STRETCH], weights[start:]
        own_mass = own_count = F(0)
        for i in range(len(block)):
            reaches = F(block[i] >= low)
            own_mass += own[i] * reaches
            own_count += reaches
        mass, count = mass + float(own_mass), count + int(own_count)
    return mass, count


@compiled
def quantile(keys: Array, weights: Array, peak: F, wanted: float, room: Array) -> tuple[F, float]:
    """The highest key from which the weights add up to `wanted`, and the weight above that key.

    The plain way is to sort by key. This is a bisection: it steps down from the peak until it has
    enough, and then halves the interval, copying out what is left in it whenever that is little.
    """
    low, high, above = LOWEST, np.nextafter(peak, F(np.inf)), 0.0
    dropped, from_low, from_high, step = 0.0, len(keys), 0, 4.0
    while True:
        if low == LOWEST and peak - step > LOWEST:
            pivot, step = F(peak - step), 2 * step
        else:
            pivot = F((np.float64(low) + high) / 2)
        if not low < pivot < high:
            return low, above
        mass, count = _measure_from(keys, weights, pivot)
        if dropped + mass >= wanted:
            low, from_low = pivot, count
        else:
            high, from_high, above = pivot, count, dropped + mass
        if 32 * (from_low - from_high) < len(keys):
            count, last = 0, np.nextafter(high, IMPOSSIBLE)
            for start in range(0, len(keys), _BLOCK):
                bits = _within(keys, start, low, last)
                while bits:
                    at, bits = _take_first(start, bits)
                    room[0, count], room[1, count] = keys[at], weights[at]
                    count += 1
            keys, weights = room[0, :count], room[1, :count]
            dropped, from_low, from_high = above, count, 0


@compiled
def _splitmix(key: U, token: int) -> U:
    """Without its last step, which leaves the top 31 bits as they are."""
    bits = key + (U(token) + U(1)) * U(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> U(30))) * U(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> U(27))) * U(0x94D049BB133111EB)


@compiled
def _gumbel(key: U, token: int) -> float:
    bits = _splitmix(key, token)
    uniform = (np.int64((bits ^ (bits >> U(31))) >> U(12)) + 0.5) * 2.0**-52
    return -math.log(-math.log(uniform))


@compiled
def _may_win(key: U, token: int, weight: F, factor: F) -> bool:
    rest = F(np.int32(~_splitmix(key, token) >> U(40)))  # no more than 2**24 times 1 - u
    return bool((rest <= weight * factor) & (weight > 0))


@compiled
def draw(values: Array, ids: Array, weights: Array, peak: F, likeliest: int, key: U) -> int:
    """`noise.draw`, with the two logarithms taken only for the few tokens that could win.

    A token of weight w and uniform noise u beats a score s only if -log(u) <= w * exp(-s), and
    so only if 1 - u is as small.
    """
    winner, best = likeliest, _gumbel(key, likeliest)
    factor = F(2**24 * 1.01 * math.exp(-best))
    for start in range(0, len(values), 4 * _BLOCK):
        tokens, own, found = ids[start : start + 4 * _BLOCK], weights[start:], False
        for i in range(len(tokens)):
            found |= _may_win(key, tokens[i], own[i], factor)
        for i in range(len(tokens) if found else 0):
            if _may_win(key, tokens[i], own[i], factor):
                score = (np.float64(values[start + i]) - peak) + _gumbel(key, tokens[i])
                if score > best:
                    winner, best = tokens[i], score
                    factor = F(2**24 * 1.01 * math.exp(-best))
    return winner
