"""Terms: what is left of a pattern after some text. They are the states of its automaton.

A term is a union of alternatives. Each is one chain of nodes still to match, with conditions on the
text from here on, which is what a look-ahead becomes. Equal terms are one object, so there are
finitely many, and comparing two costs nothing.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from workbench.constraints.regex.syntax import EMPTY, Node
from workbench.errors import ConstraintError

MAX_TERMS = 400_000
MAX_WORK = 1_000_000


class Term:
    __slots__ = ("ends", "shortest", "sure")

    def __init__(self, *, ends: bool, sure: bool, shortest: int) -> None:
        self.ends = ends
        """Whether it leads to END. One that does not is a condition on all the remaining text."""
        self.sure = sure
        """Whether some text is known to satisfy it."""
        self.shortest = shortest
        """A lower bound on the length of such a text."""


END = Term(ends=True, sure=True, shortest=0)
"""The match ends here."""
ALWAYS = Term(ends=False, sure=True, shortest=0)
NEVER = Term(ends=False, sure=False, shortest=0)


class Chain(Term):
    """A node, and then the rest."""

    __slots__ = ("node", "rest")

    def __init__(self, node: Node, rest: Term) -> None:
        shortest = node.shortest + rest.shortest
        super().__init__(ends=rest.ends, sure=node.plain and rest.sure, shortest=shortest)
        self.node, self.rest = node, rest


class Union(Term):
    """Any of its parts."""

    __slots__ = ("parts",)

    def __init__(self, parts: frozenset[Term]) -> None:
        ends, sure = any(part.ends for part in parts), any(part.sure for part in parts)
        super().__init__(ends=ends, sure=sure, shortest=min(part.shortest for part in parts))
        self.parts = parts


class Meet(Term):
    """All of its parts at once."""

    __slots__ = ("parts",)

    def __init__(self, parts: frozenset[Term]) -> None:
        ends = any(part.ends for part in parts)
        super().__init__(ends=ends, sure=False, shortest=max(part.shortest for part in parts))
        self.parts = parts


class Not(Term):
    """The remaining text must not satisfy the condition."""

    __slots__ = ("condition",)

    def __init__(self, condition: Term) -> None:
        super().__init__(ends=False, sure=False, shortest=0)
        self.condition = condition


T = TypeVar("T", bound=Term)


def alternatives(term: Term) -> Iterable[Term]:
    return term.parts if isinstance(term, Union) else () if term is NEVER else (term,)


def too_large(what: str) -> ConstraintError:
    return ConstraintError(f"the pattern's automaton grows too large: it needs more than {what}")


class Terms:
    """Makes terms in their normal form."""

    def __init__(self) -> None:
        self.known: dict[Hashable, Any] = {}
        self.work = 0
        """The alternatives handled for the present step of the automaton."""

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_WORK:
            self.work = 0
            raise too_large(f"{MAX_WORK:,} operations for one step")

    def _unique(self, kind: Callable[..., T], *parts: Any) -> T:
        term: T | None = self.known.get((kind, *parts))
        if term is None:
            if len(self.known) > MAX_TERMS:
                raise too_large(f"{MAX_TERMS:,} terms for one step")
            term = self.known[kind, *parts] = kind(*parts)
        return term

    def chain(self, node: Node, rest: Term) -> Term:
        return rest if node is EMPTY else self._unique(Chain, node, rest)

    def union(self, terms: Iterable[Term]) -> Term:
        parts = frozenset(part for term in terms for part in alternatives(term))
        self.spend(len(parts))
        if ALWAYS in parts:
            return ALWAYS
        return self._unique(Union, parts) if len(parts) > 1 else next(iter(parts), NEVER)

    def meet(self, *terms: Term) -> Term:
        """Unions are multiplied out. Nested, they could grow deeper with every character."""
        binding = [term for term in terms if term is not ALWAYS]
        if len(binding) < 2:
            return binding[0] if binding else ALWAYS
        options = [tuple(alternatives(term)) for term in binding]
        self.spend(4 * math.prod(map(len, options)))
        return self.union(map(self._meet_alternatives, itertools.product(*options)))

    def _meet_alternatives(self, terms: Iterable[Term]) -> Term:
        parts = frozenset(p for t in terms for p in (t.parts if isinstance(t, Meet) else (t,)))
        return self._unique(Meet, parts) if len(parts) > 1 else next(iter(parts))

    def negation(self, condition: Term) -> Term:
        if condition in (ALWAYS, NEVER):
            return NEVER if condition is ALWAYS else ALWAYS
        return condition.condition if isinstance(condition, Not) else self._unique(Not, condition)
