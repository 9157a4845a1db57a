"""From the bytes that a constraint forces to the tokens that are safe to force.

Encoding the bytes alone nearly always ends on a token that the model would not have written: where
`name"` is forced and `":` is one token, it has learnt `name`, `":`. So a token is held back if any
allowed token could start inside or before it and reach beyond the forced bytes. A tokenizer finds
its added tokens first, so one such as `<think>` gives way only to another added token.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from workbench.constraints.matcher import Matcher
from workbench.constraints.named_tokens import ESCAPE
from workbench.errors import InputError
from workbench.text.vocabulary import Vocabulary

_TEXT_OR_ESCAPE = re.compile(rb"[^\xff]+|\xff[^\xff]*\xff?")


def forced_tokens(matcher: Matcher[Any], state: Any) -> list[int]:
    data = matcher.forced_bytes(state)
    if not data:
        return []
    vocab, spelt = matcher.vocab, list(_spell(matcher, data))
    safe = _safe_length(matcher, state, data, spelt)
    tokens, length = [], 0
    for token, written in spelt:
        length += len(written)
        if length > safe or (token in vocab.eos_ids and token not in matcher.escapes):
            break
        tokens.append(token)
    return tokens


def _safe_length(
    matcher: Matcher[Any], state: Any, data: bytes, spelt: list[tuple[int, bytes]]
) -> int:
    """The first offset at which a token could start that goes beyond the end."""
    tokenizer, length, after_added = matcher.vocab.tokenizer, 0, 0
    added = set(tokenizer.markers.values()) if tokenizer else set()
    for token, written in spelt:
        length += len(written)
        after_added = length if token in added else after_added
    after = matcher.feed(state, data)
    for offset in range(max(0, len(data) - matcher.trie.height), len(data)):
        node = matcher.trie.find(data[offset:])
        longer = () if node is None else matcher.tokens_below(after, node)
        if any(offset >= after_added or token in added for token in longer):
            return offset
    return len(data)


def _spell(matcher: Matcher[Any], data: bytes) -> Iterator[tuple[int, bytes]]:
    """The tokens for the bytes, each with its share of them, as far as tokens can be found."""
    vocab, named = matcher.vocab, {escape: token for token, escape in matcher.escapes.items()}
    for piece in _TEXT_OR_ESCAPE.findall(data) if named else [data]:
        if piece in named:
            yield named[piece], piece
            continue
        tokens = [] if named and piece.startswith(ESCAPE) else _spell_text(vocab, piece)
        for token in tokens:
            if token in matcher.escapes:  # it would not be read as text
                return
            yield token, vocab[token]
        if vocab.table.join(tokens) != piece:
            return


def _spell_text(vocab: Vocabulary, data: bytes) -> list[int]:
    """The tokenizer's tokens for the whole characters, between any parts of characters."""
    start, end = len(data) - len(data.lstrip(bytes(range(0x80, 0xC0)))), len(data)
    try:
        data[start:].decode()
    except UnicodeDecodeError as error:
        end = start + error.start
    tokens: list[int] = []
    # Where no tokens spell a piece exactly, the masks must find those that go beyond it.
    with contextlib.suppress(InputError):
        for piece in (data[:start], data[start:end], data[end:]):
            tokens += vocab.to_tokens(piece)
    return tokens
