"""The alignment of a text's characters, bytes and tokens."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.text.vocabulary import Vocabulary
from workbench.widgets.formats import Json
from workbench.widgets.labs.lab import label, token_json

_ANCHOR_LENGTH = 3
_MAX_CHANGE_LENGTH = 40


class Change(NamedTuple):
    """A place where the decoded tokens differ from the typed text."""

    position: int
    """An index into the decoded text."""
    dropped: str
    added: str


def decode_tokens(vocab: Vocabulary, tokens: Sequence[int]) -> str:
    """The tokens' text, with the names of control tokens.

    A stray byte becomes one character, a lone surrogate.
    """
    return b"".join(vocab[token] for token in tokens).decode(errors="surrogateescape")


def raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def changes(vocab: Vocabulary, typed: str, seen: str) -> Iterator[Change]:
    """The differences between the typed text and the decoded tokens.

    It walks both texts, and at each difference skips the least that makes them agree again. difflib
    looks for the longest match first, which misplaces a drop in a text that repeats.
    """
    i = j = 0
    while i < len(typed) or j < len(seen):
        if typed[i : i + 1] == seen[j : j + 1]:
            i, j = i + 1, j + 1
            continue
        skips = ((n, total - n) for total in range(1, _MAX_CHANGE_LENGTH) for n in range(total + 1))
        agreeing = (
            (m, n)
            for m, n in skips
            if typed[i + m : i + m + _ANCHOR_LENGTH] == seen[j + n : j + n + _ANCHOR_LENGTH]
        )
        if i < len(typed) and not vocab.can_spell(typed[i]):
            dropped, added = 1, 0
        else:
            dropped, added = next(agreeing, (1, 1))
        yield Change(j, typed[i : i + dropped], seen[j : j + added])
        i, j = i + dropped, j + added


def groups(
    vocab: Vocabulary, tokens: Sequence[int], differences: Sequence[Change]
) -> Iterator[Json]:
    """Split the text into the shortest groups of whole tokens and characters, for line wrapping.

    A dropped character has its bytes there too, but no token.
    """
    dropped = {
        index: "".join(change.dropped for change in same)
        for index, same in itertools.groupby(differences, key=lambda change: change.position)
    }
    added = {change.position + n for change in differences for n in range(len(change.added))}
    owners = iter([place for place, token in enumerate(tokens) for _ in vocab[token]])
    ends = set(itertools.accumulate(len(vocab[token]) for token in tokens))
    seen, offset = decode_tokens(vocab, tokens), 0
    characters: list[Json] = []
    columns: list[int | None] = []  # for each byte of the group, the place of its token

    def close() -> Json:
        spans: dict[int, list[int]] = {}
        for column, place in enumerate(columns):
            if place is not None:
                spans.setdefault(place, [column, 0])[1] = column + 1
        group = {
            "characters": characters.copy(),
            "tokens": [
                {**token_json(vocab, tokens[place]), "place": place, "span": span}
                for place, span in spans.items()
            ],
        }
        characters.clear()
        columns.clear()
        return group

    for index in range(len(seen) + 1):
        for char in dropped.get(index, ""):
            alone = not any(place is not None for place in columns)
            characters.append(_character(char, "dropped"))
            columns.extend([None] * len(raw(char)))
            if alone:
                yield close()
        for char in seen[index : index + 1]:
            characters.append(_character(char, "added" if index in added else None))
            columns.extend(itertools.islice(owners, len(raw(char))))
            offset += len(raw(char))
            if offset in ends:
                yield close()


def _character(char: str, change: str | None) -> Json:
    return {"label": label(raw(char)), "bytes": raw(char).hex(" ").split(), "change": change}
