"""Constraints of your own: a pure function of a state and a byte."""

import random
from abc import abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Generic, TypeVar

from workbench.checks import check_integer
from workbench.constraints.alphabet import byte_alphabet
from workbench.constraints.constraint import Constraint
from workbench.constraints.matcher import Matcher
from workbench.constraints.table import StepTable
from workbench.errors import ConstraintError, describe
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary
from workbench.values import ComparedByValue

S = TypeVar("S", bound=Hashable)
T = TypeVar("T")

_STATES_SEARCHED = 500


class Recognizer(ComparedByValue, Constraint, Generic[S]):
    """A constraint of your own: write three methods, and get masks, forced text and explanations.

    A state is any hashable value but None. Answers are cached by state, so they must depend on
    nothing else, and the recognizer must not change in the middle of a text.
    """

    @abstractmethod
    def initial(self) -> S:
        """The state before any text."""

    @abstractmethod
    def step(self, state: S, byte: int) -> S | None:
        """The state after one more byte, or None if the byte cannot come."""

    @abstractmethod
    def accepts(self, state: S) -> bool:
        """Whether the text may end here."""

    def describe(self, state: S) -> str | None:
        """Optionally, a phrase for explanations, such as "inside 2 brackets"."""
        return None

    def _bind(self, vocab: Vocabulary) -> Matcher[S]:
        return _RecognizerMatcher(self, vocab)

    def _identity(self) -> Hashable:
        """The recognizer and its attributes, so that one that was changed gets no stale masks."""
        try:
            hash(self)
        except TypeError:
            return id(self), repr(vars(self))
        return self, repr(vars(self))

    def check(self, *, walks: int = 20, length: int = 30, seed: int = 0) -> None:
        """Take random walks, and raise a ConstraintError at the first sign of a mistake.

        It finds states that are unhashable or unequal to themselves, answers that change, and
        dead ends: states from which it can be shown that no text is ever accepted.
        """
        walks = check_integer("walks", walks, minimum=0)
        length = check_integer("length", length, minimum=0)
        if not isinstance(seed, int | float | str | bytes | None):  # what `Random` takes
            seed = check_integer("seed", seed, minimum=0)
        calls, rng = _Calls(self), random.Random(seed)
        seen: dict[S, tuple[bytes, object]] = {}
        for _ in range(walks):
            state, text = calls.initial(), b""
            for _ in range(length):
                moves = calls.moves(state)
                if state not in seen:
                    seen[state] = text, (moves, calls.accepts(state))
                if not moves:
                    break
                byte = rng.choice(list(moves))
                state, text = moves[byte], text + bytes([byte])
            if calls.is_dead_end(state):
                raise calls.error(f"allows {text!r}, but accepts no text that starts so")
        for state, (text, answers) in seen.items():
            if (calls.moves(state), calls.accepts(state)) != answers:
                raise calls.error(
                    f"gave two different answers for the state after {text!r}; "
                    "it must be a pure function, of states that compare by value"
                )


class _Calls(Generic[S]):
    """A recognizer's methods, with their results checked and their exceptions named."""

    def __init__(self, recognizer: Recognizer[S]) -> None:
        self._recognizer = recognizer

    def error(self, problem: str) -> ConstraintError:
        return ConstraintError(f"{type(self._recognizer).__name__} {problem}")

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        try:
            result = method(*arguments)
        except Exception as error:
            call = f"{method.__name__}({', '.join(f'{a!r:.60}' for a in arguments)})"
            raise self.error(f"raised {describe(error)} in {call}") from error
        try:
            hash(result)
        except TypeError:
            problem = f"gave {result!r:.60}, which is not hashable: use tuples and frozensets"
            raise self.error(problem) from None
        return result

    def initial(self) -> S:
        if (state := self.call(self._recognizer.initial)) is None:
            raise self.error("has None as its initial state, but None means a refusal")
        return state

    def step(self, state: S, byte: int) -> S | None:
        following = self.call(self._recognizer.step, state, byte)
        if following is False and not isinstance(state, bool):
            raise self.error("returned False from step; to refuse a byte, return None")
        return following

    def accepts(self, state: S) -> bool:
        return bool(self.call(self._recognizer.accepts, state))

    def moves(self, state: S) -> dict[int, S]:
        targets = ((byte, self.step(state, byte)) for byte in range(256))
        return {byte: target for byte, target in targets if target is not None}

    def is_dead_end(self, state: S) -> bool:
        """True only if every state that can be reached was seen, and none accepts."""
        reached, queue = {state}, [state]
        for current in queue:
            if self.accepts(current) or len(reached) > _STATES_SEARCHED:
                return False
            queue += (fresh := set(self.moves(current).values()) - reached)
            reached |= fresh
        return True


class _RecognizerMatcher(Matcher[S]):
    def __init__(self, recognizer: Recognizer[S], vocab: Vocabulary) -> None:
        super().__init__(vocab)
        self._recognizer, self._calls = recognizer, _Calls(recognizer)
        self.initial = self._calls.initial()

    @cached_property
    def _table(self) -> StepTable[S]:
        return StepTable(self.trie, byte_alphabet(), self._calls.step)

    def step(self, state: S, byte: int) -> S | None:
        return self._calls.step(state, byte)

    def accepts(self, state: S) -> bool:
        return self._calls.accepts(state)

    def _text_mask(self, state: S) -> Mask:
        return self._table.mask(state)

    def place(self, state: S) -> str | None:
        return self._calls.call(self._recognizer.describe, state)
