"""Matchers that run others side by side: those of `a & b` and `a | b`, and of named tokens."""

from abc import abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any, TypeVar

from workbench.constraints.matcher import MAX_FORCED_BYTES, Fault, Matcher, describe_bytes
from workbench.constraints.named_tokens import ESCAPE
from workbench.text.token_set import Mask

S = TypeVar("S", bound=Hashable)

Part = tuple[Matcher[Any], Any]
Pair = tuple[Any, Any]


class UnionMatcher(Matcher[S]):
    """A matcher that allows a byte if any of its live parts does."""

    @abstractmethod
    def _parts(self, state: S) -> list[Part]: ...

    def _text_mask(self, state: S) -> Mask:
        mask = self.no_tokens()
        for matcher, own in self._parts(state):
            mask |= matcher.mask(own)
        return mask

    def next_bytes(self, state: S) -> bytes:
        return bytes(sorted(set(b"".join(m.next_bytes(own) for m, own in self._parts(state)))))

    def can_continue(self, state: S) -> bool:
        return any(matcher.can_continue(own) for matcher, own in self._parts(state))

    def forced_bytes(self, state: S) -> bytes:
        forced = b""
        while len(forced) < MAX_FORCED_BYTES and not self.accepts(state):
            going_on = [(m, own) for m, own in self._parts(state) if m.can_continue(own)]
            # One part by itself may know a whole run, which is quicker than a byte at a time.
            run = going_on[0][0].forced_bytes(going_on[0][1]) if len(going_on) == 1 else b""
            if not run and len(run := self.next_bytes(state)) != 1:
                break
            following = self.feed(state, run)
            assert following is not None
            forced, state = forced + run, following
        return forced[:MAX_FORCED_BYTES]

    def expected(self, state: S) -> tuple[str, ...]:
        return tuple(dict.fromkeys(e for m, own in self._parts(state) for e in m.expected(own)))

    def place(self, state: S) -> str | None:
        return next(filter(None, (m.place(own) for m, own in self._going_on(state))), None)

    def cause(self, state: S, refused: bytes) -> str | None:
        """The cause given by the only part that could go on. With several, none is all of it."""
        parts = self._going_on(state)
        return parts[0][0].cause(parts[0][1], refused) if len(parts) == 1 else None

    def _going_on(self, state: S) -> list[Part]:
        parts = self._parts(state)
        return [(matcher, own) for matcher, own in parts if matcher.can_continue(own)] or parts

    def fault(self, state: S) -> Fault | None:
        return next(filter(None, (m.fault(own) for m, own in self._parts(state))), None)


class EitherMatcher(UnionMatcher[Pair]):
    """The matcher of `a | b`. A state has each side's, or None for one that has refused."""

    def __init__(self, left: Matcher[Any], right: Matcher[Any]) -> None:
        super().__init__(left.vocab)
        self._left, self._right = left, right
        self.initial = left.initial, right.initial
        self.final_bytes = bytes({*left.final_bytes, *right.final_bytes})

    def _parts(self, state: Pair) -> list[Part]:
        pairs = zip((self._left, self._right), state, strict=True)
        return [(matcher, own) for matcher, own in pairs if own is not None]

    def step(self, state: Pair, byte: int) -> Pair | None:
        return self.feed(state, bytes([byte]))

    def feed(self, state: Pair, data: bytes) -> Pair | None:
        left = None if state[0] is None else self._left.feed(state[0], data)
        right = None if state[1] is None else self._right.feed(state[1], data)
        return None if left is None and right is None else (left, right)

    def accepts(self, state: Pair) -> bool:
        return any(matcher.accepts(own) for matcher, own in self._parts(state))


class BothMatcher(Matcher[Pair]):
    """The matcher of `a & b`. It can meet a dead end: each side may see a different way to end."""

    def __init__(self, left: Matcher[Any], right: Matcher[Any]) -> None:
        super().__init__(left.vocab)
        self._left, self._right = left, right
        self.initial = left.initial, right.initial
        self.final_bytes = bytes({*left.final_bytes} & {*right.final_bytes})

    def step(self, state: Pair, byte: int) -> Pair | None:
        return self.feed(state, bytes([byte]))

    def feed(self, state: Pair, data: bytes) -> Pair | None:
        left = self._left.feed(state[0], data)
        right = None if left is None else self._right.feed(state[1], data)
        return None if right is None else (left, right)

    def accepts(self, state: Pair) -> bool:
        return self._left.accepts(state[0]) and self._right.accepts(state[1])

    def _text_mask(self, state: Pair) -> Mask:
        return self._left.mask(state[0]) & self._right.mask(state[1])

    def next_bytes(self, state: Pair) -> bytes:
        right = self._right.next_bytes(state[1])
        return bytes(byte for byte in self._left.next_bytes(state[0]) if byte in right)

    def expected(self, state: Pair) -> tuple[str, ...]:
        options = self.next_bytes(state)
        for side, own in zip((self._left, self._right), state, strict=True):
            if side.next_bytes(own) == options:  # it has better words than the bytes
                return side.expected(own)
        return describe_bytes(options)

    def place(self, state: Pair) -> str | None:
        return self._left.place(state[0]) or self._right.place(state[1])

    def cause(self, state: Pair, refused: bytes) -> str | None:
        if self._left.step(state[0], refused[0]) is None:
            return self._left.cause(state[0], refused)
        return self._right.cause(state[1], refused)

    def fault(self, state: Pair) -> Fault | None:
        return self._left.fault(state[0]) or self._right.fault(state[1])


class NamedTokenMatcher(UnionMatcher[Any]):
    """A whole constraint's matcher, for which the named tokens are escapes and not text."""

    def __init__(
        self, inner: Matcher[Any], names: Collection[str], escapes: Mapping[int, bytes]
    ) -> None:
        super().__init__(inner.vocab)
        self._inner, self.initial = inner, inner.initial
        self.names, self.escapes = names, escapes
        # Tokens with the byte 0xFF, from which a model could spell an escape.
        self._forgeries = frozenset(i for i, own in enumerate(self.vocab) if ESCAPE in own)
        self._not_text = [*self._forgeries, *escapes]

    def _parts(self, state: Any) -> list[Part]:
        return [(self._inner, state)]

    def step(self, state: Any, byte: int) -> Any:
        return self._inner.step(state, byte)

    def feed(self, state: Any, data: bytes) -> Any:
        return self._inner.feed(state, data)

    def feed_token(self, state: Any, token: int) -> Any:
        if token in self.escapes:
            return self.feed(state, self.escapes[token])
        return None if token in self._forgeries else super().feed_token(state, token)

    def accepts(self, state: Any) -> bool:
        return self._inner.accepts(state)

    def _text_mask(self, state: Any) -> Mask:
        mask = self._inner.mask(state).copy()
        mask[self._not_text] = False
        if self._inner.step(state, ESCAPE[0]) is not None:
            for token, escape in self.escapes.items():
                mask[token] = self.feed(state, escape) is not None
        return mask

    def tokens_below(self, state: Any, node: int) -> Iterator[int]:
        return (t for t in self._inner.tokens_below(state, node) if t not in self._not_text)
