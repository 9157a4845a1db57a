"""Finding tokens by what is typed into a one-line box."""

import re

from workbench.text.vocabulary import Vocabulary, spellings

_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|[nrt\\])")
_ESCAPED = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"\\": b"\\"}


def query_bytes(query: str) -> bytes:
    r"""A query's bytes, with the escapes `\n`, `\r`, `\t`, `\xNN` and `\\` decoded."""
    return _ESCAPE.sub(
        lambda escape: _ESCAPED.get(escape[1]) or bytes([int(escape[1][1:], 16)]), query.encode()
    )


def named_tokens(vocab: Vocabulary, query: str) -> list[int]:
    """The token with these bytes or this name, or that of `#id`, or else the text's tokens.

    An InputError says that there are none.
    """
    data = query_bytes(query)
    if exact := spellings(vocab, data) or [i for i, own in enumerate(vocab) if own == data]:
        return exact[:1]
    if re.fullmatch("#[0-9]{1,9}", query):
        return vocab.table.check([int(query[1:])])
    return vocab.encode(data)


def containing(vocab: Vocabulary, query: str) -> list[int]:
    """The tokens that hold the query: first those that start with it, and the shortest first."""
    data = query_bytes(query)
    found = [(not own.startswith(data), len(own), i) for i, own in enumerate(vocab) if data in own]
    return [token for *_, token in sorted(found)]
