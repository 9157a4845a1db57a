r"""A schema's patterns, which are ECMA-262's, rewritten for `re` and for llguidance.

Both get the same text but for `$`, with each class escape written out as ranges, so that they
cannot disagree on what `\s` or `\p{L}` holds. Python's own syntax, such as `(?P<name>...)` and
`(?i)`, passes through.
"""

import re
import warnings
from functools import lru_cache
from typing import Self

from workbench.constraints import charset as sets
from workbench.constraints.charset import CharSet, charset
from workbench.constraints.regex.classes import PROPERTY, category, unicode_property

_SPACES = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
_SPACE = charset([(0x2000, 0x200A), *((ord(char), ord(char)) for char in _SPACES)])

_SET = rf"{PROPERTY}|\\[dDwWsS]"
_PAIR = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_ESCAPE = rf"{_SET}|{_PAIR}|\\u\{{[0-9a-fA-F]+\}}|\\c[A-Za-z]|\\."
_OTHERS = rf"\(\?<(?![=!])[^>]*>|\\k<[^>]*>|\(\?#[^)]*\)|{_ESCAPE}|[$\]]"
_ECMA_PIECE = re.compile(rf"\[(?:\\.|[^\]\\])*\]|{_OTHERS}", re.DOTALL)
_PYTHON_PIECE = re.compile(rf"\[\^?+\]?+(?:\\.|[^\]\\])*\]|{_OTHERS}", re.DOTALL)
_CLASS_PIECE = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_FLAGS = re.compile(r"\(\?([aiLmsux]+)[:)]")


class Pattern(str):
    """The pattern for `re`. Its repr is the user's `source`, so that messages quote that."""

    __slots__ = ("source",)
    source: str

    def __new__(cls, source: str) -> Self:
        pattern = super().__new__(cls, _for_python(source))
        pattern.source = source
        return pattern

    def __repr__(self) -> str:
        return repr(self.source)


@lru_cache(maxsize=1024)
def _for_python(source: str) -> str:
    try:
        translated = _translate(source, end=r"\Z")
        with warnings.catch_warnings(action="ignore"):  # of syntax that may change one day
            re.compile(translated)
    except re.error as error:  # its position is not one in the source
        raise re.error(error.msg, source) from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise re.error(str(error), source) from None
    return translated


def for_llguidance(source: str) -> str:
    return _translate(source, end="$")


def _translate(source: str, end: str) -> str:
    multiline = any("m" in flags for flags in _FLAGS.findall(source))

    def rewrite(match: re.Match[str]) -> str:
        piece = match[0]
        if piece == "$":
            return piece if multiline else end
        if piece.startswith("["):
            return _class(piece)
        if piece.startswith("(?<"):  # jsonschema joins patterns, in which a name may come twice
            return f"(?P<{piece[3:].replace('$', '_')}" if r"\k<" in source else "("
        if piece.startswith(r"\k<"):
            return f"(?P={piece[3:-1].replace('$', '_')})"
        if piece in (r"\b", r"\B"):
            return f"(?a:{piece})"
        return _class(f"[{piece}]") if re.fullmatch(_SET, piece) else _character(piece)

    # To ECMA-262 `[^]` is a whole class. To Python it begins one, as in `[^]]`.
    pieces = _PYTHON_PIECE if "]" in _ECMA_PIECE.findall(source) else _ECMA_PIECE
    return pieces.sub(rewrite, source)


def _class(written: str) -> str:
    negated = written.startswith("[^")
    pieces = _CLASS_PIECE.findall(written[1 + negated : -1])
    is_set = [bool(re.fullmatch(_SET, piece)) for piece in pieces]
    body = ""
    for i, piece in enumerate(pieces):
        is_dash = piece == "-" and (not i or any(is_set[i - 1 : i + 2]) or pieces[i - 1] == "-")
        is_dash &= pieces[: i + 1] != ["-", "-"]  # `[--9]` is a range
        if is_set[i]:
            body += _ranges(_set(piece))
        elif piece in ("[", "]", "&", "~") or is_dash:
            body += "\\" + piece  # llguidance has nested classes, and operators on classes
        else:
            body += r"\x08" if piece == r"\b" else _character(piece)
    if not body:
        negated, body = not negated, _ranges(sets.EVERYTHING)
    return f"[{'^' * negated}{body}]"


def _set(escape: str) -> CharSet:
    letter = escape[1].lower()
    if letter == "p":
        return unicode_property(escape)
    chars = _SPACE if letter == "s" else category(letter, True)
    return chars if escape[1].islower() else sets.complement(chars)


def _ranges(chars: CharSet) -> str:
    return "".join(f"{_code(low)}-{_code(high)}" for low, high in chars)


def _character(piece: str) -> str:
    if piece.startswith(r"\u{"):
        return _code(int(piece[3:-1], 16))
    if piece.startswith(r"\c") and len(piece) == 3:
        return _code(ord(piece[2]) % 32)
    if re.fullmatch(_PAIR, piece):
        return _code(ord(bytes.fromhex(piece.replace(r"\u", "")).decode("utf-16-be")))
    return piece


def _code(point: int) -> str:
    if point > sets.LAST:
        raise ValueError(f"there is no character {point:#x}")
    if point < 0x80 and chr(point).isalnum():
        return chr(point)
    return rf"\u{point:04x}" if point < 0x10000 else rf"\U{point:08x}"
