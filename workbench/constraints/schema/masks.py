"""The matcher of a schema: a byte may come if both llguidance and the scanner allow it."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.constraints.alphabet import byte_alphabet
from workbench.constraints.matcher import MAX_FORCED_BYTES, Fault, Matcher
from workbench.constraints.schema.causes import Causes
from workbench.constraints.schema.cursors import Cursors
from workbench.constraints.schema.expected import expected
from workbench.constraints.schema.guards import Guard, GuardState
from workbench.constraints.schema.judge import Judge
from workbench.constraints.schema.locate import write_path
from workbench.constraints.schema.scanner import AFTER_VALUE, IN_ATOM, IN_KEY, IN_STRING, Scan
from workbench.constraints.schema.suspects import may_overflow, suspects_of
from workbench.constraints.schema.text import Text
from workbench.constraints.table import StepTable
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary

_MASKS_KEPT = 64
_TABLES_KEPT = 8
_LAST_BYTES = {"object": b"}", "array": b"]", "string": b'"'}


class SchemaMatcher(Matcher[Scan]):
    """Masks from the loosened schema. A whole text is accepted only if the judge agrees."""

    initial = Scan(Text())
    max_cached_states = 512  # a state holds its whole text, so it recurs only in another branch

    def __init__(
        self,
        vocab: Vocabulary,
        schema: dict[str, Any],
        judge: Judge,
        causes: Causes,
        second_judge: Callable[[bytes], Fault | None] | None = None,
    ) -> None:
        super().__init__(vocab)
        self._cursors, self._suspects = Cursors(vocab, schema), suspects_of(self.trie)
        self._judge, self._second_judge = judge, second_judge
        self._causes, self._scanner = causes, causes.scanner
        self._guarding = self._scanner.guards.needed
        # Only here can the two each see a way on, and yet have none in common.
        self._may_stick = self._guarding or any(
            "patternProperties" in inner for inner in judge.references.subschemas
        )
        self._verdict = lru_cache(256)(self._judge_text)
        self._allowed = lru_cache(_MASKS_KEPT)(self._compute_allowed)
        self._unpacked = lru_cache(_MASKS_KEPT)(_unpack)  # most masks come again and again
        self._guard_mask = lru_cache(_MASKS_KEPT)(self._compute_guard_mask)
        self._table = lru_cache(_TABLES_KEPT)(
            lambda guard: StepTable(self.trie, byte_alphabet(), guard.step)
        )
        self._last_mask: tuple[Scan, Mask] | None = None
        self.final_bytes = _LAST_BYTES.get(str(schema.get("type")), b'}]"0123456789el')

    def step(self, state: Scan, byte: int) -> Scan | None:
        return self.feed(state, bytes([byte]))

    def feed(self, state: Scan, data: bytes) -> Scan | None:
        if not self._cursors.allows(state.text, state.near, data):
            return None
        return self._scanner.feed(state, data)

    def feed_token(self, state: Scan, token: int) -> Scan | None:
        last, data = self._last_mask, self.vocab.text_bytes[token]
        if data and last and last[0] is state and last[1][token]:
            return self._scanner.feed(state, data)  # llguidance has just allowed it
        return super().feed_token(state, token)

    def _is_whole(self, state: Scan) -> bool:
        return (
            state.frame is None
            and state.mode in (IN_ATOM, AFTER_VALUE)
            and self._cursors.allows(state.text, state.near, None)
        )

    def _judge_text(self, state: Scan) -> Fault | None:
        text = state.text.since(0)
        return self._judge.fault(text) or (self._second_judge(text) if self._second_judge else None)

    def accepts(self, state: Scan) -> bool:
        return self._is_whole(state) and self._verdict(state) is None

    def fault(self, state: Scan) -> Fault | None:
        if self._is_whole(state):
            return self._verdict(state)
        if self.can_continue(state):
            return None
        written = state.written()
        what = "key that is allowed and unused" if state.mode == IN_KEY else "valid value"
        begins = f" begins with {written.decode(errors='replace'):.60}" if written else " can come"
        reason = f"{self.place(state)}, no {what}{begins}"
        return Fault(len(written), 0, reason, atomic=state.mode == IN_STRING)

    def _compute_allowed(self, state: Scan) -> Mask:
        return self._unpacked(self._cursors.ask(state.text, state.near, "compute_bitmask"))

    def _compute_guard_mask(self, guard: Guard, state: GuardState) -> Mask:
        return self._table(guard).mask(state)

    def _text_mask(self, state: Scan) -> Mask:
        mask = self._allowed(state)[: len(self.vocab)]
        if state.guard:
            mask = mask & self._guard_mask(*state.guard)
        feed, spelling = self._scanner.feed, self.vocab.text_bytes
        suspects = self._suspects.among(mask, state, self._guarding)
        if refused := [token for token in suspects if not feed(state, spelling[token] or b"")]:
            mask = mask.copy()
            mask[refused] = False
        self._last_mask = state, mask
        return mask

    def _following(self, state: Scan) -> Iterator[int]:
        allowed = self._allowed(state)[len(self.vocab) : len(self.vocab) + 255]
        tries_all = state.guard or (state.mode == IN_ATOM and may_overflow(state.written()))
        for byte in np.flatnonzero(allowed).tolist():
            if not (tries_all or byte in b'",') or self._scanner.feed(state, bytes([byte])):
                yield byte

    def next_bytes(self, state: Scan) -> bytes:
        return bytes(self._following(state))

    def can_continue(self, state: Scan) -> bool:
        may_stick = self._may_stick and (self._guarding or state.mode == IN_KEY)
        if may_stick or self._is_whole(state):
            return next(self._following(state), None) is not None
        return True

    def forced_bytes(self, state: Scan) -> bytes:
        forced = bytes(self._cursors.ask(state.text, state.near, "compute_ff_bytes"))
        forced = forced[:MAX_FORCED_BYTES]
        if not self._may_stick:
            return forced
        after = self._scanner.feed(state, forced)
        if after is None:
            return b""
        while after and after.guard and len(forced) < MAX_FORCED_BYTES:
            only = after.guard[0].next_bytes(after.guard[1])
            if after := self.feed(after, only) if len(only) == 1 else None:
                forced += only
        return forced

    def expected(self, state: Scan) -> tuple[str, ...]:
        return expected(self, self._scanner, state)

    def place(self, state: Scan) -> str:
        return f"at {write_path(state.path())}"

    def cause(self, state: Scan, refused: bytes) -> str | None:
        return self._causes.cause(self, state, refused)


def _unpack(bits: bytes) -> Mask:
    return np.unpackbits(np.frombuffer(bits, dtype=np.uint8), bitorder="little").view(np.bool_)
