"""An Earley parser whose sets are immutable values.

In the textbook, an item names the position where its rule began. Here it points to the set that was
there, and equal sets are one object. So two texts that leave the parser in the same situation have
the same state, and whatever was worked out for one holds for the other.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from workbench.constraints.grammar.bnf import Rule, derivable

Item = tuple[int, "EarleySet", str]
"""A dot in a rule; and where the rule returns to: a set, and the symbol that it completes there."""
Arrival = tuple["EarleySet", str]


class _Prediction:
    """The rules that begin in a set. They depend only on the symbols that it waits for."""

    def __init__(self, parser: "Parser", wanted: Iterable[str]) -> None:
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
        self._cascades: dict[str, tuple[dict[str, list[int]], list[str]]] = {}

    def cascade(self, symbol: str) -> tuple[dict[str, list[int]], list[str]]:
        """After a symbol: the dots that go on, by rule, and every symbol that is then complete."""
        if symbol not in self._cascades:
            dots: dict[str, list[int]] = defaultdict(list)
            parser, finished = self._parser, [symbol]
            for name in finished:
                for dot in self.waiting.get(name, ()):
                    later, completes = parser.onward[dot + 1]
                    if later:
                        dots[parser.rule[dot]] += later
                    if completes and parser.rule[dot] not in finished:
                        finished.append(parser.rule[dot])
            self._cascades[symbol] = dots, finished
        return self._cascades[symbol]


class EarleySet:
    """`items` has the unfinished rules that began earlier. Those that begin here follow from it."""

    def __init__(self, parser: "Parser | None", items: frozenset[Item], accepting: bool) -> None:
        self._parser, self.items, self.accepting = parser, items, accepting
        self._arrivals: dict[str, tuple[list[Item], list[Arrival]]] = {}

    @cached_property
    def waiting(self) -> dict[str, list[Item]]:
        waiting: dict[str, list[Item]] = {}
        for item in self.items:
            waiting.setdefault(self.parser.symbol[item[0]], []).append(item)
        return waiting

    @cached_property
    def prediction(self) -> _Prediction:
        return self.parser.predict(frozenset(self.waiting))

    @property
    def parser(self) -> "Parser":
        assert self._parser is not None
        return self._parser

    def arrive(self, symbol: str) -> tuple[list[Item], list[Arrival]]:
        """A symbol that began here is complete: the items that go on, and the further arrivals."""
        if symbol not in self._arrivals:
            dots, finished = self.prediction.cascade(symbol)
            items: list[Item] = []
            arrivals = []
            for name, own in dots.items():
                origin, goal = self._return_of(name)
                items += [(dot, origin, goal) for dot in own]
            for name in finished:
                for dot, origin, goal in self.waiting.get(name, ()):
                    later, completes = self.parser.onward[dot + 1]
                    items += [(next_dot, origin, goal) for next_dot in later]
                    if completes:
                        arrivals.append((origin, goal))
            self._arrivals[symbol] = items, arrivals
        return self._arrivals[symbol]

    def _return_of(self, name: str) -> Arrival:
        """Where a rule that begins here returns to, skipping callers that would only return too.

        This is tail-call elimination. It keeps a right-recursive list from growing the stack.
        """
        parser, predicted = self.parser, self.prediction.waiting
        while len(callers := self.waiting.get(name, ())) + len(predicted.get(name, ())) == 1:
            dot = callers[0][0] if callers else predicted[name][0]
            if parser.symbol[dot + 1]:
                break
            if callers:
                return callers[0][1:]
            name = parser.rule[dot]
        return self, name


OUTSIDE = EarleySet(None, frozenset(), False)
"""Where the start rule returns to."""
CUT = EarleySet(None, frozenset(), False)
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
            found = self._sets[items, accepting] = EarleySet(self, items, accepting)
            self.cached_items += len(items)
        return found

    def predict(self, wanted: frozenset[str]) -> _Prediction:
        if wanted not in self._predictions:
            self._predictions[wanted] = _Prediction(self, wanted)
        return self._predictions[wanted]

    def advance(self, terminals: frozenset[Arrival]) -> tuple[EarleySet, bool]:
        """The set after these terminals, which all end here; and whether it needed the CUT."""
        if terminals not in self._advances:
            items: set[Item] = set()
            seen, todo = set(terminals), list(terminals)
            for origin, symbol in todo:
                if origin is not OUTSIDE and origin is not CUT:
                    own, further = origin.arrive(symbol)
                    items.update(own)
                    for arrival in further:
                        if arrival not in seen:
                            seen.add(arrival)
                            todo.append(arrival)
            following = self._set(frozenset(items), (OUTSIDE, "") in seen)
            self._advances[terminals] = following, (CUT, "") in seen
        return self._advances[terminals]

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
