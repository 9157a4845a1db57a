"""Labels for tokens that hold only part of a character, as most do outside the Latin script."""

import codecs
import functools
import unicodedata
from collections.abc import Sequence

from workbench.text.vocabulary import Vocabulary
from workbench.trace.summary import printable
from workbench.widgets.formats import Json

_GRINNING_FACE = 0x1F600
_VISIBLE = ("L", "N", "P", "Sc", "Sm", "So")
"""The Unicode categories of characters that have a shape by themselves."""
_LEAST_CODE_POINT = {2: 0x80, 3: 0x800, 4: 0x10000}
"""By the length of a character in UTF-8."""


def unfinished(data: bytes) -> bytes:
    """The start of a character that the bytes end in, if they do."""
    return data[-3:][codecs.utf_8_decode(data[-3:], "replace", False)[1] :]


def unfinished_in(vocab: Vocabulary, tokens: Sequence[int]) -> bytes:
    """The start of a character that the tokens end in, if they do."""
    return unfinished(vocab.table.join(tokens[-3:]))


def split_label(pending: bytes, data: bytes) -> Json | None:
    """A token's `parts`, and its `bytes`; None if it and the text before are whole characters.

    `pending` is the start of a character that the text before it ends in. A part is whole `text`,
    or else a character of which the token has the bytes `first` to `last`, of `length`. If that
    is not finished, the part is `open`, and its `text` says what it could become.
    """
    text, used = codecs.utf_8_decode(pending + data, "replace", False)
    if not pending and text.encode() == data:
        return None
    parts, rest = [], (pending + data)[used:]
    if pending and text:
        if not (finished := text[0].encode()).startswith(pending):
            alone = split_label(b"", data) or {"parts": [{"text": printable(data.decode())}]}
            return alone | {"bytes": data.hex(" "), "breaks": True}
        parts.append(_part(text[0], len(pending), len(finished), len(finished)))
        text, pending = text[1:], b""
    if text:
        parts.append({"text": printable(text)})
    if rest:
        length = 2 if rest[0] < 0xE0 else 3 if rest[0] < 0xF0 else 4
        part = _part(_could_become(rest, length), len(pending), len(rest), length)
        parts.append(part | {"open": True})
    return {"parts": parts, "bytes": data.hex(" ")}


def _part(text: str, before: int, last: int, length: int) -> Json:
    return {"text": printable(text), "first": before + 1, "last": last, "length": length}


@functools.lru_cache(4096)
def _could_become(start: bytes, length: int) -> str:
    """The first and the last visible character that begin with these bytes."""
    bits = start[0] & (0x7F >> length)
    for byte in start[1:]:
        bits = bits << 6 | byte & 0x3F
    size = 64 ** (length - len(start))
    points = range(max(bits * size, _LEAST_CODE_POINT[length]), min((bits + 1) * size, 0x110000))
    if _GRINNING_FACE in points and size > 64:
        return "emoji"  # the ends of so wide a range are characters that few fonts have
    ends = (
        next((chr(x) for x in order if unicodedata.category(chr(x)).startswith(_VISIBLE)), "\ufffd")
        for order in (points, reversed(points))
    )
    return "\N{EN DASH}".join(dict.fromkeys(ends))
