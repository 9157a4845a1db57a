"""llguidance's matcher, which is mutable and never raises, behind questions about immutable texts.

Copying the matcher costs more the longer the text is. So a few are kept as cursors, and the nearest
one is moved to the text that is asked about.
"""

import json
import re
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import llguidance

from workbench.constraints.schema.text import Text
from workbench.errors import ConstraintError
from workbench.text.vocabulary import Vocabulary

_QUOTATION = re.compile(r"\s*\d*\s*\||\s*\^+\s*$")
_PREAMBLE = re.compile(r"^(at \d+\(\d+\): )?(failed to compile JSON schema: )?")
_CURSORS_KEPT = 64
_NEAR_ENOUGH = 32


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


class _Cursor(NamedTuple):
    matcher: Any
    text: Text
    floor: int
    """It never rolls back past its last mask, which llguidance may have cached by position."""


class Cursors:
    """A pool of llguidance matchers for one schema, each at the end of some text.

    `near` is the key of a text at which a cursor is likely to be, and which the one asked about
    extends.
    """

    def __init__(self, vocab: Vocabulary, schema: dict[str, Any]) -> None:
        self._tokens, self._pristine = start_matcher(vocab, schema)
        self._pool: dict[bytes, _Cursor] = {}
        _checked(self._pristine)

    def _take(self, text: Text, near: bytes) -> tuple[Any, int]:
        """A matcher at the text, and its floor. It is out of the pool while it is in use."""
        if cursor := self._pool.pop(text.key, None):
            return cursor.matcher, cursor.floor
        if cursor := self._pool.pop(near, None):
            shared = cursor.text.length
        else:
            cursor, shared = self._take_nearest(text)
            if shared < cursor.text.length:
                cursor.matcher.rollback(cursor.text.length - shared)
        cursor.matcher.consume_tokens(self._tokens(text.since(shared)))
        return cursor.matcher, cursor.floor

    def _take_nearest(self, text: Text) -> tuple[_Cursor, int]:
        best, most = None, 0
        for key, cursor in reversed(self._pool.items()):
            shared = cursor.text.shared(text, max(cursor.floor, most + (best is not None)))
            if shared is not None:
                best, most = key, shared
                if text.length - shared <= _NEAR_ENOUGH:
                    break
        if best is None:
            return _Cursor(self._pristine.deep_copy(), Text(), 0), 0
        return self._pool.pop(best), most

    def _keep(self, matcher: Any, text: Text, floor: int) -> None:
        self._pool[text.key] = _Cursor(_checked(matcher), text, floor)
        if len(self._pool) > _CURSORS_KEPT:
            del self._pool[next(iter(self._pool))]

    def ask(self, text: Text, near: bytes, question: str) -> Any:
        """Call one of the matcher's methods at the text."""
        matcher, _ = self._take(text, near)
        answer = getattr(matcher, question)()
        self._keep(matcher, text, text.length)
        return answer

    def allows(self, text: Text, near: bytes, data: bytes | None) -> bool:
        """Whether these bytes, or with None the end, can follow the text."""
        matcher, floor = self._take(text, near)
        if data is None:
            allowed = matcher.is_accepting()
        else:
            allowed = matcher.validate_tokens(self._tokens(data)) == len(data)
        self._keep(matcher, text, floor)
        return bool(allowed)


def _checked(matcher: Any) -> Any:
    """The matcher, unless it has failed: it would allow only EOS, as at a normal end."""
    if matcher.is_error():
        raise ConstraintError(f"the JSON Schema cannot be enforced: {reason(matcher)}")
    return matcher


def reason(matcher: Any) -> str:
    """llguidance's error, without its quotation of the grammar that we wrapped the schema in."""
    lines = [line for line in matcher.get_error().splitlines() if not _QUOTATION.match(line)]
    return _PREAMBLE.sub("", " ".join(map(str.strip, lines))).removesuffix(" <non-verbose/>")[:400]
