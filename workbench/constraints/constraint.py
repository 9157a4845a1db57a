"""What all constraints can do, and the constraints that their operators and methods make."""

import itertools
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

from workbench.checks import check_integer
from workbench.constraints import named_tokens
from workbench.constraints.binding import Bindable, byte_vocabulary, matcher_for, whole_matcher
from workbench.constraints.combined import BothMatcher, EitherMatcher
from workbench.constraints.matcher import Matcher
from workbench.constraints.processor import ConstraintProcessor
from workbench.constraints.sequence import LiteralMatcher, SequenceMatcher
from workbench.constraints.sources import check_text
from workbench.constraints.state import (
    ConstraintState,
    completed_by,
    read,
    require_complete,
    serialised,
)
from workbench.errors import ConstraintError, InputError
from workbench.text.decoder import to_text
from workbench.text.vocabulary import Vocabulary

MAX_COMBINED = 50
MAX_REQUIRED_ROUNDS = 10_000


class Constraint(Bindable):
    """An immutable set of texts. `a & b` is both, `a | b` either, `a + b` one after the other.

    A string on either side is a literal. For a constraint of your own, subclass `Recognizer`.
    """

    def _value(self, text: str) -> Any:
        """What a text that matches stands for."""
        return text

    def _parse(self, data: bytes) -> Any:
        """`_value`, from bytes that may hold the escapes of named tokens."""
        return self._value(to_text(named_tokens.with_names(data)))

    def _captures(self, data: bytes) -> dict[str, Any]:
        """The values of the named parts of a text that matches."""
        return {}

    @property
    def _capture_names(self) -> tuple[str, ...]:
        return ()

    def _stored(self) -> "Constraint":
        """The constraint as a file holds it: without any class that judges."""
        return self

    @property
    def judged(self) -> bool:
        """Whether the masks may let through a text that is then refused, and written again."""
        return False

    def start(self, vocab: Vocabulary) -> ConstraintState:
        """The state before any text."""
        matcher = whole_matcher(self, vocab)
        return ConstraintState(matcher, matcher.initial)

    def matches(self, text: str | bytes) -> bool:
        """Whether a whole text satisfies the constraint. No vocabulary is needed."""
        return completed_by(self.start(byte_vocabulary()), text)

    @serialised
    def parse(self, text: str | bytes) -> Any:
        """A JSON text's value, or a grammar's parse tree; for other constraints, the text."""
        return self._parse(self._read_whole(text))

    @serialised
    def captures(self, text: str | bytes) -> dict[str, Any]:
        """The value of each `named` part of a text. Under a `repeat`, it is a list."""
        return self._captures(self._read_whole(text))

    def _read_whole(self, text: str | bytes) -> bytes:
        start = self.start(byte_vocabulary())
        require_complete(start.feed(data := read(start, text)))
        return data

    def named(self, name: str) -> "Constraint":
        """The same texts. This part's value is then `output.captures[name]`."""
        return Named(self, name)

    def repeat(
        self, least: int = 0, most: int | None = None, *, separator: "Constraint | str" = ""
    ) -> "Constraint":
        """From `least` to `most` of these texts, with the separator between each two."""
        return Repeated(self, least, most, None if separator == "" else _as_part(separator))

    def optional(self) -> "Constraint":
        """One of these texts, or nothing."""
        return Maybe(self)

    def logits_processor(self, vocab: Vocabulary) -> ConstraintProcessor:
        """The constraint for `transformers.generate(logits_processor=[...])`."""
        return ConstraintProcessor(self.start(vocab))

    def __and__(self, other: "Constraint | str") -> "Constraint":
        return _Combination(self, "&", _as_part(other))

    def __rand__(self, other: str) -> "Constraint":
        return _Combination(_as_part(other), "&", self)

    def __or__(self, other: "Constraint | str") -> "Constraint":
        return _Combination(self, "|", _as_part(other))

    def __ror__(self, other: str) -> "Constraint":
        return _Combination(_as_part(other), "|", self)

    def __add__(self, other: "Constraint | str") -> "Constraint":
        return _Combination(self, "+", _as_part(other))

    def __radd__(self, other: str) -> "Constraint":
        return _Combination(_as_part(other), "+", self)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def stored_form(constraint: Constraint) -> Constraint:
    """A constraint as a file holds it: without the classes that judge its parts."""
    return constraint._stored()


