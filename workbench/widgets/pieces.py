"""Incremental UTF-8 decoding of tokens, so that a character split over tokens shows whole."""

import codecs
from collections.abc import Iterable
from typing import NamedTuple

from workbench.trace.records import TokenRecord


class Piece(NamedTuple):
    """One token's part of the decoded text."""

    text: str
    """The characters that a token completes; empty if it is only a part of one."""
    logprob: float
    """The token's logprob, together with the empty pieces just before it."""
    pending: bytes
    """The start of a character that the next token must complete."""


def next_piece(before: Piece | None, record: TokenRecord) -> Piece:
    data, logprob = record.data, record.logprob
    if before and before.pending:
        data = before.pending + data
        logprob += 0.0 if before.text else before.logprob
    text, used = codecs.utf_8_decode(data, "replace", False)
    return Piece(text, logprob, data[used:])


def read_pieces(records: Iterable[TokenRecord]) -> dict[int, Piece]:
    """Each record's piece, by id. The records are a tree or a path, parents first."""
    pieces: dict[int, Piece] = {}
    for record in records:
        before = None if record.parent is None else pieces[record.parent]
        pieces[record.id] = next_piece(before, record)
    return pieces
