"""Which characters one item of a Python pattern matches. Where that is subtle, `re` is asked."""

import importlib
import re
from functools import cache, lru_cache
from typing import Any

import numpy as np

from workbench.constraints import charset as sets
from workbench.constraints.charset import CharSet, charset
from workbench.interrupts import guarded

# `re` has no public parser. These modules have kept their form since Python 3.11.
parser: Any = importlib.import_module("re._parser")
_compiler: Any = importlib.import_module("re._compiler")

PROPERTY = r"\\[pP](?:\{[^{}]*\}|[A-Za-z])"
"""How a Unicode property is written."""

_CATEGORIES = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}
_BLOCK = 128
_FEW_RANGES = 8
_END_OF_SCRIPTS = 0x40000
"""Unicode has no letter, digit or space from here on, so searches can stop."""
_IDEOGRAPHS = 0x20000
"""From here on it has no digit or space, and no letter with a case."""


def _all_characters(end: int) -> str:
    points = np.arange(end, dtype="<u4")
    points[0xD800:0xE000] = 0  # surrogates are in no class either, and are slow to decode
    return str(points.data, "utf-32-le")


@cache
def category(letter: str, ascii_only: bool) -> CharSet:
    """The characters of `\\d`, `\\s` or `\\w`."""
    text = _all_characters(128 if ascii_only else _END_OF_SCRIPTS if letter == "w" else _IDEOGRAPHS)
    # To match the gaps too is several times as quick as to search for the next run.
    pattern = rf"\{letter.upper()}*+(\{letter}*+)"
    runs = [run.span(1) for run in re.finditer(pattern, text, re.ASCII if ascii_only else 0)]
    return tuple([(start, end - 1) for start, end in runs if start < end])


@lru_cache(maxsize=256)
@guarded
def unicode_property(escape: str) -> CharSet:
    """The characters of `\\p{...}` or `\\P{...}`. An unknown property is a ValueError."""
    import regex

    unknown = ValueError(f"{escape:.60} is not a known Unicode property")
    # `regex` reads a malformed name as literal text.
    if not re.fullmatch(r"..([CLMNPSZ]|\{\^?\w[\w &.-]*([=:] *\w[\w &./-]*)?\})", escape, re.ASCII):
        raise unknown
    try:
        runs = regex.finditer(f"{escape}+", _all_characters(sets.LAST + 1))
    except regex.error:
        raise unknown from None
    return charset((run.start(), run.end() - 1) for run in runs)


@lru_cache(maxsize=1024)
def describe_class(chars: CharSet) -> str:
    """`describe_chars`, but with `\\d`, `\\s` and `\\w` in the place of their many ranges."""
    if len(chars) <= _FEW_RANGES:
        return sets.describe_chars(chars)
    named = {letter: category(letter, False) for letter in "wds"}
    named = {letter.upper(): sets.complement(own) for letter, own in named.items()} | named
    ways = []
    for sign, rest in (("", chars), ("^", sets.complement(chars))):
        for letter, own in named.items():
            if not sets.difference(own, rest):
                others = sets.write_ranges(sets.difference(rest, own))
                ways.append(f"[{sign}\\{letter}{others}]" if sign or others else f"\\{letter}")
    return min([*ways, sets.describe_chars(chars)], key=lambda way: ("…" in way, len(way)))


@cache
def _cased() -> str:
    """The characters for which ignoring case could make a difference."""
    text = _all_characters(_IDEOGRAPHS)
    blocks = (text[start : start + _BLOCK] for start in range(0, len(text), _BLOCK))
    mixed = "".join(block for block in blocks if block.lower() != block or block.upper() != block)
    changing = {char for char in mixed if char.lower() != char or char.upper() != char}
    return "".join(sorted(changing.union(*(char.lower() + char.upper() for char in changing))))


@lru_cache(maxsize=4096)
def characters(code: Any, argument: Any, flags: int) -> CharSet:
    """The set that a literal, a negated literal or a class stands for under these flags."""
    members = argument if code is parser.IN else [(parser.LITERAL, argument)]
    chars = charset([span for kind, value in members for span in _ranges(kind, value, flags)])
    if code is parser.NOT_LITERAL or members[0][0] is parser.NEGATE:
        chars = sets.complement(chars)
    if not flags & re.IGNORECASE:
        return chars
    item = parser.SubPattern(parser.State(), [(code, argument)])
    matched = set(_compiler.compile(item, flags).findall(_cased()))
    gained = [(ord(char), ord(char)) for char in matched]
    if len(chars) > 1 or (chars and chars[0][0] != chars[0][1]):
        chars = sets.difference(chars, _cased_set())
    return charset([*chars, *gained])


@cache
def _cased_set() -> CharSet:
    return charset((ord(char), ord(char)) for char in _cased())


def _ranges(code: Any, argument: Any, flags: int) -> CharSet:
    if code is parser.LITERAL:
        return ((argument, argument),)
    if code is parser.RANGE:
        return (argument,)
    if code is parser.CATEGORY:
        chars = category(_CATEGORIES[argument.name.split("_")[-1]], bool(flags & re.ASCII))
        return sets.complement(chars) if "_NOT_" in argument.name else chars
    return ()
