"""The machine for `lexer="longest"`, with an indenter between the lexer and the parser."""

from collections.abc import Iterator, Mapping, Sequence

from workbench.constraints.grammar.bnf import Bnf
from workbench.constraints.grammar.earley import EarleySet
from workbench.constraints.grammar.indentation import Indentation
from workbench.constraints.grammar.longest_lexer import Contest, LongestLexer
from workbench.constraints.grammar.machine import Lexeme, Machine, Opened, Scan, Scans
from workbench.constraints.memo import Memo
from workbench.constraints.regex.language import Point

Kernel = frozenset[tuple[str, tuple[str, ...], int]]
"""A state of an LR parser: rules, each as its name, its symbols and how many of them are read."""


class _Context(EarleySet):
    """An Earley set, with what the lexer and the indenter know there."""

    __slots__ = ("brackets", "contest", "earley", "levels")

    earley: EarleySet
    levels: tuple[int, ...]
    """The columns of the open blocks, from 0."""
    brackets: int
    contest: Contest


_Key = tuple[EarleySet, tuple[int, ...], int, frozenset[str]]


class LongestMachine(Machine):
    """A machine that cuts a text in one way. Scans differ only while a longer match may come."""

    depths = (None,)  # which terminals compete depends on the whole stack
    lexer: LongestLexer

    def __init__(
        self, bnf: Bnf, indentation: Indentation | None, reserved: Mapping[Kernel, frozenset[str]]
    ) -> None:
        """`reserved` has strings that compete in a state even where they cannot be taken."""
        self._indentation, self._reserved = indentation, reserved
        self._rivals = Memo(self._reserved_after)
        self._contexts = Memo(self._context)
        self._taken = Memo[tuple[EarleySet, str, int | None], _Context | None](
            lambda key: self._take(*key)
        )
        super().__init__(bnf, LongestLexer(bnf.terminals, bnf.ignored, indentation))

    def _possible_terminals(self) -> list[str]:
        own = [self._indentation.indent, self._indentation.dedent] if self._indentation else []
        return own + [n for n in super()._possible_terminals() if n not in self.bnf.ignored]

    def _first_scan(self) -> Scan:
        context = self._contexts[self.parser.start, (0,), 0, frozenset()]
        return self.lexer.begin(context.contest, self.lexer.beginning), context

    def _context(self, key: _Key) -> _Context:
        earley, levels, brackets, rivals = key
        context = _Context(earley.groups, earley.accepting, earley.prediction)
        context.earley, context.levels, context.brackets = earley, levels, brackets
        last: EarleySet | None = earley
        skipped = self.bnf.ignored
        if settings := self._indentation:
            last = self._advance(earley, [settings.dedent] * (len(levels) - 1))[0]
            skipped |= {settings.newline} if brackets else set()
            rivals |= {settings.newline}
        wanted = earley.prediction.terminals.intersection(self.bnf.terminals) - skipped
        refused = rivals.intersection(self.bnf.terminals) - wanted - skipped
        context.contest = Contest(wanted, skipped, refused, last is not None and last.accepting)
        return context

    def _advance(
        self, earley: EarleySet, names: Sequence[str]
    ) -> tuple[EarleySet | None, EarleySet]:
        """The set after some terminals, if they can come; and the set before the last."""
        before = earley
        for name in names:
            if name not in earley.prediction.terminals:
                return None, before
            before, earley = earley, self.parser.advance([(earley, name)])[0]
        return earley, before

    def _indent(
        self, context: _Context, name: str, column: int | None
    ) -> tuple[list[str], tuple[int, ...]] | None:
        """What the indenter makes of a terminal, and the levels after it."""
        settings, levels = self._indentation, context.levels
        if not settings or name != settings.newline:
            return [name], levels
        if column is not None and column > levels[-1]:
            return [name, settings.indent], (*levels, column)
        if column not in levels:
            return None
        kept = levels.index(column) + 1
        return [name] + [settings.dedent] * (len(levels) - kept), levels[:kept]

    def _take(self, context: EarleySet, name: str, column: int | None) -> _Context | None:
        assert isinstance(context, _Context)
        if (indented := self._indent(context, name, column)) is None:
            return None
        (names, levels), brackets = indented, context.brackets
        if settings := self._indentation:
            brackets += 1 if name in settings.opening else -(name in settings.closing)
        earley, before = self._advance(context.earley, names)
        if earley is None or brackets < 0:
            return None
        rivals = self._rivals[self.parser.dots_before(before, names[-1])]
        following = self._contexts[earley, levels, brackets, rivals]
        return following if following.contest.wanted or following.contest.may_end else None

    def _reserved_after(self, dots: frozenset[int]) -> frozenset[str]:
        parser, kernel = self.parser, set()
        for dot in dots:
            read = list(parser.before(dot + 1))[::-1]
            kernel.add((parser.rule[dot], (*read, *parser.after(dot + 1)), len(read)))
        return self._reserved.get(frozenset(kernel), frozenset())

    def _open(self, state: Scans) -> Opened:
        lexer, scans = self.lexer, set()
        for lex, context in state:
            scans.add((lex.going_on, context))
            for name, condition, column in lex.ends:
                if following := self._taken[context, name, column]:
                    scans.add((lexer.begin(following.contest, (condition, lex.past)), following))
        return [
            (lex, context, lexer.moves(lex))
            for lex, context in scans
            if lex.threads or lex.may_stop
        ]

    def may_end(self, earley: EarleySet) -> bool:
        assert isinstance(earley, _Context)
        return earley.contest.may_end

    def lexemes(
        self, symbols: Sequence[int], offset: int, earley: EarleySet, after: Point
    ) -> Iterator[Lexeme]:
        assert isinstance(earley, _Context)
        wanted, skipped, refused, _ = earley.contest
        state = self.lexer.begin(Contest(wanted | skipped, frozenset(), refused), after)
        for end, (name, condition, column), past in self.lexer.ends_from(state, symbols, offset):
            if name in skipped:
                yield (end, earley, (condition, past)), ()
            elif following := self._taken[earley, name, column]:
                names, _ = self._indent(earley, name, column) or ([], ())
                yield (end, following, (condition, past)), tuple(names)

    def closing(self, earley: EarleySet) -> list[str]:
        assert isinstance(earley, _Context)
        return [self._indentation.dedent for _ in earley.levels[1:] if self._indentation]

    def cause(self, state: Scans, symbol: int) -> str | None:
        live_moves = self.lexer.language.live_moves
        for lex, context in state:
            assert isinstance(context, _Context)
            for name, condition, column in lex.ends:
                may_follow = live_moves(condition, lex.past).keys()
                if symbol not in may_follow:
                    continue
                if not (following := self._taken[context, name, column]):
                    return (
                        self._wrong_indentation(context, name, column)
                        if column is not None
                        else None
                    )
                wanted = following.contest.wanted
                firsts = (live_moves(self.lexer.whole(other), lex.past) for other in wanted)
                if (
                    wanted
                    and not following.contest.may_end
                    and all(map(may_follow.isdisjoint, firsts))
                ):
                    labels = " or ".join(sorted(self.bnf.terminals[n].label for n in wanted))
                    return f"{labels} must come first, and be kept apart from the text before"
        return None

    def _wrong_indentation(self, context: _Context, newline: str, column: int) -> str:
        deepest = context.levels[-1]
        options = [str(level) for level in context.levels if self._taken[context, newline, level]]
        options += [f"more than {deepest}"] * bool(self._taken[context, newline, deepest + 1])
        return f"the line's indentation is {column}, and must be {' or '.join(options)}"

    def _forget(self) -> None:
        super()._forget()
        self._contexts.clear()
        self._taken.clear()
