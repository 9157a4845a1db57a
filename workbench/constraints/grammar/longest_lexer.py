"""A lexer that takes the longest match, without being able to look ahead.

It cannot know that a match is the longest until later text shows it. So it goes on in both ways:
the terminal ends on the condition that no better match follows, and the contest goes on as well.
The conditions exclude each other, so a whole text is cut in one way at most.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from workbench.constraints.grammar.bnf import Terminal
from workbench.constraints.grammar.indentation import Indentation
from workbench.constraints.grammar.lexer import End, Lexer, LexState, Thread
from workbench.constraints.memo import Memo
from workbench.constraints.regex.language import MAX_SEARCHED, Past, Point
from workbench.constraints.regex.syntax import literal
from workbench.constraints.regex.terms import ALWAYS, END, NEVER, Term, too_large

_BLANKS = "\n \t"


class Contest(NamedTuple):
    """The terminals that compete for a lexeme, by what happens if one wins."""

    wanted: frozenset[str]
    skipped: frozenset[str]
    refused: frozenset[str]
    may_end: bool = False
    """Whether the text may end instead."""


class _Run(NamedTuple):
    """A contest under way, from one place in the text."""

    threads: tuple[Thread, ...]
    """The best first."""
    refused: frozenset[str]
    guard: Term
    """What the lexemes before it need of the remaining text."""
    past: Past


_Step = tuple[_Run, tuple[tuple[Thread, Term], ...]]
"""A run after a symbol, and the threads that can win there, each with its condition."""
_Entry = tuple[_Run, Contest | None]
"""A run, with the contest that starts again if it may yet turn out to be ignored text."""
_Runs = frozenset[tuple[_Run, int | None]]
"""Each with its column, if it is in an indenter's newline and has passed a line break."""


class _State(LexState):
    """A lexer state with several runs, since ignored text may or may not have ended."""

    __slots__ = ("contest", "runs")

    runs: _Runs
    contest: Contest | None
    """What starts again after ignored text."""


