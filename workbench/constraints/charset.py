"""Sets of characters, as sorted ranges of code points."""

from collections.abc import Iterable

CharSet = tuple[tuple[int, int], ...]
"""Inclusive ranges that neither touch nor hold a surrogate, which UTF-8 cannot encode."""

LAST = 0x10FFFF
EVERYTHING: CharSet = ((0, 0xD7FF), (0xE000, LAST))

_RANGES_SHOWN = 12
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\r": r"\r"} | {char: "\\" + char for char in "\\[]^-"}


def charset(ranges: Iterable[tuple[int, int]]) -> CharSet:
    """The union of any ranges."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    clipped: list[tuple[int, int]] = []
    for low, high in merged:
        if high < 0xD800 or (low >= 0xE000 and high <= LAST):
            clipped.append((low, high))
        else:
            clipped += [(max(low, a), min(high, b)) for a, b in EVERYTHING]
    return tuple([span for span in clipped if span[0] <= span[1]])


def complement(chars: CharSet) -> CharSet:
    lows, highs = [0, *(high + 1 for _, high in chars)], [*(low - 1 for low, _ in chars), LAST]
    return charset((low, high) for low, high in zip(lows, highs, strict=True) if low <= high)


def difference(chars: CharSet, removed: CharSet) -> CharSet:
    return complement(charset(complement(chars) + removed))


def describe_chars(chars: CharSet) -> str:
    """The set as a regex would write it, cut short if it is long."""
    if chars == EVERYTHING:
        return "any character"
    if len(chars) == 1 and chars[0][0] == chars[0][1]:
        return repr(chr(chars[0][0]))
    negated = chars[-1][1] == LAST
    return f"[{'^' * negated}{write_ranges(complement(chars) if negated else chars)}]"


def write_ranges(chars: CharSet) -> str:
    """What stands between the brackets of a class."""
    written = "".join(_write_range(low, high) for low, high in chars[:_RANGES_SHOWN])
    return written + "…" * (len(chars) > _RANGES_SHOWN)


def _write_range(low: int, high: int) -> str:
    first, last = (
        _ESCAPES.get(char, char if char.isprintable() else ascii(char)[1:-1])
        for char in (chr(low), chr(high))
    )
    return first if low == high else f"{first}{'-' * (high > low + 1)}{last}"
