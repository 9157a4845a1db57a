"""From the bytes that a constraint forces to the tokens that are safe to force.

Encoding the bytes alone nearly always ends on a token that the model would not have written: where
`name"` is forced and `":` is one token, it has learnt `name`, `":`. So a token is held back if any
allowed token could start inside or before it and reach beyond the forced bytes.
"""

import contextlib
from typing import Any

from workbench.constraints.matcher import Matcher
from workbench.errors import InputError


def forced_tokens(matcher: Matcher[Any], state: Any) -> list[int]:
    data = matcher.forced_bytes(state)
    if not data:
        return []
    vocab, safe = matcher.vocab, _safe_length(matcher, state, data)
    tokens, length = [], 0
    for token in _spell(matcher, data):
        length += len(vocab[token])
        if length > safe or token in vocab.eos_ids:
            break
        tokens.append(token)
    return tokens


def _safe_length(matcher: Matcher[Any], state: Any, data: bytes) -> int:
    """The first offset at which a token could start that goes beyond the end."""
    after = matcher.feed(state, data)
    for offset in range(max(0, len(data) - matcher.trie.height), len(data)):
        node = matcher.trie.find(data[offset:])
        if node is not None and next(matcher.tokens_below(after, node), None) is not None:
            return offset
    return len(data)


def _spell(matcher: Matcher[Any], data: bytes) -> list[int]:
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
            tokens += matcher.vocab.encode(piece)
    return tokens
