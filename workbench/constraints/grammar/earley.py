"""An Earley parser whose sets are immutable values.

In the textbook, an item names the position where its rule began. Here it points to the set that was
there, and equal sets are one object. So two texts that leave the parser in the same situation have
the same state, and whatever was worked out for one holds for the other.

A set's items are grouped by the set that they point to. A group holds only numbers and names, and
the same few groups turn up everywhere, so what a symbol does to one is worked out once.
"""

import itertools
from collections.abc import Iterator, Sequence

from workbench.constraints.grammar.bnf import Rule, derivable
from workbench.constraints.memo import Memo

Item = tuple[int, str]
"""A dot in a rule, and the symbol that the rule completes in the set where it returns."""
Group = frozenset[Item]
Arrival = tuple["EarleySet", str]
"""A symbol that is complete, and the set in which it began."""


class _Prediction:
    """The rules that begin in a set. They depend only on the symbols that it waits for."""

    def __init__(self, parser: "Parser", wanted: frozenset[str]) -> None:
        self.wanted = wanted
        self.waiting: dict[str, list[int]] = {}
        names = list(wanted)
        seen = set(names)
        for name in names:
            for first in parser.first_dots.get(name, ()):
                for dot in parser.onward[first][0]:
                    self.waiting.setdefault(symbol := parser.symbol[dot], []).append(dot)
                    if symbol not in seen:
                        seen.add(symbol)
                        names.append(symbol)
        self.symbols = frozenset(seen)
        self.terminals = frozenset(seen - parser.first_dots.keys())
        self.cascades = Memo[str, _Cascade](lambda symbol: _Cascade(parser, self, symbol))


class _Cascade:
    """What a complete symbol does in any set with this prediction."""

    def __init__(self, parser: "Parser", prediction: _Prediction, symbol: str) -> None:
        self._parser, self._finished = parser, {symbol}
        dots: dict[str, list[int]] = {}
        for name in (todo := [symbol]):
            for dot in prediction.waiting.get(name, ()):
                rule, (later, completes) = parser.rule[dot], parser.onward[dot + 1]
                if later:
                    dots.setdefault(self._goal(prediction, rule), []).extend(later)
                if completes and rule not in self._finished:
                    self._finished.add(rule)
                    todo.append(rule)
        self.called = [(goal, dots.pop(goal)) for goal in dots.keys() - prediction.waiting.keys()]
        """The dots that go on in rules which only older items wait for, by their goal."""
        self.begun = frozenset((dot, goal) for goal, own in dots.items() for dot in own)
        """The other items that begin in the set and go on."""
        self.moved = Memo(self._move)
        """For an older group: its items that go on, and the goals of those that end."""

    def _goal(self, prediction: _Prediction, name: str) -> str:
        """What a rule completes, skipping the callers that would only return too.

        This is tail-call elimination. It keeps a right-recursive list from growing the stack.
        """
        while name not in prediction.wanted:
            callers = prediction.waiting[name]
            if len(callers) > 1 or self._parser.symbol[callers[0] + 1]:
                break
            name = self._parser.rule[callers[0]]
        return name

    def _move(self, group: Group) -> tuple[Group, tuple[str, ...]]:
        symbol, onward = self._parser.symbol, self._parser.onward
        moved = [(*onward[dot + 1], goal) for dot, goal in group if symbol[dot] in self._finished]
        going_on = frozenset([(dot, goal) for later, _, goal in moved for dot in later])
        return going_on, tuple({goal for _, completes, goal in moved if completes})


class EarleySet:
    """A parser state: `groups` has the rules that began earlier, and `prediction` the new ones."""

    __slots__ = ("accepting", "groups", "prediction")

    def __init__(self, groups: "Groups", accepting: bool, prediction: _Prediction) -> None:
        self.groups, self.accepting, self.prediction = groups, accepting, prediction


Groups = frozenset[tuple[EarleySet, Group]]
"""Each group with the set to which its rules return."""

OUTSIDE: EarleySet = object.__new__(EarleySet)
"""Where the start rule returns to."""
CUT: EarleySet = object.__new__(EarleySet)
"""Stands for the part of a stack that `Parser.top` has left out."""


