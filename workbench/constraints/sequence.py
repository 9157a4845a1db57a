"""Parts that follow one another: the matcher of `a + b`, `repeat` and `optional`, and a literal's.

The parts fill numbered *slots*. A state has a *thread* for each way in which the text so far can be
cut: a slot, and the state of that slot's part.

Most allowed tokens lie inside one part, and are in that part's own mask. The others cross a
*boundary*: a trie node at which the part can end. Python looks for boundaries where the bytes on
both sides allow one, and a transition table walks the trie below them from the next slot's start.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from workbench.constraints.alphabet import byte_alphabet
from workbench.constraints.combined import Part, UnionMatcher
from workbench.constraints.matcher import MAX_FORCED_BYTES, Matcher
from workbench.constraints.memo import Memo
from workbench.constraints.table import StepTable
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary

Thread = tuple[int, Any]
Boundaries = tuple[bytes, ...]
"""Arrays of trie nodes, as bytes. No node lies under another of the same array."""


class Threads(NamedTuple):
    threads: frozenset[Thread]
    complete: bool


class SequenceMatcher(UnionMatcher[Threads]):
    """Matches its parts once each, in order.

    With `rounds`, a least and a most, it repeats the first part, and a second is the separator.
    """

    def __init__(
        self, parts: Sequence[Matcher[Any]], rounds: tuple[int, int | None] | None = None
    ) -> None:
        super().__init__(parts[0].vocab)
        self._cycle, self._period = parts, len(parts)
        least, most = rounds or (1, 1)
        ending = 0 if rounds else len(parts) - 1
        # The first and the last slot after which the text may end.
        self._first_end = max(least - 1, 0) * len(parts) + ending
        self._last_end = None if most is None else (most - 1) * len(parts) + ending
        self._may_be_empty = least == 0
        start = self._settled([]) if most == 0 else self._opened(0)
        self.initial = start._replace(complete=start.complete or least == 0)
        if not parts[ending].accepts(parts[ending].initial):
            self.final_bytes = parts[ending].final_bytes
        self._boundaries = lru_cache(64)(self._find_boundaries)
        self._crossing = lru_cache(64)(self._crossing_tokens)
        self._ways = Memo(self._ways_to_boundaries)

    def _part(self, slot: int) -> Matcher[Any]:
        return self._cycle[slot % self._period]

    def _is_end(self, slot: int) -> bool:
        return slot >= self._first_end and (slot - self._first_end) % self._period == 0

    def _after(self, slot: int) -> int | None:
        """The next slot. With no most, the count stops at the least, so that states recur."""
        if self._last_end is None and slot + 1 == self._first_end + self._period:
            return self._first_end
        return None if slot == self._last_end else slot + 1

    def _rank(self, slot: int) -> int:
        """Equal for slots of which the lower allows all that the higher does."""
        return min(slot, self._first_end + (slot - self._first_end) % self._period)

    def _settled(self, threads: list[Thread]) -> Threads:
        """These threads, and a new one after each that can end."""
        lowest: dict[Thread, int] = {}
        complete = False
        for slot, own in threads:
            if lowest.get(key := (self._rank(slot), own), slot + 1) <= slot:
                continue
            lowest[key] = slot
            if self._part(slot).accepts(own):
                complete |= self._is_end(slot)
                if (following := self._after(slot)) is not None:
                    threads.append((following, self._part(following).initial))
        return Threads(frozenset((slot, own) for (_, own), slot in lowest.items()), complete)

    def _parts(self, state: Threads) -> list[Part]:
        return [(self._part(slot), own) for slot, own in sorted(state.threads, key=lambda t: t[0])]

    def step(self, state: Threads, byte: int) -> Threads | None:
        moved = [(slot, self._part(slot).step(own, byte)) for slot, own in state.threads]
        alive = [thread for thread in moved if thread[1] is not None]
        return self._settled(alive) if alive else None

    def accepts(self, state: Threads) -> bool:
        return state.complete

    def _text_mask(self, state: Threads) -> Mask:
        mask = super()._text_mask(state)
        for slot, own in state.threads:
            if (following := self._after(slot)) is not None:
                boundaries = self._boundaries(slot % self._period, own)
                mask |= self._crossing(self._earliest_alike(following), boundaries)
        return mask

    def _earliest_alike(self, slot: int) -> int:
        """A slot with the same masks. The count matters only where a token could reach the most."""
        reach = (self.trie.height + 1) * self._period
        is_far = self._last_end is None or self._last_end - slot > reach
        return slot % self._period if is_far else slot

    def _opened(self, slot: int) -> Threads:
        return self._settled([(slot, self._part(slot).initial)])

    def _crossing_tokens(self, slot: int, boundaries: Boundaries) -> Mask:
        """The tokens that go on from one of the boundaries as the start of a slot allows."""
        mask = self.no_tokens()
        for nodes in boundaries:
            mask |= self._table.mask_below(self._opened(slot), np.frombuffer(nodes, np.int32))
        return mask

    @cached_property
    def _table(self) -> StepTable[Threads]:
        return StepTable(self.trie, byte_alphabet(), self.step)

    def _find_boundaries(self, index: int, state: Any) -> Boundaries:
        """The trie nodes at which a part can end and another go on."""
        end, byte, depth = self.trie.end, self.trie.byte, self.trie.depth
        found: dict[int, list[int]] = defaultdict(list)  # by the number of boundaries above
        part, stack, skip_to = self._cycle[index], [(state, 0)], 0
        for node, is_candidate in self._ways[index]:
            if node < skip_to:
                continue
            del stack[depth.item(node) :]
            state, above = stack[-1]
            if (state := part.step(state, byte.item(node))) is None:
                skip_to = end.item(node)
            elif is_candidate and part.accepts(state):
                found[above].append(node)
                above += 1
            stack.append((state, above))
        return tuple(np.array(nodes, np.int32).tobytes() for nodes in found.values())

    def _ways_to_boundaries(self, index: int) -> list[tuple[int, bool]]:
        """The nodes that could be boundaries, by the bytes on both sides, and their ancestors."""
        trie, opening = self.trie, self.next_bytes(self._opened(index + 1))
        candidates = np.zeros(len(trie), dtype=np.bool_)
        candidates[trie.parent[np.isin(trie.byte, list(opening))]] = True
        candidates &= np.isin(trie.byte, list(self._cycle[index].final_bytes))
        candidates[0] = False
        before = np.concatenate([[0], np.cumsum(candidates)])
        nodes = np.flatnonzero(before[trie.end] > before[:-1])[1:]
        return list(zip(nodes.tolist(), candidates[nodes].tolist(), strict=True))

    def split(self, data: bytes) -> list[tuple[int, int]]:
        """The span of each slot in a text that matches. Each takes as much as the rest allows."""
        if not data and self._may_be_empty:
            return []
        tried = {(0, 0): 0}
        ends_of = cache(lambda index, start: _ends(self._cycle[index], data, start))
        stack, cuts = [(0, reversed(ends_of(0, 0)))], [0]
        while True:
            slot, ends = stack[-1]
            if (end := next(ends, None)) is None:
                del stack[-1], cuts[-1]
            elif end == len(data) and self._is_end(slot):
                return list(zip(cuts, [*cuts[1:], end], strict=True))
            elif (following := self._after(slot)) is not None:
                key = self._rank(following), end
                if following < tried.get(key, following + 1):
                    tried[key] = following
                    stack.append((following, reversed(ends_of(following % self._period, end))))
                    cuts.append(end)


def _ends(part: Matcher[Any], data: bytes, start: int) -> list[int]:
    """The offsets at which a part that begins at `start` can end."""
    state = part.initial
    ends = [start] * part.accepts(state)
    for offset in range(start, len(data)):
        if (state := part.step(state, data[offset])) is None:
            break
        if part.accepts(state):
            ends.append(offset + 1)
    return ends


class LiteralMatcher(Matcher[int]):
    """One text. A state is the number of its bytes that have come."""

    initial = 0

    def __init__(self, vocab: Vocabulary, text: bytes) -> None:
        super().__init__(vocab)
        self._text, self.final_bytes = text, text[-1:]

    def step(self, state: int, byte: int) -> int | None:
        return state + 1 if state < len(self._text) and self._text[state] == byte else None

    def accepts(self, state: int) -> bool:
        return state == len(self._text)

    def next_bytes(self, state: int) -> bytes:
        return self._text[state : state + 1]

    def forced_bytes(self, state: int) -> bytes:
        return self._text[state : state + MAX_FORCED_BYTES]

    def _text_mask(self, state: int) -> Mask:
        mask = self.no_tokens()
        for end in range(state + 1, len(self._text) + 1):
            if (node := self.trie.find(self._text[state:end])) is None:
                break
            mask[self.trie.tokens_at(node)] = True
        return mask

    def expected(self, state: int) -> tuple[str, ...]:
        return self.expected_texts(state) or super().expected(state)