def check_constraint(value: object) -> Constraint:
    if isinstance(value, Constraint):
        return value
    hint = f"not {value!r:.80}"
    if isinstance(value, type):
        name = value.__name__
        hint = f"write {name}(...)" if issubclass(value, Constraint) else f"write wb.Typed({name})"
    raise InputError(
        f"a constraint is a wb.Regex, Grammar, JsonSchema, Choices or the like: {hint}"
    )


def _as_part(value: object) -> Constraint:
    return Text(value) if isinstance(value, str) else check_constraint(value)


@dataclass(frozen=True)
class Text(Constraint):
    """A literal: what a string stands for beside a constraint."""

    text: str

    def __post_init__(self) -> None:
        check_text(self.text, "a literal")

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        return LiteralMatcher(vocab, self.text.encode())

    def __repr__(self) -> str:
        return repr(self.text)


class _Composite(Constraint):
    """A dataclass some of whose fields are constraints."""

    def __post_init__(self) -> None:
        if self._depth > MAX_COMBINED:
            # Balance only when too deep, since the brackets are a part of a constraint's key.
            vars(self).update({name: _balanced(part) for name, part in self._parts.items()})
            del vars(self)["_depth"]
        if self._depth > MAX_COMBINED:
            raise ConstraintError(
                f"constraints are combined more than {MAX_COMBINED} deep; "
                "one Choices, Regex or Grammar can hold many alternatives"
            )
        for name in (name for name, count in Counter(self._capture_names).items() if count > 1):
            raise ConstraintError(
                f"two parts of one text are named {name!r}, so a value would be lost; "
                "give each its own name, or use repeat"
            )
        names = [name for name, required in self._named_tokens.items() if required]
        for name, text in itertools.product(names, _literals(self) if names else ()):
            if name in text:
                raise ConstraintError(
                    f"the literal {text!r:.80} holds {name!r}, which this constraint names as a "
                    f"token, and so never reads as text: write wb.Token({name!r}) there"
                )

    @property
    def _parts(self) -> dict[str, Constraint]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Constraint)}

    @cached_property
    def _depth(self) -> int:
        return 1 + max(getattr(part, "_depth", 0) for part in self._parts.values())

    @cached_property
    def _capture_names(self) -> tuple[str, ...]:
        return self._list_captures()

    def _list_captures(self) -> tuple[str, ...]:
        return tuple(name for part in self._parts.values() for name in part._capture_names)

    @cached_property
    def _named_tokens(self) -> Mapping[str, bool]:
        pairs = (pair for part in self._parts.values() for pair in part._named_tokens.items())
        return dict(sorted(pairs))  # so that True, which comes last, wins

    @property
    def judged(self) -> bool:
        return any(part.judged for part in self._parts.values())

    def _identity(self) -> Hashable:
        this: Any = self
        own = (getattr(self, one.name) for one in fields(this))
        return type(self), *(v._identity() if isinstance(v, Constraint) else v for v in own)

    def _stored(self) -> Constraint:
        this: Any = self
        stored = {name: part._stored() for name, part in self._parts.items()}
        same = all(stored[name] is part for name, part in self._parts.items())
        return self if same else replace(this, **stored)

    def _split(self, data: bytes) -> list[bytes]:
        """The text of each part in turn, for a constraint whose matcher is a sequence."""
        matcher = matcher_for(self, byte_vocabulary())
        assert isinstance(matcher, SequenceMatcher)
        return [named_tokens.cut(data, *span) for span in matcher.split(data)]


@dataclass(frozen=True)
class _Combination(_Composite):
    """`left & right`, `left | right` or `left + right`."""

    __fingerprint_tag__ = "_Combination"

    left: Constraint
    operator: str
    right: Constraint

    def _list_captures(self) -> tuple[str, ...]:
        names = super()._list_captures()
        return tuple(dict.fromkeys(names)) if self.operator == "|" else names

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        if self.operator == "+":
            return SequenceMatcher([matcher_for(part, vocab) for part in _in_a_row(self)])
        kind = BothMatcher if self.operator == "&" else EitherMatcher
        return kind(matcher_for(self.left, vocab), matcher_for(self.right, vocab))

    def _parse(self, data: bytes) -> Any:
        """The value of the first side that matches, for `|`; of the first that has one, for `&`."""
        if self.operator == "|":
            return self._first_match(data)._parse(data)
        text = super()._parse(data)
        if self.operator == "+":
            return text
        value = self.left._parse(data)
        return self.right._parse(data) if type(value) is str and value == text else value

    def _captures(self, data: bytes) -> dict[str, Any]:
        if not self._capture_names:
            return {}
        if self.operator == "|":
            return self._first_match(data)._captures(data)
        if self.operator == "&":
            return self.left._captures(data) | self.right._captures(data)
        pieces = zip(_in_a_row(self), self._split(data), strict=True)
        return {name: v for part, own in pieces for name, v in part._captures(own).items()}

    def _first_match(self, data: bytes) -> Constraint:
        return self.left if self.left.matches(data) else self.right

    def __repr__(self) -> str:
        return f"({self.left!r} {self.operator} {self.right!r})"


