"""How a token that a constraint names, such as `<|call|>`, passes through matchers of bytes.

UTF-8 never has the byte 0xFF. So a matcher reads a named token as an *escape*, its name between two
such bytes, which no text can spell. To an automaton over characters the escape is one character,
with a code point beyond Unicode's: `CharAlphabet` decodes it. So in a regex's tree a token is one
more node, `regex.syntax.token_node(name)`.

A constraint lists its names in `_named_tokens`. Each such token is then read as its escape
everywhere in the constraint, and never as text. In a text that a user gives, a name stands for its
token. `Constraint._parse` gets bytes with escapes, and `characters` splits them.
"""

import re
from collections.abc import Collection, Mapping

from workbench.errors import ConstraintError
from workbench.text.decoder import to_text
from workbench.text.vocabulary import Vocabulary, spellings

ESCAPE = b"\xff"
FIRST_POINT = 0x200000
"""The code point of the first name. No four bytes of UTF-8 reach it."""

_BY_ID = re.compile(r"<\[([0-9]{1,18})\]>")
_points: dict[str, int] = {}


class Escaped(bytes):
    """A text whose named tokens are escapes already, so that a name in it is only text."""


def escape(name: str) -> bytes:
    return ESCAPE + name.encode() + ESCAPE


def name_for_id(token: int) -> str:
    """The name of a token that is given by its id, as GBNF writes it."""
    return f"<[{token}]>"


def code_point(name: str) -> int:
    """A token's code point, which holds in this process alone. Call it under `serialised`."""
    return _points.setdefault(name, FIRST_POINT + len(_points))


def name_at(point: int) -> str:
    return list(_points)[point - FIRST_POINT]


def with_escapes(data: bytes, names: Collection[str]) -> bytes:
    """A text in which each of the names stands for its token."""
    if not names or isinstance(data, Escaped):
        return data
    longest_first = sorted((re.escape(name.encode()) for name in names), key=len, reverse=True)
    return Escaped(re.sub(b"|".join(longest_first), lambda m: ESCAPE + m[0] + ESCAPE, data))


def with_names(data: bytes) -> bytes:
    """The text with each token's name in place of its escape. An unfinished one is left out."""
    if not isinstance(data, Escaped):
        return data
    pieces = data.split(ESCAPE)
    return b"".join(pieces if len(pieces) % 2 else pieces[:-1])


def cut(data: bytes, start: int, end: int) -> bytes:
    """A slice that is `Escaped` if the whole is."""
    return type(data)(data[start:end])


def characters(data: bytes) -> list[tuple[str, int]]:
    """The text and the code point of each character and each token."""
    found: list[tuple[str, int]] = []
    for index, piece in enumerate(map(to_text, data.split(ESCAPE))):
        found += [(piece, code_point(piece))] if index % 2 else [(c, ord(c)) for c in piece]
    return found


def resolve(names: Mapping[str, bool], vocab: Vocabulary) -> dict[int, bytes]:
    """The escape of each named token, by id. A name that is not required is a control token's."""
    controls = {vocab[token]: token for token in sorted(vocab.control_ids)} if names else {}
    found: dict[int, str] = {}
    for name, required in names.items():
        token = controls.get(name.encode())
        if token is None and required:
            token = _text_token(name, vocab)
        elif token is None and (inner := [c for c in controls if c and c in name.encode()]):
            raise ConstraintError(
                f"the closing {name!r} mixes text with the control token {to_text(inner[0])}, "
                "which no text holds. Close with that token alone, and add the rest with +"
            )
        if token is not None and found.setdefault(token, name) != name:
            raise ConstraintError(f"{found[token]} and {name} are one token: name it in one way")
    return {token: escape(name) for token, name in found.items()}


def _text_token(name: str, vocab: Vocabulary) -> int:
    if by_id := _BY_ID.fullmatch(name):
        if (token := int(by_id[1])) >= len(vocab) or not vocab[token]:
            raise ConstraintError(f"the vocabulary has no token with the id {token}")
        return token
    added = vocab.tokenizer.markers if vocab.tokenizer else {}
    if added.get(name, len(vocab)) < len(vocab):
        return added[name]
    if tokens := spellings(vocab, name.encode()):
        return tokens[0]
    known = list(added) or [to_text(vocab[token]) for token in sorted(vocab.control_ids)]
    raise ConstraintError(
        f"{name!r} is not one token of this vocabulary, whose own include "
        f"{', '.join(known[:8])}. To allow it as text, write it as a string"
    )