class Parser:
    """Makes a grammar's Earley sets. Every rule must be able to finish, so none is a dead end."""

    def __init__(self, rules: Sequence[Rule], start: str) -> None:
        self.symbol: list[str] = []
        """What each dot stands before: "" at the end of a rule."""
        self.rule: list[str] = []
        self.first_dots: dict[str, list[int]] = {}
        for name, symbols in [Rule("", (start,)), *rules]:
            self.first_dots.setdefault(name, []).append(len(self.symbol))
            self.symbol += [*symbols, ""]
            self.rule += [name] * (len(symbols) + 1)
        nullable = derivable(rules, ())
        self.onward: list[tuple[tuple[int, ...], bool]] = [((), True)] * len(self.symbol)
        """The dots that each reaches over empty symbols, and whether it reaches its rule's end."""
        for dot in reversed(range(len(self.symbol))):
            if symbol := self.symbol[dot]:
                later, completes = self.onward[dot + 1] if symbol in nullable else ((), False)
                self.onward[dot] = (dot, *later), completes
        self._uses: dict[str, list[int]] = {}
        for dot, symbol in enumerate(self.symbol):
            self._uses.setdefault(symbol, []).append(dot)
        self.forget()
        self.start = self._set({OUTSIDE: frozenset({(0, "")})}, start in nullable)

    def before(self, dot: int) -> Iterator[str]:
        """The symbols of a rule that the dot has passed, the last first."""
        return itertools.takewhile(bool, (self.symbol[i] for i in range(dot - 1, -1, -1)))

    def after(self, dot: int) -> Iterator[str]:
        """The symbols of a rule that the dot has yet to pass."""
        return itertools.takewhile(bool, (self.symbol[i] for i in itertools.count(dot)))

    def dots_before(self, here: EarleySet, symbol: str) -> frozenset[int]:
        """The dots of a set that wait for a symbol."""
        older = [dot for _, group in here.groups for dot, _ in self._waiting[group].get(symbol, ())]
        return frozenset([*older, *here.prediction.waiting.get(symbol, ())])

    def forget(self) -> None:
        """Drop the caches. Sets in use stay valid; equal ones are just no longer shared."""
        self._sets: dict[tuple[Groups, bool], EarleySet] = {}
        self._tops: dict[tuple[EarleySet, int], EarleySet] = {}
        self._predictions = Memo[frozenset[str], _Prediction](
            lambda wanted: _Prediction(self, wanted)
        )
        self._waiting = Memo(self._by_symbol)
        self._cut = Memo(self._without_goals)
        self.followers = Memo(self._followers)
        """The terminals that can come after any of some symbols, anywhere in the grammar."""
        self.cached_items = 0

    def _by_symbol(self, group: Group) -> dict[str, list[Item]]:
        waiting: dict[str, list[Item]] = {}
        for item in group:
            waiting.setdefault(self.symbol[item[0]], []).append(item)
        return waiting

    def _without_goals(self, group: Group) -> Group:
        """At the CUT a rule completes only itself, so that more tops are equal."""
        return frozenset((dot, self.rule[dot]) for dot, _ in group)

    def _followers(self, symbols: frozenset[str]) -> frozenset[str]:
        wanted: set[str] = set()
        seen = {"", *symbols}
        for symbol in (todo := list(symbols)):
            for dot in self._uses.get(symbol, ()):
                later, completes = self.onward[dot + 1]
                wanted.update(map(self.symbol.__getitem__, later))
                if completes and self.rule[dot] not in seen:
                    seen.add(self.rule[dot])
                    todo.append(self.rule[dot])
        return self._predictions[frozenset(wanted)].terminals

    def _set(self, groups: dict[EarleySet, Group], accepting: bool) -> EarleySet:
        key = frozenset(groups.items()), accepting
        found = self._sets.get(key)
        if found is None:
            wanted = frozenset().union(*[self._waiting[group] for group in groups.values()])
            found = self._sets[key] = EarleySet(*key, self._predictions[wanted])
            self.cached_items += sum(map(len, groups.values()))
        return found

    def advance(self, terminals: list[Arrival]) -> tuple[EarleySet, list[str]]:
        """The set after these terminals, which all end here; and what they complete at the CUT."""
        groups: dict[EarleySet, Group] = {}
        seen, lost = set(terminals), []
        for here, symbol in (todo := list(seen)):
            if here is CUT:
                lost.append(symbol)
            elif here is not OUTSIDE:
                cascade = here.prediction.cascades[symbol]
                _add(groups, here, cascade.begun)
                for name, dots in cascade.called:
                    origin, goal = self._return_of(here, name)
                    _add(groups, origin, frozenset([(dot, goal) for dot in dots]))
                for origin, group in here.groups:
                    going_on, goals = cascade.moved[group]
                    _add(groups, origin, going_on)
                    for goal in goals:
                        if (origin, goal) not in seen:
                            seen.add((origin, goal))
                            todo.append((origin, goal))
        return self._set(groups, (OUTSIDE, "") in seen), lost

    def _return_of(self, here: EarleySet, name: str) -> Arrival:
        """Where a rule returns to: past the older item that waits for it, if that ends with it."""
        callers = [
            (origin, goal, self.symbol[dot + 1])
            for origin, group in here.groups
            for dot, goal in self._waiting[group].get(name, ())
        ]
        return callers[0][:2] if len(callers) == 1 and not callers[0][2] else (here, name)

    def top(self, whole: EarleySet, depth: int) -> EarleySet:
        """The set with only `depth` levels of the stack under it, itself included."""
        if whole is OUTSIDE or not depth:
            return whole if whole is OUTSIDE else CUT
        found = self._tops.get((whole, depth))
        if found is None:
            groups: dict[EarleySet, Group] = {}
            for origin, group in whole.groups:
                top = self.top(origin, depth - 1)
                _add(groups, top, self._cut[group] if top is CUT else group)
            found = self._tops[whole, depth] = self._set(groups, whole.accepting)
        return found


def _add(groups: dict[EarleySet, Group], origin: EarleySet, group: Group) -> None:
    if group:
        groups[origin] = groups[origin] | group if origin in groups else group
