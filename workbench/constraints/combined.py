"""The matchers of `a & b`, `a | b` and `a + b`."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from workbench.constraints.matcher import Fault, Matcher, describe_bytes
from workbench.text.token_set import Mask

Part = tuple[Matcher[Any], Any]


class _PairMatcher(Matcher[tuple[Any, Any]]):
    """By default, a byte may come if any of the parts that are still alive allows it."""

    def __init__(self, left: Matcher[Any], right: Matcher[Any]) -> None:
        super().__init__(left.vocab)
        self._left, self._right = left, right
        self.initial = left.initial, right.initial

    def _parts(self, state: tuple[Any, Any]) -> list[Part]:
        pairs = zip((self._left, self._right), state, strict=True)
        return [(matcher, own) for matcher, own in pairs if own is not None]

    def _text_mask(self, state: tuple[Any, Any]) -> Mask:
        mask = self.no_tokens()
        for matcher, own in self._parts(state):
            mask |= matcher.mask(own)
        return mask

    def next_bytes(self, state: tuple[Any, Any]) -> bytes:
        return bytes(sorted(set(b"".join(m.next_bytes(own) for m, own in self._parts(state)))))

    def expected(self, state: tuple[Any, Any]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(e for m, own in self._parts(state) for e in m.expected(own)))

    def place(self, state: tuple[Any, Any]) -> str | None:
        return next(filter(None, (m.place(own) for m, own in self._parts(state))), None)

    def fault(self, state: tuple[Any, Any]) -> Fault | None:
        return next(filter(None, (m.fault(own) for m, own in self._parts(state))), None)


class EitherMatcher(_PairMatcher):
    """A state has each side's, or None for a side that has refused the text."""

    def step(self, state: tuple[Any, Any], byte: int) -> tuple[Any, Any] | None:
        left = None if state[0] is None else self._left.step(state[0], byte)
        right = None if state[1] is None else self._right.step(state[1], byte)
        return None if left is None and right is None else (left, right)

    def accepts(self, state: tuple[Any, Any]) -> bool:
        return any(matcher.accepts(own) for matcher, own in self._parts(state))


class BothMatcher(_PairMatcher):
    """Each side sees a way to end, but it may not be the same way: dead ends are possible."""

    def step(self, state: tuple[Any, Any], byte: int) -> tuple[Any, Any] | None:
        left = self._left.step(state[0], byte)
        right = None if left is None else self._right.step(state[1], byte)
        return None if right is None else (left, right)

    def accepts(self, state: tuple[Any, Any]) -> bool:
        return self._left.accepts(state[0]) and self._right.accepts(state[1])

    def _text_mask(self, state: tuple[Any, Any]) -> Mask:
        return self._left.mask(state[0]) & self._right.mask(state[1])

    def next_bytes(self, state: tuple[Any, Any]) -> bytes:
        right = self._right.next_bytes(state[1])
        return bytes(byte for byte in self._left.next_bytes(state[0]) if byte in right)

    def expected(self, state: tuple[Any, Any]) -> tuple[str, ...]:
        return describe_bytes(self.next_bytes(state))


class ThenMatcher(_PairMatcher):
    """A state is the left side's, and one of the right's for each place where the left can end."""

    def __init__(self, left: Matcher[Any], right: Matcher[Any]) -> None:
        super().__init__(left, right)
        self.initial = self._opened(left.initial, frozenset())
        self._right_tokens = lru_cache(1 << 16)(self._list_right_tokens)
        if not right.accepts(right.initial):
            self.final_bytes = right.final_bytes

    def _opened(self, left: Any, rights: frozenset[Any]) -> tuple[Any, frozenset[Any]]:
        if left is not None and self._left.accepts(left):
            rights |= {self._right.initial}
        return left, rights

    def _parts(self, state: tuple[Any, Any]) -> list[Part]:
        left: list[Part] = [] if state[0] is None else [(self._left, state[0])]
        return left + [(self._right, own) for own in state[1]]

    def step(self, state: tuple[Any, Any], byte: int) -> tuple[Any, Any] | None:
        left = None if state[0] is None else self._left.step(state[0], byte)
        rights = frozenset(self._right.step(own, byte) for own in state[1]) - {None}
        return None if left is None and not rights else self._opened(left, rights)

    def accepts(self, state: tuple[Any, Any]) -> bool:
        return any(self._right.accepts(own) for own in state[1])

    def _text_mask(self, state: tuple[Any, Any]) -> Mask:
        mask = super()._text_mask(state)
        if state[0] is not None:
            mask[[t for node in self._seams(state[0]) for t in self._right_tokens(node)]] = True
        return mask

    def _list_right_tokens(self, node: int) -> list[int]:
        return list(self._right.tokens_below(self._right.initial, node))

    def _seams(self, state: Any) -> Iterator[int]:
        """The trie nodes at which the left side can end, inside a token that the right goes on."""
        end, byte, depth = self.trie.end, self.trie.byte, self.trie.depth
        stack, skip_to = [state], 0
        for node, is_seam in self._ways_to_seams:
            if node < skip_to:
                continue
            del stack[depth.item(node) :]
            following = self._left.step(stack[-1], byte.item(node))
            if following is None:
                skip_to = end.item(node)
                continue
            stack.append(following)
            if is_seam and self._left.accepts(following):
                yield node

    @cached_property
    def _ways_to_seams(self) -> list[tuple[int, bool]]:
        """The nodes that could be seams, judged by the bytes on both sides, and their ancestors."""
        trie = self.trie
        opening = np.isin(trie.byte, list(self._right.next_bytes(self._right.initial)))
        seams = np.zeros(len(trie), dtype=np.bool_)
        seams[trie.parent[opening]] = True
        seams &= np.isin(trie.byte, list(self._left.final_bytes))
        seams[0] = False
        before = np.concatenate([[0], np.cumsum(seams)])
        nodes = np.flatnonzero(before[trie.end] > before[:-1])[1:]
        return list(zip(nodes.tolist(), seams[nodes].tolist(), strict=True))
