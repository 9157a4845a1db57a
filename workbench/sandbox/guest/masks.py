"""Token sets and constraints, as a guest has them."""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, Self

from wit_world.imports import masks

from .errors import ConstraintError, ask, checked

_HANDLES_KEPT = 64


class TokenSet:
    """One integer, in which bit i is set if token i is in the set."""

    def __init__(self, bits: int, size: int, name: str | None = None) -> None:
        self._bits, self._size, self.name = bits, size, name

    def _joined(self, bits: int, operator: str, other: "TokenSet") -> "TokenSet":
        name = f"({self.name} {operator} {other.name})" if self.name and other.name else None
        return TokenSet(bits, self._size, name if name and len(name) <= 120 else None)

    def __and__(self, other: "TokenSet") -> "TokenSet":
        return self._joined(self._bits & other._bits, "&", other)

    def __or__(self, other: "TokenSet") -> "TokenSet":
        return self._joined(self._bits | other._bits, "|", other)

    def __sub__(self, other: "TokenSet") -> "TokenSet":
        return self._joined(self._bits & ~other._bits, "-", other)

    def __invert__(self) -> "TokenSet":
        everything = (1 << self._size) - 1
        return TokenSet(everything ^ self._bits, self._size, self.name and f"~{self.name}")

    @cached_property
    def _digits(self) -> str:
        return f"{self._bits:b}"[::-1]

    def __contains__(self, token: int) -> bool:
        return 0 <= token < len(self._digits) and self._digits[token] == "1"

    def __iter__(self) -> Iterator[int]:
        return (token for token, digit in enumerate(self._digits) if digit == "1")

    def __len__(self) -> int:
        return self._bits.bit_count()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TokenSet) and self._bits == other._bits

    def __hash__(self) -> int:
        return hash(self._bits)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def lower(self) -> Any:
        return _host_set(self._bits, self.name).share()


@lru_cache(_HANDLES_KEPT)
def _host_set(bits: int, name: str | None) -> Any:
    return masks.TokenSet(f"{bits:x}", name)


@lru_cache(_HANDLES_KEPT)
def _host_constraint(kind: str, *arguments: Any) -> Any:
    lowered = (list(one) if isinstance(one, tuple) else one for one in arguments)
    return ask(getattr(masks.Constraint, kind), *lowered, error=ConstraintError)


class Constraint:
    def __init__(self, *recipe: Any) -> None:
        self._recipe = recipe
        _host_constraint(*recipe)  # so that a bad source raises here, as it does natively

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constraint) and self._recipe == other._recipe

    def __hash__(self) -> int:
        return hash(self._recipe)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def lower(self) -> Any:
        return _host_constraint(*self._recipe).share()


class Regex(Constraint):
    def __init__(self, pattern: str) -> None:
        super().__init__("regex", checked("a pattern", pattern, str))


class Grammar(Constraint):
    def __init__(self, source: str, syntax: str = "lark", *, start_rule: str | None = None) -> None:
        if syntax not in ("lark", "gbnf"):
            raise ConstraintError(f"syntax must be 'lark' or 'gbnf', not {syntax!r}")
        start = checked("start_rule", start_rule, str | None)
        super().__init__(
            "grammar", checked("a grammar", source, str), masks.Syntax[syntax.upper()], start
        )


class Choices(Constraint):
    def __init__(self, options: Iterable[str]) -> None:
        if isinstance(options, str):
            raise ConstraintError("Choices takes a list of strings, not one string")
        super().__init__("choices", tuple(checked("an option", one, str) for one in options))


class Substring(Constraint):
    def __init__(self, source: str, *, whole_words: bool = False, closing: str = "") -> None:
        source, closing = checked("a source", source, str), checked("closing", closing, str)
        super().__init__("substring", source, bool(whole_words), closing)
