"""Tokens as running text, in which a character that is split over tokens reads as itself."""

import codecs
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.trace.records import TokenRecord


class Piece(NamedTuple):
    text: str
    """The characters that a token completes; empty if it is only a part of one."""
    logprob: float
    """Of the token, together with the empty pieces just before it."""
    pending: bytes
    """The start of a character that the next token must complete."""


def read_pieces(records: Iterable[TokenRecord]) -> dict[int, Piece]:
    """Each record's piece, by id. The records are a tree or a path, parents first."""
    pieces: dict[int, Piece] = {}
    for record in records:
        data, logprob = record.data, record.logprob
        if record.parent is not None and (before := pieces[record.parent]).pending:
            data = before.pending + data
            logprob += 0.0 if before.text else before.logprob
        text, used = codecs.utf_8_decode(data, "replace", False)
        pieces[record.id] = Piece(text, logprob, data[used:])
    return pieces


def path_to(records: Sequence[TokenRecord], last: int | None) -> list[TokenRecord]:
    """The records from a root down to `last`."""
    path = []
    while last is not None:
        path.append(records[last])
        last = records[last].parent
    return path[::-1]
