"""Terms: what is left of a pattern after some text. They are the states of its automaton.

A term is a union of alternatives. Each is one chain of nodes still to match, with conditions on the
text from here on, which is what a look-ahead becomes. Equal terms are one object, so there are
finitely many, and comparing two costs nothing.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from workbench.constraints.regex.syntax import EMPTY, Node, Repeat, repeat
from workbench.errors import ConstraintError

MAX_TERMS = 400_000
MAX_WORK = 1_000_000

Counts = tuple[tuple[int, float], ...]
"""The least and the most of each repeat in a chain that counts."""


class Term:
    __slots__ = ("counted", "ends", "shortest", "sure")

    def __init__(self, *, ends: bool, sure: bool, shortest: int) -> None:
        self.ends = ends
        """Whether it leads to END. One that does not is a condition on all the remaining text."""
        self.sure = sure
        """Whether some text is known to satisfy it."""
        self.shortest = shortest
        """A lower bound on the length of such a text."""
        self.counted = False
        """Whether it has a repeat that counts, so that others may differ from it only in counts."""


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
        self.counted = rest.counted or _counts(node)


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
        self.counted = any(part.counted and part.ends for part in parts)


class Not(Term):
    """The remaining text must not satisfy the condition."""

    __slots__ = ("condition",)

    def __init__(self, condition: Term) -> None:
        super().__init__(ends=False, sure=False, shortest=0)
        self.condition = condition


def _counts(node: Node) -> bool:
    return isinstance(node, Repeat) and not node.lazy and max(node.least, node.most or 0) > 1


T = TypeVar("T", bound=Term)


def alternatives(term: Term) -> Iterable[Term]:
    return term.parts if isinstance(term, Union) else () if term is NEVER else (term,)


def too_large(what: str) -> ConstraintError:
    return ConstraintError(f"the pattern's automaton grows too large: it needs more than {what}")


def _shape(term: Term) -> tuple[Hashable, Counts]:
    """What is left of a counted term without its counts, and those counts."""
    if isinstance(term, Meet):
        match = next(part for part in term.parts if part.ends)
        shape, counts = _shape(match)
        return (term.parts - {match}, shape), counts
    nodes: list[Hashable] = []
    found = []
    while isinstance(term, Chain) and term.counted:
        node, term = term.node, term.rest
        if isinstance(node, Repeat) and _counts(node):
            nodes.append((node.body,))
            found.append((node.least, node.most or math.inf))
        else:
            nodes.append(node)
    return (*nodes, term), tuple(found)


def _joined(boxes: list[Counts]) -> list[Counts]:
    """Fewer sets of counts that cover the same: of two, one holds the other, or they adjoin."""
    kept: list[Counts] = []
    for box in boxes:
        for other in list(kept):
            pairs = [(a, b) for a, b in zip(box, other, strict=True) if a != b]
            hull = tuple(
                (min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(box, other, strict=True)
            )
            adjoin = all(a[0] <= b[1] + 1 and b[0] <= a[1] + 1 for a, b in pairs)
            if hull in (box, other) or (len(pairs) == 1 and adjoin):
                kept.remove(other)
                box = hull
        kept.append(box)
    return kept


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
        if len(parts) > 1 and len(counted := [part for part in parts if part.counted]) > 1:
            parts = parts.difference(counted).union(self._merge_counts(counted))
        return self._unique(Union, parts) if len(parts) > 1 else next(iter(parts), NEVER)

    def _merge_counts(self, terms: list[Term]) -> Iterator[Term]:
        """The same alternatives, with those joined that differ only in a repeat's counts.

        After n letters, `(\\w+ ?){1,2000}` could be in any of n rounds. Joined, that is one term.
        """
        groups: dict[Hashable, list[tuple[Counts, Term]]] = defaultdict(list)
        for term in terms:
            shape, counts = _shape(term)
            self.spend(len(counts))
            groups[shape].append((counts, term))
        for group in groups.values():
            known = dict(group)
            for counts in _joined(sorted(known)):
                yield known.get(counts) or self._with_counts(group[0][1], counts)

    def _with_counts(self, term: Term, counts: Counts) -> Term:
        if isinstance(term, Meet):
            return self.meet(*(self._with_counts(p, counts) if p.ends else p for p in term.parts))
        nodes, remaining = [], iter(counts)
        while isinstance(term, Chain) and term.counted:
            node, term = term.node, term.rest
            if isinstance(node, Repeat) and _counts(node):
                least, most = next(remaining)
                node = repeat(node.body, least, None if most == math.inf else int(most))
            nodes.append(node)
        for node in reversed(nodes):
            term = self.chain(node, term)
        return term

    def meet(self, *terms: Term) -> Term:
        """The intersection. Unions are multiplied out, or they would nest deeper at each step."""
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
