"""An Earley parser whose sets are immutable values.

In the textbook, an item names the position where its rule began. Here it points to the set that was
there, and equal sets are one object. So two texts that leave the parser in the same situation have
the same state, and whatever was worked out for one holds for the other.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from workbench.constraints.grammar.bnf import Rule, derivable

Item = tuple[int, "EarleySet", str]
"""A dot in a rule; and where the rule returns to: a set, and the symbol that it completes there."""
Arrival = tuple["EarleySet", str]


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
        self.terminals = frozenset(seen - parser.first_dots.keys())
        self._parser = parser
        self._cascades: dict[str, tuple[dict[str, list[int]], set[str]]] = {}

    def cascade(self, symbol: str) -> tuple[dict[str, list[int]], set[str]]:
        """After a symbol: the dots that go on, by rule, and every symbol that is then complete."""
        if symbol not in self._cascades:
            dots: dict[str, list[int]] = defaultdict(list)
            parser, finished = self._parser, {symbol}
            for name in (todo := [symbol]):
                for dot in self.waiting.get(name, ()):
                    later, completes = parser.onward[dot + 1]
                    if later:
                        dots[parser.rule[dot]] += later
                    if completes and parser.rule[dot] not in finished:
                        finished.add(parser.rule[dot])
                        todo.append(parser.rule[dot])
            self._cascades[symbol] = dots, finished
        return self._cascades[symbol]


class EarleySet:
    """`items` has the unfinished rules that began earlier. Those that begin here follow from it."""

    __slots__ = ("accepting", "items", "prediction")

    def __init__(self, items: frozenset[Item], accepting: bool, prediction: _Prediction) -> None:
        self.items, self.accepting, self.prediction = items, accepting, prediction


OUTSIDE: EarleySet = object.__new__(EarleySet)
"""Where the start rule returns to."""
CUT: EarleySet = object.__new__(EarleySet)
"""Stands for the part of a stack that `Parser.top` has left out."""


class Parser:
    """Every rule must be able to finish, so that every set has a way to the end."""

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
        self.forget()
        self.start = self._set(frozenset({(0, OUTSIDE, "")}), start in nullable)

    def before(self, dot: int) -> Iterator[str]:
        """The symbols of a rule that the dot has passed, the last first."""
        return itertools.takewhile(bool, (self.symbol[i] for i in range(dot - 1, -1, -1)))

    def forget(self) -> None:
        """Drop the caches. Sets in use stay valid; equal ones are just no longer shared."""
        self._sets: dict[tuple[frozenset[Item], bool], EarleySet] = {}
        self._predictions: dict[frozenset[str], _Prediction] = {}
        self._advances: dict[frozenset[Arrival], tuple[EarleySet, bool]] = {}
        self._tops: dict[tuple[EarleySet, int], EarleySet] = {}
        self.cached_items = 0

    def _set(self, items: frozenset[Item], accepting: bool) -> EarleySet:
        found = self._sets.get((items, accepting))
        if found is None:
            wanted = frozenset([self.symbol[item[0]] for item in items])
            if wanted not in self._predictions:
                self._predictions[wanted] = _Prediction(self, wanted)
            found = EarleySet(items, accepting, self._predictions[wanted])
            self._sets[items, accepting] = found
            self.cached_items += len(items)
        return found

    def advance(self, terminals: frozenset[Arrival]) -> tuple[EarleySet, bool]:
        """The set after these terminals, which all end here; and whether it needed the CUT."""
        if terminals not in self._advances:
            items: list[Item] = []
            seen, todo = set(terminals), list(terminals)
            for origin, symbol in todo:
                if origin is not OUTSIDE and origin is not CUT:
                    further = set(self._arrive(origin, symbol, items)) - seen
                    seen |= further
                    todo += further
            following = self._set(frozenset(items), (OUTSIDE, "") in seen)
            self._advances[terminals] = following, (CUT, "") in seen
        return self._advances[terminals]

    def _arrive(self, here: EarleySet, symbol: str, items: list[Item]) -> list[Arrival]:
        """A symbol that began `here` is complete. Add the items that go on; give those that end."""
        dots, finished = here.prediction.cascade(symbol)
        for name, own in dots.items():
            origin, goal = self._return_of(here, name)
            items += [(dot, origin, goal) for dot in own]
        arrivals = []
        for dot, origin, goal in here.items:
            if self.symbol[dot] in finished:
                later, completes = self.onward[dot + 1]
                items += [(next_dot, origin, goal) for next_dot in later]
                if completes:
                    arrivals.append((origin, goal))
        return arrivals

    def _return_of(self, here: EarleySet, name: str) -> Arrival:
        """Where a rule that begins `here` returns to, skipping callers that would only return too.

        This is tail-call elimination. It keeps a right-recursive list from growing the stack.
        """
        prediction = here.prediction
        while name not in prediction.wanted:
            callers = prediction.waiting[name]
            if len(callers) > 1 or self.symbol[callers[0] + 1]:
                return here, name
            name = self.rule[callers[0]]
        if name not in prediction.waiting:
            items = [item for item in here.items if self.symbol[item[0]] == name]
            if len(items) == 1 and not self.symbol[items[0][0] + 1]:
                return items[0][1:]
        return here, name

    def top(self, whole: EarleySet, depth: int) -> EarleySet:
        """The set with only `depth` levels of the stack under it, itself included."""
        if whole is OUTSIDE or not depth:
            return whole if whole is OUTSIDE else CUT
        if (whole, depth) not in self._tops:
            tops = {origin: self.top(origin, depth - 1) for origin in {i[1] for i in whole.items}}
            items = frozenset(
                (dot, tops[origin], "" if tops[origin] is CUT else goal)
                for dot, origin, goal in whole.items
            )
            self._tops[whole, depth] = self._set(items, whole.accepting)
        return self._tops[whole, depth]
