"""Some patterns over one alphabet, with the two things that derivatives alone do not give.

One is look-behind: each is a small automaton of its own that runs beside the main one. The other is
liveness. A mask may only allow a symbol after which some text still matches, and with look-around
a term can be hopeless without being NEVER, so such terms are searched.
"""

import heapq
import itertools
from collections.abc import Iterator, Sequence

from workbench.constraints.alphabet import char_alphabet
from workbench.constraints.regex.derivatives import Derivatives, Held
from workbench.constraints.regex.syntax import ANY_TEXT, Chars, Look, Node, descendants
from workbench.constraints.regex.terms import END, MAX_TERMS, NEVER, Term, alternatives, too_large

MAX_SEARCHED = 20_000


class Past:
    """All that the look-behinds can tell about the text so far."""

    __slots__ = ("held", "trackers")

    def __init__(self, trackers: tuple[Term, ...], held: Held) -> None:
        self.trackers, self.held = trackers, held


Point = tuple[Term, Past]


class Language(Derivatives):
    """The lazily built automaton of some patterns. A state is a `Point`: a term and a past.

    With `open_ended`, more text may follow a match, as it follows a grammar's terminal.
    """

    def __init__(self, roots: Sequence[Node], *, open_ended: bool) -> None:
        nodes = list(descendants([*roots, ANY_TEXT]))
        super().__init__(char_alphabet(frozenset(n.chars for n in nodes if isinstance(n, Chars))))
        self._open_ended = open_ended
        behind = dict.fromkeys(n.body for n in nodes if isinstance(n, Look) and not n.ahead)
        self._behind = sorted(behind, key=lambda body: body.depth)  # inner ones are decided first
        self._live: dict[Point, bool] = {}
        self._next_pasts: dict[Past, list[Past]] = {}
        self._pasts: dict[tuple[Term, ...], Past] = {}
        self.no_past = self._past(
            tuple(self.chain(ANY_TEXT, self.chain(body, END)) for body in self._behind)
        )

    def _past(self, trackers: tuple[Term, ...]) -> Past:
        if trackers not in self._pasts:
            held: Held = frozenset()
            for body, tracker in zip(self._behind, trackers, strict=True):
                if self.holds_at_end(tracker, held):
                    held |= {body}
            self._pasts[trackers] = Past(trackers, held)
        return self._pasts[trackers]

    def next_pasts(self, past: Past) -> list[Past]:
        """The past after each symbol."""
        if past not in self._next_pasts:
            moves = [self.derive(tracker, past.held) for tracker in past.trackers]
            self._next_pasts[past] = [
                self._past(tuple(own[symbol] for own in moves))
                for symbol in range(self.alphabet.size)
            ]
        return self._next_pasts[past]

    def live_moves(self, term: Term, past: Past) -> dict[int, Point]:
        """The moves after which the term can still be satisfied."""
        self.work = 0
        if len(self.known) + len(self._live) > MAX_TERMS // 4:
            self.forget()
        pasts = self.next_pasts(past)
        return {
            symbol: (rest, pasts[symbol])
            for symbol, rest in self.derive(term, past.held).items()
            if rest.sure or self.is_live(rest, pasts[symbol])
        }

    def is_live(self, term: Term, past: Past) -> bool:
        if term.sure:
            return True
        if (term, past) not in self._live:
            self._live[term, past] = any(self._search((way, past)) for way in alternatives(term))
        return self._live[term, past]

    def _search(self, start: Point) -> bool:
        """Whether a match can be reached, by best-first search. It caches what it learns."""
        came_from: dict[Point, Point | None] = {start: None}
        newest_first = itertools.count(0, -1)
        queue = [(0, 0, start)]
        while queue:
            *_, point = heapq.heappop(queue)
            term, past = point
            if term.sure or self._live.get(point) or self.holds_at_end(term, past.held):
                on_path: Point | None = point
                while on_path:
                    self._live[on_path], on_path = True, came_from[on_path]
                return True
            if len(came_from) > MAX_SEARCHED:
                raise too_large(f"{MAX_SEARCHED:,} states to show that it has a match")
            for following in self._successors(term, past):
                if following not in came_from and self._live.get(following, True):
                    came_from[following] = point
                    heapq.heappush(queue, (following[0].shortest, next(newest_first), following))
        self._live.update(dict.fromkeys(came_from, False))
        return False

    def _successors(self, term: Term, past: Past) -> Iterator[Point]:
        pasts = self.next_pasts(past)
        for symbol, rest in self.derive(term, past.held).items():
            yield from ((way, pasts[symbol]) for way in alternatives(rest))
        if self._open_ended and term.ends and (after := self.ending(term, past.held)) is not NEVER:
            yield from ((way, past) for way in alternatives(after))

    def forget(self) -> None:
        super().forget()
        self._live, self._next_pasts, self._pasts = {}, {}, {}
