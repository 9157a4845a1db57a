"""The inner loops, compiled by Numba. Importing this module is slow, so it happens on first use.

The loops read a transition table that has holes. They never fill one: they report where they
stalled, and are called again for those places once Python has filled them in.
"""

import numpy as np

from workbench.jit import compiled

Array = np.ndarray

# Entries of a transition table, besides the numbers of real states.
UNKNOWN, DEAD = -1, 0
# Verdicts on a token.
REFUSED, ALLOWED, UNDECIDED = 0, 1, 2


@compiled
def _inside_character(
    table: Array, marked: Array, state: int, partial: int, reach_offsets: Array, reach: Array
) -> tuple[int, int]:
    """Where an unfinished character can lead, unmarked if possible; and if UNKNOWN, the symbol."""
    best, missing = DEAD, -1
    for index in range(reach_offsets[partial], reach_offsets[partial + 1]):
        target = table[state, reach[index]]
        if target > DEAD and not marked[target]:
            return target, -1
        if target == UNKNOWN:
            missing = reach[index]
        best = max(best, target)
    return (best, -1) if missing < 0 else (UNKNOWN, missing)


@compiled
def walk_trie(
    trie: tuple[Array, Array, Array, Array],
    alphabet: tuple[Array, Array, Array],
    table: Array,
    marked: Array,
    pending: Array,
    verdicts: Array,
    stalled: Array,
    stack: Array,
) -> int:
    """Strike out of `verdicts` each subtree at whose root the automaton dies.

    Its tokens are UNDECIDED if a marked state lay on the way, and otherwise REFUSED. A row of
    `pending` or `stalled` is (state, symbol, partial, exited, first node, end node). `stack` is
    room for a row at each depth. Returns how many rows were written to `stalled`.
    """
    byte, depth, end, first = trie
    decoder, reach_offsets, reach = alphabet
    count = 0
    for row in range(len(pending)):
        node, stop = pending[row, 4], pending[row, 5]
        level = depth[node] - 1
        stack[level, 0], stack[level, 1] = pending[row, 0], pending[row, 2]
        stack[level, 2] = pending[row, 3]
        while node < stop:
            level = depth[node]
            state, partial, exited = stack[level - 1, 0], stack[level - 1, 1], stack[level - 1, 2]
            symbol, next_partial, target = decoder[partial, byte[node]], 0, DEAD
            if symbol >= 0:
                target = table[state, symbol]
            elif symbol < -1:
                next_partial = ~symbol
                target, symbol = _inside_character(
                    table, marked, state, next_partial, reach_offsets, reach
                )
            if target > DEAD:
                target = state if next_partial else target
                stack[level, 0], stack[level, 1] = target, next_partial
                stack[level, 2] = exited | marked[target]
                node += 1
                continue
            if target == UNKNOWN:
                stalled[count, 0], stalled[count, 1], stalled[count, 2] = state, symbol, partial
                stalled[count, 3], stalled[count, 4], stalled[count, 5] = exited, node, end[node]
                count += 1
            else:
                verdicts[first[node] : first[end[node]]] = UNDECIDED if exited else REFUSED
            node = end[node]
    return count


@compiled
def run_tokens(
    flat: tuple[Array, Array],
    alphabet: tuple[Array, Array, Array],
    table: Array,
    marked: Array,
    start: int,
    start_partial: int,
    tokens: Array,
    verdicts: Array,
    stalled: Array,
) -> int:
    """Run each of `tokens` that has a negative verdict, and give it one unless it stalls.

    It is UNDECIDED if it ends in a marked state. A row of `stalled` starts with (state, symbol).
    Returns how many rows were written.
    """
    data, offsets = flat
    decoder, reach_offsets, reach = alphabet
    count = 0
    for index in range(len(tokens)):
        if verdicts[index] >= 0:
            continue
        state, partial, target, symbol = start, start_partial, start, 0
        for offset in range(offsets[tokens[index]], offsets[tokens[index] + 1]):
            symbol, partial, target = decoder[partial, data[offset]], 0, DEAD
            if symbol >= 0:
                target = table[state, symbol]
            elif symbol < -1:
                partial = ~symbol
                target, symbol = _inside_character(
                    table, marked, state, partial, reach_offsets, reach
                )
            if target <= DEAD:
                break
            state = state if partial else target
        if target == UNKNOWN:
            stalled[count, 0], stalled[count, 1] = state, symbol
            count += 1
        else:
            verdicts[index] = REFUSED if not target else UNDECIDED if marked[target] else ALLOWED
    return count


@compiled
def follow_text(
    trie: tuple[Array, Array, Array, Array], text: Array, starts: Array, found: Array
) -> None:
    """Set in `found` each spelling that `text` has at one of `starts`. A negative ends the text."""
    byte, _, end, first = trie
    roots = np.zeros(256, dtype=np.int32)
    child = 1
    while child < end[0]:
        roots[byte[child]] = child
        child = end[child]
    for position in starts:
        node = roots[text[position]] if text[position] >= 0 else 0
        while node:
            found[first[node] : first[node + 1]] = True
            position += 1
            child = node + 1
            while child < end[node] and byte[child] < text[position]:
                child = end[child]
            node = child if child < end[node] and byte[child] == text[position] else 0


@compiled
def classify(
    trie: tuple[Array, Array, Array, Array], decoder: Array, classes: Array, firsts: Array
) -> int:
    """Put spellings that decode to the same symbols in one class, and note the first of each.

    Returns the number of classes, or 0 if they are too many for `firsts`.
    """
    byte, depth, _, first = trie
    size = 8 * len(firsts)
    # A hash table from (sequence, decoder entry) to a longer sequence, which is its slot plus 1.
    keys, class_of = np.zeros(size, dtype=np.int64), np.full(size + 2, -1)
    stack, invalid, used, count = np.zeros((depth.max() + 1, 2), dtype=np.int64), size + 1, 0, 0
    for node in range(1, len(byte)):
        before, partial = stack[depth[node] - 1, 0], stack[depth[node] - 1, 1]
        entry, sequence = decoder[partial, byte[node]], invalid
        if entry != -1 and before != invalid:
            key = ((before + 1) << 32) + entry
            slot = (before * 40503 + entry * 9973) % size
            while keys[slot] and keys[slot] != key:
                slot = (slot + 1) % size
            used += keys[slot] == 0
            keys[slot], sequence = key, slot + 1
        inside = entry < -1 and sequence != invalid
        stack[depth[node], 0] = before if inside else sequence
        stack[depth[node], 1] = ~entry if inside else 0
        if count == len(firsts) or 2 * used > size:
            return 0
        for spelling in range(first[node], first[node + 1]):
            if class_of[sequence] < 0:
                class_of[sequence], firsts[count] = count, spelling
                count += 1
            classes[spelling] = class_of[sequence]
    return count
