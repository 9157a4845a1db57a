"""Marked text: a string that tells a control token from the same name spelt with other tokens.

A control token is its name between two `MARK`s. `MARK` is a lone surrogate, which no message may
hold, and bytes that are not UTF-8 are surrogates too, so that offsets convert exactly.
"""

import re
from collections.abc import Sequence

from workbench.text.decoder import to_text
from workbench.text.vocabulary import Vocabulary

MARK = "\udcff"
CONTROL = re.compile(f"{MARK}([^{MARK}]*){MARK}")


def from_bytes(data: bytes | bytearray) -> str:
    # 0xFF would be read as a mark. Like 0xFE it is never UTF-8, so both show as U+FFFD.
    return data.replace(b"\xff", b"\xfe").decode(errors="surrogateescape")


def to_bytes(marked: str) -> bytes:
    """The bytes of its text, to which control tokens add nothing."""
    return CONTROL.sub("", marked).encode(errors="surrogateescape")


def plain(marked: str) -> str:
    """Its text."""
    return to_text(to_bytes(marked))


def control(name: str) -> str:
    return MARK + name + MARK


def from_tokens(vocab: Vocabulary, tokens: Sequence[int]) -> str:
    pieces, start = [], 0
    for index in (i for i, token in enumerate(tokens) if token in vocab.control_ids):
        text = from_bytes(vocab.table.join(tokens[start:index]))
        pieces += [text, control(to_text(vocab[tokens[index]]))]
        start = index + 1
    return "".join(pieces) + from_bytes(vocab.table.join(tokens[start:]))


def from_names(vocab: Vocabulary, text: str) -> str:
    """Trusted text, in which the name of a control token stands for that token."""
    pieces, offset = [], 0
    for start, end, token in vocab.tokenizer.find_markers(text) if vocab.tokenizer else ():
        if token in vocab.control_ids:
            pieces += [text[offset:start], control(to_text(vocab[token]))]
            offset = end
    return "".join(pieces) + text[offset:]


def to_tokens(vocab: Vocabulary, marked: str) -> list[int]:
    tokens: list[int] = []
    for index, piece in enumerate(marked.split(MARK)):
        tokens += [vocab.special(piece)] if index % 2 else vocab.to_tokens(to_bytes(piece))
    return tokens


def tokens_within(vocab: Vocabulary, tokens: Sequence[int], marked: str) -> int:
    """How many of the tokens lie wholly in `marked`, a start of their text."""
    room = len(marked.encode(errors="surrogateescape"))
    for index, token in enumerate(tokens):
        room -= len(vocab[token]) + 2 * (token in vocab.control_ids)
        if room < 0:
            return index
    return len(tokens)
