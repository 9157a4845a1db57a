"""What a guest's `step` is given."""

import bisect
import itertools
import json
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple, NoReturn, Self

from wit_world.imports import sequence, variables

from .errors import InputError, checked, natural
from .vocabulary import Vocabulary, join_bytes


def _check_keys(value: object) -> None:
    """JSON would turn a number into a string, and the next step would not find it."""
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        raise TypeError("a dict's keys must be strings")
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _check_keys(item)


def _as_json(name: str, value: object) -> str:
    try:
        text = json.dumps(value)
        _check_keys(value)
        return text
    except (TypeError, ValueError) as error:
        raise InputError(f"in the sandbox, {name!r} must be a JSON value: {error}") from None


class Variables(MutableMapping[str, Any]):
    """Values are kept for the length of a step, so that changing one in place works."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[Any, str]] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._held:
            if not isinstance(name, str) or (text := variables.get(name)) is None:
                raise KeyError(name)
            self._held[name] = json.loads(text), text
        return self._held[name][0]

    def __setitem__(self, name: str, value: Any) -> None:
        text = _as_json(checked("a variable's name", name, str), value)
        variables.set(name, text)
        self._held[name] = value, text

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        variables.remove(name)
        del self._held[name]

    def __iter__(self) -> Iterator[str]:
        names: list[str] = variables.names()
        return iter(names)

    def __len__(self) -> int:
        return len(variables.names())

    def store_changes(self) -> None:
        for name, (value, text) in self._held.items():
            if (now := _as_json(name, value)) != text:
                variables.set(name, now)


def _missing(called: str, owner: object, name: str) -> NoReturn:
    known = ", ".join(one for one in dir(owner) if not one.startswith("_"))
    raise AttributeError(f"the sandbox has no {called}.{name}; it has {known}")


class Random:
    """The part of NumPy's generator that a guest has. The numbers are the native ones."""

    def random(self) -> float:
        return float(sequence.random())

    def integers(self, low: int, high: int | None = None) -> int:
        low, high = (0, low) if high is None else (low, high)
        if not -(1 << 63) <= checked("low", low, int) < checked("high", high, int) < 1 << 63:
            raise ValueError("low >= high, or they do not fit 64 bits")
        return int(sequence.integer(low, high))

    def choice(self, options: Sequence[Any] | int, *, p: Sequence[float] | None = None) -> Any:
        options = range(options) if isinstance(options, int) else options
        if p is None:
            return options[self.integers(len(options))]
        sums = list(itertools.accumulate(p))
        if len(p) != len(options) or min(p, default=-1) < 0 or not abs(sums[-1] - 1) < 1.5e-8:
            raise ValueError("p must have a probability for each option, and they must sum to 1")
        return options[bisect.bisect_right([part / sums[-1] for part in sums], self.random())]

    def __getattr__(self, name: str) -> NoReturn:
        _missing("seq.rng", self, name)


class ConstraintState:
    def __init__(self, complete: bool) -> None:
        self.complete = complete

    def allows(self, token: int) -> bool:
        return bool(sequence.allows(natural("a token id", token)))


class Label(NamedTuple):
    tokens: tuple[int, ...]
    data: bytes


class SequenceView:
    vocab, rng = Vocabulary(), Random()

    def __init__(self, tokens: list[int], prompt: int, branch: tuple[int, ...]) -> None:
        self._tokens, self._prompt, self.branch = tokens, prompt, branch
        self.variables = Variables()

    @property
    def tokens(self) -> list[int]:
        return list(self._tokens)

    @property
    def generated(self) -> list[int]:
        return self._tokens[self._prompt :]

    @property
    def text(self) -> str:
        return str(sequence.text())

    @property
    def generated_text(self) -> str:
        return str(sequence.generated_text())

    @property
    def constraint_state(self) -> ConstraintState | None:
        complete = sequence.complete()
        return None if complete is None else ConstraintState(complete)

    def annotate(self, **values: float | str) -> None:
        for name, value in values.items():
            sequence.annotate(name, _as_json(name, value))

    def label(self) -> Label:
        return Label(tuple(self._tokens), join_bytes(self.vocab, self._tokens))

    def text_since(self, label: Label) -> str:
        return self._data_since(label).decode(errors="replace")

    def tokens_since(self, label: Label) -> list[int]:
        self._data_since(label)
        pairs = zip(self._tokens, label.tokens, strict=False)
        kept = itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)
        return self._tokens[len(list(kept)) :]

    def _data_since(self, label: Label) -> bytes:
        data = join_bytes(self.vocab, self._tokens)
        if not data.startswith(checked("a label", label, Label).data):
            raise InputError("the label is of another sequence, or this one was rewound past it")
        return data[len(label.data) :]

    def __getattr__(self, name: str) -> NoReturn:
        _missing("seq", self, name)

    def __len__(self) -> int:
        return len(self._tokens)

    def __deepcopy__(self, memo: object) -> Self:
        return self