class LongestLexer(Lexer):
    """Takes the highest priority, then the longest match, then a string over a regex."""

    def __init__(
        self,
        terminals: Mapping[str, Terminal],
        ignored: frozenset[str],
        indentation: Indentation | None,
    ) -> None:
        super().__init__(terminals, ignored, map(literal, _BLANKS))
        ranked = sorted(terminals, key=lambda n: (-terminals[n].priority, not terminals[n].literal))
        self._rank = {name: rank for rank, name in enumerate(ranked)}
        self._newline = indentation and indentation.newline
        self._line_break, space, tab = map(self.language.alphabet.symbol, _BLANKS)
        self._widths = {space: 1, tab: indentation.tab} if indentation else {}

    def forget(self) -> None:
        super().forget()
        self._steps = Memo(self._step)
        self._live: dict[_Entry, bool] = {}
        self._guards: dict[object, Term] = {}
        self._begun: dict[tuple[Contest, Point], LexState] = {}

    def begin(self, contest: Contest, after: Point) -> LexState:
        """The state at the start of a lexeme. `after` is what the last one left to be checked."""
        if (contest, after) not in self._begun:
            may_stop = self._may_stop(contest, *after)
            runs = [(self._new_run(contest, *after), None)]
            self._begun[contest, after] = self._state_of(runs, after[1], contest, may_stop, ())
        return self._begun[contest, after]

    def _may_stop(self, contest: Contest, guard: Term, past: Past) -> bool:
        return contest.may_end and self.language.holds_at_end(guard, past.held)

    def _new_run(self, contest: Contest, guard: Term, past: Past) -> _Run:
        names = sorted(
            contest.wanted | contest.skipped | contest.refused, key=self._rank.__getitem__
        )
        threads = tuple(Thread(name, self.whole(name), name in contest.skipped) for name in names)
        return _Run(threads, contest.refused, guard, past)

    def _state_of(
        self,
        runs: Iterable[tuple[_Run, int | None]],
        past: Past,
        contest: Contest | None,
        may_stop: bool,
        ends: Iterable[End],
    ) -> LexState:
        runs = frozenset(pair for pair in runs if self._can_win(_entry(pair[0], contest)))
        threads = frozenset(t for run, _ in runs for t in run.threads if t.name not in run.refused)
        # Once past the ignored text, a name is the same state wherever it stands.
        contest = contest if any(thread.skipping for thread in threads) else None
        key = runs, past, contest, may_stop, frozenset(ends)
        if key not in self.states:
            state = _State(threads, past, frozenset(), may_stop, key[-1])
            state.runs, state.contest = runs, contest
            if state.ends:
                state.going_on = self._state_of(runs, past, contest, may_stop, ())
            self.states[key] = state
        return self.states[key]

    def moves(self, state: LexState) -> dict[int, LexState]:
        state = state.going_on
        if state not in self._moves:
            assert isinstance(state, _State)
            moved: dict[int, list[tuple[_Step, int | None]]] = defaultdict(list)
            for run, column in state.runs:
                for step, symbols in self._steps[run].items():
                    for symbol in symbols:
                        wider = None if column is None else column + self._widths.get(symbol, 0)
                        moved[symbol].append((step, 0 if symbol == self._line_break else wider))
            after = Memo[tuple[tuple[_Step, int | None], ...], LexState](
                lambda steps: self._after(steps, state.contest)
            )
            following = {symbol: after[tuple(steps)] for symbol, steps in moved.items()}
            self._moves[state] = {
                symbol: own
                for symbol, own in following.items()
                if own.threads or own.ends or own.may_stop
            }
        return self._moves[state]

    def _after(
        self, steps: Iterable[tuple[_Step, int | None]], contest: Contest | None
    ) -> LexState:
        runs, ends, may_stop = [], [], False
        for (run, wins), column in steps:
            counting = any(t.name == self._newline and not t.skipping for t in run.threads)
            runs.append((run, column if counting else None))
            for (name, _, skipping), condition in wins:
                if skipping:
                    assert contest is not None
                    runs.append((self._new_run(contest, condition, run.past), None))
                    may_stop |= self._may_stop(contest, condition, run.past)
                else:
                    ends.append(End(name, condition, column if name == self._newline else None))
        return self._state_of(runs, run.past, contest, may_stop, ends)

    def _step(self, run: _Run) -> dict[_Step, list[int]]:
        """Where a run can get to, and by which symbols."""
        guards = self.language.live_moves(run.guard, run.past)
        moved: dict[int, list[Thread]] = defaultdict(list)
        for name, term, skipping in run.threads:
            for symbol, (rest, _) in self.language.live_moves(term, run.past).items():
                moved[symbol].append(Thread(name, rest, skipping))
        alike = defaultdict(list)
        for symbol in moved.keys() & guards.keys():
            alike[tuple(moved[symbol]), guards[symbol]].append(symbol)
        steps: dict[_Step, list[int]] = defaultdict(list)
        for (threads, (guard, past)), symbols in alike.items():
            steps[self._judge(_Run(threads, run.refused, guard, past))] += symbols
        return steps

    def _judge(self, run: _Run) -> _Step:
        """Who wins if the lexeme ends here, and who is still in the contest if it does not."""
        language, (threads, refused, guard, past) = self.language, run
        matches: list[tuple[Thread, Term]] = []
        kept = []
        for thread in threads:
            priority = self.terminals[thread.name].priority
            higher = [c for other, c in matches if self.terminals[other.name].priority > priority]
            term = language.meet(thread.term, language.negation(language.union(higher)))
            if (condition := language.ending(term, past.held)) is not NEVER:
                matches.append((thread, condition))
            if term is not END and term is not NEVER:
                kept.append(thread._replace(term=term))
        wins, better = [], [language.goes_on(thread.term) for thread in kept]
        for thread, own in matches:
            condition = language.meet(guard, own, language.negation(language.union(better)))
            if thread.name not in refused and language.is_live(condition, past):
                wins.append((thread, self._shared(condition, past)))
            better.append(own)
        refused = refused.intersection(thread.name for thread in kept)
        return _Run(tuple(kept), refused, guard, past), tuple(wins)

    def _shared(self, condition: Term, past: Past) -> Term:
        """One term for equal conditions: "no letter follows" ends `i` and `if` alike."""
        language = self.language
        moves = frozenset(language.derive(condition, past.held).items())
        key = moves, language.holds_at_end(condition, past.held), past
        return self._guards.setdefault(key, condition)

    def _can_win(self, start: _Entry) -> bool:
        """Whether some text leads to a wanted terminal or to the end, past any ignored text."""
        came_from: dict[_Entry, _Entry | None] = {start: None}
        todo = [start]
        while todo and start not in self._live:
            entry: _Entry | None = todo.pop()
            assert entry is not None
            if (successors := self._successors(*entry)) is None:
                while entry:
                    self._live[entry], entry = True, came_from[entry]
            for following in successors or ():
                if following not in came_from and self._live.get(following, True):
                    came_from[following] = entry
                    todo.append(following)
            if len(came_from) > MAX_SEARCHED:
                raise too_large(f"{MAX_SEARCHED:,} states to show that a terminal can win")
        if start not in self._live:
            self._live.update(dict.fromkeys(came_from, False))
        return self._live[start]

    def _successors(self, run: _Run, contest: Contest | None) -> list[_Entry] | None:
        """What `_can_win` has to look at next, or None if the answer is yes."""
        if self._live.get((run, contest)):
            return None
        if run.guard is ALWAYS and not run.refused and not contest:  # any winner will do
            alive = any(self.language.live_moves(thread.term, run.past) for thread in run.threads)
            return None if alive else []
        found = []
        for following, wins in self._steps[run]:
            found.append(_entry(following, contest))
            for thread, condition in wins:
                if not (thread.skipping and contest):
                    return None
                if self._may_stop(contest, condition, following.past):
                    return None
                found.append((self._new_run(contest, condition, following.past), contest))
        return found


def _entry(run: _Run, contest: Contest | None) -> _Entry:
    return run, contest if any(thread.skipping for thread in run.threads) else None
