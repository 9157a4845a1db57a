"""Stop rules and finish reasons."""

import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from workbench.errors import ControllerError, InputError, describe
from workbench.text.decoder import to_bytes, to_text

StopRule = str | int | Callable[[str], object]


class FinishReason(StrEnum):
    """Why an output ended. Each is equal to its string."""

    EOS = "eos"
    """The model drew an end-of-sequence token."""
    STOP = "stop"
    """A stop rule matched, or the controller or script ended the branch."""
    LENGTH = "length"
    """`max_tokens` was reached."""
    COMPLETE = "complete"
    """The constraint allows nothing more."""
    CONTEXT_FULL = "context_full"
    """The sequence is as long as the model's context or the KV pool."""
    DEAD_END = "dead_end"
    """The mask and the stages left no token to draw."""
    CANCELLED = "cancelled"
    ERROR = "error"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class StopRules:
    """The `stop=` option. Strings are matched as bytes, so they may span or split tokens."""

    __fingerprint_tag__ = "StopRules"

    strings: tuple[bytes, ...] = ()
    tokens: tuple[int, ...] = ()
    predicates: tuple[Callable[[str], object], ...] = ()

    @classmethod
    def of(cls, stop: StopRule | Iterable[StopRule] | None) -> Self:
        stop = stop.tolist() if hasattr(stop, "tolist") else stop  # type: ignore[union-attr]
        single = isinstance(stop, str | bytes) or not isinstance(stop, Iterable)
        rules: Any = () if stop is None else [stop] if single else stop
        strings, tokens, predicates = [], [], []
        for rule in rules:
            if isinstance(rule, str) and rule:
                strings.append(to_bytes(rule))
            elif isinstance(rule, numbers.Integral) and not isinstance(rule, bool):
                tokens.append(int(rule))
            elif callable(rule):
                predicates.append(rule)
            else:
                raise InputError(
                    "a stop rule is a non-empty string, a token id or a function of the text, "
                    f"not {rule!r:.80}"
                )
        return cls(tuple(strings), tuple(tokens), tuple(predicates))

    def find(self, data: bytearray, start: int, searched: int) -> tuple[int, int] | None:
        """The span of the earliest stop string in `data[start:]` that ends after `searched`."""
        spans = [
            (index, index + len(string))
            for string in self.strings
            if (index := data.find(string, max(start, searched - len(string) + 1))) >= 0
        ]
        return min(spans, default=None)

    def any_holds(self, data: bytearray) -> bool:
        """Whether one of the predicates is true of this text."""
        text = to_text(data)
        try:
            return any(predicate(text) for predicate in self.predicates)
        except Exception as error:
            raise ControllerError(f"a stop predicate raised {describe(error)}") from error

    def undecided(self, data: bytes) -> int:
        """How many final bytes could still turn out to be the start of a stop string."""
        return max(
            (
                length
                for string in self.strings
                for length in range(1, len(string))
                if data.endswith(string[:length])
            ),
            default=0,
        )
