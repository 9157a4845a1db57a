"""llguidance's matcher, which is mutable and never raises, behind immutable states that do.

A state is simply the text so far. Copying llguidance's matcher costs more the longer the text is,
so a few are kept as cursors, and the nearest one behind a state is moved up to it.
"""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import llguidance
import numpy as np

from workbench.constraints.matcher import MAX_FORCED_BYTES, Fault, Matcher
from workbench.constraints.schema.judge import Judge
from workbench.constraints.schema.locate import JsonSpans, write_path
from workbench.errors import ConstraintError
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary

_QUOTATION = re.compile(r"\s*\d*\s*\||\s*\^+\s*$")
_PREAMBLE = re.compile(r"^(at \d+\(\d+\): )?(failed to compile JSON schema: )?")
_CURSORS_KEPT = 64
_LAST_BYTES = {"object": b"}", "array": b"]", "string": b'"'}


class _Tokens:
    """The vocabulary for llguidance, followed by a token for every byte and then an EOS."""

    bos_token_id = None

    def __init__(self, vocab: Vocabulary) -> None:
        self._first_byte = len(vocab)
        self.eos_token_id = len(vocab) + 256
        # llguidance takes a token that starts with 0xFF, which UTF-8 never has, as a special one.
        self.tokens = [b"\xff<%d>" % token for token in range(self.eos_token_id + 1)]
        for data, token in vocab.table.sorted_tokens:
            self.tokens[token] = self.tokens[token] if b"\xff" in data else data
        self.tokens[len(vocab) : len(vocab) + 255] = [bytes([byte]) for byte in range(255)]

    def __call__(self, data: bytes) -> list[int]:
        return [self._first_byte + byte for byte in data]


_tokenizers: WeakKeyDictionary[Vocabulary, tuple[_Tokens, Any]] = WeakKeyDictionary()


def start_matcher(vocab: Vocabulary, schema: Any) -> tuple[_Tokens, Any]:
    if vocab not in _tokenizers:
        tokens, slices = _Tokens(vocab), llguidance.LLTokenizer.json_slices()
        wrapper = llguidance.TokenizerWrapper(tokens)
        _tokenizers[vocab] = tokens, llguidance.LLTokenizer(wrapper, slices=slices)
    tokens, tokenizer = _tokenizers[vocab]
    # Without `no_forcing`, a mask would allow only one of the ways to tokenize forced text.
    grammar = f'%llguidance {{"no_forcing": true}}\nstart: %json {json.dumps(schema)}'
    # Each optional property that may come next is a few items in the parser's row.
    room = 1 + len(grammar) // 1000
    limits = llguidance.LLParserLimits(
        max_items_in_row=2000 * room,
        step_max_items=50_000 * room,
        initial_lexer_fuel=1_000_000 * room,
        step_lexer_fuel=200_000 * room,
        verbose_errors=False,
    )
    return tokens, llguidance.LLMatcher(tokenizer, grammar, log_level=0, limits=limits)


class SchemaMatcher(Matcher[bytes]):
    """Masks from the loosened schema. A whole text is accepted only if the judge agrees."""

    initial = b""

    def __init__(
        self,
        vocab: Vocabulary,
        schema: dict[str, Any],
        judge: Judge,
        second_judge: Callable[[bytes], Fault | None] | None = None,
    ) -> None:
        super().__init__(vocab)
        self._tokens, self._pristine = start_matcher(vocab, schema)
        self._cursors: dict[bytes, Any] = {}
        self._verdict = lru_cache(256)(
            lambda text: judge.fault(text) or (second_judge(text) if second_judge else None)
        )
        self._allowed = lru_cache(_CURSORS_KEPT)(self._compute_allowed)
        self.final_bytes = _LAST_BYTES.get(str(schema.get("type")), b'}]"0123456789el')
        _checked(self._pristine)

    def _take_cursor(self, text: bytes) -> tuple[bytes, Any]:
        """The cursor nearest behind the text. It is out of the pool while it is in use."""
        if text in self._cursors:
            return text, self._cursors.pop(text)
        behind = max(filter(text.startswith, self._cursors), key=len, default=None)
        if behind is None:
            return b"", self._pristine.deep_copy()
        return behind, self._cursors.pop(behind)

    def _keep_cursor(self, text: bytes, cursor: Any) -> None:
        self._cursors[text] = _checked(cursor)
        if len(self._cursors) > _CURSORS_KEPT:
            del self._cursors[next(iter(self._cursors))]

    def _ask(self, text: bytes, question: str) -> Any:
        """Move a cursor to the text, and call one of its methods."""
        place, cursor = self._take_cursor(text)
        cursor.consume_tokens(self._tokens(text[len(place) :]))
        answer = getattr(cursor, question)()
        self._keep_cursor(text, cursor)
        return answer

    def _could_follow(self, text: bytes, ending: list[int]) -> bool:
        """Tried without moving a cursor, as most such texts are never gone on with."""
        place, cursor = self._take_cursor(text)
        tokens = self._tokens(text[len(place) :]) + ending
        valid: int = cursor.validate_tokens(tokens)
        if tokens == [self._tokens.eos_token_id]:  # a matcher that has stopped validates nothing
            valid = int(cursor.is_accepting())
        self._keep_cursor(place, cursor)
        return valid == len(tokens)

    def step(self, state: bytes, byte: int) -> bytes | None:
        return self.feed(state, bytes([byte]))

    def feed(self, state: bytes, data: bytes) -> bytes | None:
        return state + data if self._could_follow(state, self._tokens(data)) else None

    def _is_whole(self, state: bytes) -> bool:
        return (
            bool(state)
            and state[-1] in self.final_bytes
            and self._could_follow(state, [self._tokens.eos_token_id])
        )

    def accepts(self, state: bytes) -> bool:
        return self._is_whole(state) and self._verdict(state) is None

    def fault(self, state: bytes) -> Fault | None:
        return self._verdict(state) if self._is_whole(state) else None

    def _compute_allowed(self, state: bytes) -> Mask:
        bits = np.frombuffer(self._ask(state, "compute_bitmask"), dtype=np.uint8)
        return np.unpackbits(bits, bitorder="little").view(np.bool_)

    def _text_mask(self, state: bytes) -> Mask:
        return self._allowed(state)[: len(self.vocab)]

    def next_bytes(self, state: bytes) -> bytes:
        allowed = self._allowed(state)[len(self.vocab) : len(self.vocab) + 255]
        return bytes(np.flatnonzero(allowed).tolist())

    def can_continue(self, state: bytes) -> bool:
        return not self._is_whole(state) or bool(self.next_bytes(state))

    def forced_bytes(self, state: bytes) -> bytes:
        return bytes(self._ask(state, "compute_ff_bytes")[:MAX_FORCED_BYTES])

    def place(self, state: bytes) -> str:
        return f"at {write_path(JsonSpans(state).path)}"


def _checked(matcher: Any) -> Any:
    """After an error llguidance allows only EOS, which would look like a normal end."""
    if matcher.is_error():
        raise ConstraintError(f"the JSON Schema cannot be enforced: {reason(matcher)}")
    return matcher


def reason(matcher: Any) -> str:
    """llguidance's error, without its quotation of the grammar that we wrapped the schema in."""
    lines = [line for line in matcher.get_error().splitlines() if not _QUOTATION.match(line)]
    return _PREAMBLE.sub("", " ".join(map(str.strip, lines)))[:400]