def _in_a_row(constraint: Constraint) -> list[Constraint]:
    """The parts of `a + b + c`, however it is bracketed."""
    if isinstance(constraint, _Combination) and constraint.operator == "+":
        return [*_in_a_row(constraint.left), *_in_a_row(constraint.right)]
    return [constraint]


def _balanced(constraint: Constraint) -> Constraint:
    """The same, with each run of `+` bracketed in halves, so that it is shallow."""
    if len(row := _in_a_row(constraint)) > 1:
        return in_halves(list(map(_balanced, row)))
    if not isinstance(constraint, _Composite):
        return constraint
    composite: Any = constraint
    parts = {name: _balanced(part) for name, part in constraint._parts.items()}
    return check_constraint(replace(composite, **parts))


def in_halves(row: Sequence[Constraint]) -> Constraint:
    """The parts one after the other, bracketed so that the whole is shallow."""
    half = len(row) // 2
    return in_halves(row[:half]) + in_halves(row[half:]) if half else row[0]


def _literals(constraint: Constraint) -> list[str]:
    if isinstance(constraint, _Composite):
        return [text for part in constraint._parts.values() for text in _literals(part)]
    return [constraint.text] if isinstance(constraint, Text) else []


@dataclass(frozen=True)
class Named(_Composite):
    """`part.named(name)`."""

    part: Constraint
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ConstraintError(f"a part's name is a non-empty string, not {self.name!r:.80}")
        super().__post_init__()

    def _list_captures(self) -> tuple[str, ...]:
        return self.name, *self.part._capture_names

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        return matcher_for(self.part, vocab)

    def _parse(self, data: bytes) -> Any:
        return self.part._parse(data)

    def _captures(self, data: bytes) -> dict[str, Any]:
        return {self.name: self.part._parse(data)} | self.part._captures(data)

    def __repr__(self) -> str:
        return f"{self.part!r}.named({self.name!r})"


@dataclass(frozen=True)
class Repeated(_Composite):
    """`part.repeat(least, most, separator=...)`."""

    part: Constraint
    least: int
    most: int | None
    separator: Constraint | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "least", check_integer("least", self.least, minimum=0))
        if self.least > MAX_REQUIRED_ROUNDS:
            raise ConstraintError(f"least is {self.least:,}; the limit is {MAX_REQUIRED_ROUNDS:,}")
        if self.most is not None:
            object.__setattr__(self, "most", check_integer("most", self.most, minimum=self.least))
        super().__post_init__()

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        parts = [matcher_for(part, vocab) for part in self._parts.values()]
        return SequenceMatcher(parts, rounds=(self.least, self.most))

    def _parse(self, data: bytes) -> list[Any]:
        return [self.part._parse(own) for own in self._split(data)[:: len(self._parts)]]

    def _captures(self, data: bytes) -> dict[str, Any]:
        found: dict[str, list[Any]] = {name: [] for name in self._capture_names}
        pieces = self._split(data) if found else []
        for part, own in zip(itertools.cycle(self._parts.values()), pieces):
            for name, value in part._captures(own).items():
                found[name].append(value)
        return found

    def __repr__(self) -> str:
        between = f", separator={self.separator!r}" if self.separator else ""
        return f"{self.part!r}.repeat({self.least}, {self.most}{between})"


@dataclass(frozen=True)
class Maybe(_Composite):
    """`part.optional()`."""

    part: Constraint

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        return SequenceMatcher([matcher_for(self.part, vocab)], rounds=(0, 1))

    def _parse(self, data: bytes) -> Any:
        return self.part._parse(data) if data else None

    def _captures(self, data: bytes) -> dict[str, Any]:
        return self.part._captures(data) if data else {}

    def __repr__(self) -> str:
        return f"{self.part!r}.optional()"


Combination = _Combination
"""The name for other modules. The class keeps its own, because pickles hold it."""
