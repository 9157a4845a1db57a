"""What all constraints can do."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any, Self

from workbench.constraints.combined import BothMatcher, EitherMatcher, ThenMatcher
from workbench.constraints.matcher import Matcher
from workbench.constraints.processor import ConstraintProcessor
from workbench.constraints.state import ConstraintState, completed_by, require_complete, serialised
from workbench.errors import ConstraintError, InputError
from workbench.text.decoder import to_text
from workbench.text.vocabulary import Vocabulary, as_vocabulary

MATCHERS_KEPT = 16
MAX_COMBINED = 50
MAX_SOURCE_CHARACTERS = 1_000_000


class Constraint(ABC):
    """An immutable set of texts. `a & b` is both, `a | b` either, `a + b` one after the other.

    To write one of your own, subclass `Recognizer`.
    """

    @abstractmethod
    def _bind(self, vocab: Vocabulary) -> Matcher[Any]: ...

    def _identity(self) -> Hashable:
        """Equal for constraints that can share their caches."""
        return self

    def _value(self, text: str) -> Any:
        """What a text that matches stands for."""
        return text

    @property
    def judged(self) -> bool:
        """Whether the masks may let through a text that is then refused, and written again."""
        return False

    def start(self, vocab: Vocabulary) -> ConstraintState:
        """The state before any text."""
        matcher = matcher_for(self, vocab)
        return ConstraintState(matcher, matcher.initial)

    def matches(self, text: str | bytes) -> bool:
        """Whether a whole text satisfies the constraint. No vocabulary is needed."""
        return completed_by(self.start(byte_vocabulary()), text)

    @serialised
    def parse(self, text: str | bytes) -> Any:
        """A JSON text's value, or a grammar's parse tree; for other constraints, the text."""
        require_complete(self.start(byte_vocabulary()).feed(text))
        return self._value(text if isinstance(text, str) else to_text(text))

    def logits_processor(self, vocab: Vocabulary) -> ConstraintProcessor:
        """The constraint for `transformers.generate(logits_processor=[...])`."""
        return ConstraintProcessor(self.start(vocab))

    def __and__(self, other: "Constraint") -> "Constraint":
        return _Combination(self, "&", other)

    def __or__(self, other: "Constraint") -> "Constraint":
        return _Combination(self, "|", other)

    def __add__(self, other: "Constraint") -> "Constraint":
        return _Combination(self, "+", other)

    def __radd__(self, other: object) -> "Constraint":
        return check_constraint(other) + self

    def __deepcopy__(self, memo: object) -> Self:
        return self


@serialised
def matcher_for(constraint: Constraint, vocab: Vocabulary) -> Matcher[Any]:
    """A constraint's matcher for one vocabulary. Equal constraints share it, and its caches."""
    return _bound(_Key(constraint._identity(), constraint), as_vocabulary(vocab))


@dataclass(frozen=True)
class _Key:
    identity: Hashable
    constraint: Constraint = field(compare=False)


@lru_cache(MATCHERS_KEPT)
def _bound(key: _Key, vocab: Vocabulary) -> Matcher[Any]:
    return key.constraint._bind(vocab)


@cache
def byte_vocabulary() -> Vocabulary:
    """One token for each byte, and an EOS."""
    tokens = [bytes([byte]) for byte in range(256)]
    return Vocabulary([*tokens, b"<eos>"], eos_ids=[256], control_ids=[256])


def check_constraint(value: object) -> Constraint:
    if isinstance(value, Constraint):
        return value
    hint = f"write {value.__name__}(...)" if isinstance(value, type) else f"not {value!r:.80}"
    raise InputError(
        f"a constraint is a wb.Regex, Grammar, JsonSchema, Choices or the like: {hint}"
    )


def check_source(source: object, what: str) -> str:
    """A source text, checked to be a string of a size that can be compiled."""
    if not isinstance(source, str):
        raise ConstraintError(f"{what} must be a string, not {source!r:.80}")
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise ConstraintError(
            f"{what} has {len(source):,} characters, and the limit is {MAX_SOURCE_CHARACTERS:,}"
        )
    return source


@dataclass(frozen=True)
class _Combination(Constraint):
    __fingerprint_tag__ = "_Combination"

    left: Constraint
    operator: str
    right: Constraint

    def __post_init__(self) -> None:
        check_constraint(self.right)
        if self._depth > MAX_COMBINED:
            raise ConstraintError(
                f"constraints are combined more than {MAX_COMBINED} deep; "
                "one Choices, Regex or Grammar can hold many alternatives"
            )

    @cached_property
    def _depth(self) -> int:
        return 1 + max(getattr(side, "_depth", 0) for side in (self.left, self.right))

    @property
    def judged(self) -> bool:
        return self.left.judged or self.right.judged

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        kind: Any = {"&": BothMatcher, "|": EitherMatcher, "+": ThenMatcher}[self.operator]
        matcher: Matcher[Any] = kind(matcher_for(self.left, vocab), matcher_for(self.right, vocab))
        return matcher

    def _value(self, text: str) -> Any:
        """For `|`, that of the first side that matches; for `&`, of the first that has one."""
        if self.operator == "|":
            return (self.left if self.left.matches(text) else self.right)._value(text)
        if self.operator == "&":
            value = self.left._value(text)
            return self.right._value(text) if value is text else value
        return text

    def _identity(self) -> Hashable:
        return self.left._identity(), self.operator, self.right._identity()

    def __repr__(self) -> str:
        return f"({self.left!r} {self.operator} {self.right!r})"


Combination = _Combination
"""The name for other modules. The class keeps its own, because sweep keys hash it."""
