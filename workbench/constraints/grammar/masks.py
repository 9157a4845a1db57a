"""Masks for a grammar, with the parser kept out of nearly all of the work.

1. Most allowed tokens lie inside one lexeme. Which do depends on the lexer state alone, and there
   are few of those, so the trie is walked once for each.
2. That walk also finds the tokens that run past the end of a terminal, such as `);`. They are a few
   hundred, and only they go through the parser.
3. Their verdicts depend on the stack, but hardly ever on more than its top. So they are run with
   the stack cut off at depth 1, and cached by that top. Those that needed the part that was cut
   off are run again with more of it.
"""

from collections.abc import Set as AbstractSet
from functools import cached_property, lru_cache

import numpy as np

from workbench.constraints.char_matcher import CharMatcher
from workbench.constraints.grammar.earley import EarleySet
from workbench.constraints.grammar.lexer import LexState
from workbench.constraints.grammar.machine import MOST_LEXER_STATES, Machine, Scans
from workbench.constraints.matcher import MASK_CACHE_BYTES
from workbench.constraints.table import RowTable, StepTable
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary

_DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, None)
_RULES_SHOWN = 3
_BYTES_AN_ENTRY = 500


class GrammarMatcher(CharMatcher[Scans]):
    def __init__(self, vocab: Vocabulary, machine: Machine) -> None:
        super().__init__(vocab, machine.lexer.language.alphabet, machine.start)
        self._machine = machine

    def symbols(self, state: Scans) -> AbstractSet[int]:
        return frozenset().union(*(moves for moves, _ in self._machine.open(state).moves))

    def move(self, state: Scans, symbol: int) -> Scans | None:
        self._machine.trim()
        return self._machine.move(state, symbol)

    def is_final(self, state: Scans) -> bool:
        return self._machine.is_final(state)

    def _text_mask(self, state: tuple[Scans, int]) -> Mask:
        self._machine.trim()
        mask = self.no_tokens()
        for lex, earley in self._machine.open(state[0]).scans:
            self._masks.add(mask, lex, earley, state[1])
        return mask

    @cached_property
    def _masks(self) -> "_Masks":
        return _Masks(self, self._machine)

    def _under_way(self, state: Scans) -> list[tuple[str, EarleySet]]:
        """The terminals that could go on. Ignored ones count only where nothing else can."""
        scans = self._machine.open(state).scans
        threads = [(thread, earley) for lex, earley in scans for thread in lex.threads]
        wanted = [pair for pair in threads if not pair[0].skipping]
        return [(thread.name, earley) for thread, earley in wanted or threads]

    def expected(self, state: tuple[Scans, int]) -> tuple[str, ...]:
        terminals = self._machine.bnf.terminals
        return tuple(sorted({terminals[name].label for name, _ in self._under_way(state[0])}))

    def place(self, state: tuple[Scans, int]) -> str | None:
        """The innermost rules under way. Those that have read a terminal say most, if any has."""
        parser, bnf = self._machine.parser, self._machine.bnf
        dots = {item[0] for _, earley in self._under_way(state[0]) for item in earley.items}
        telling = [dot for dot in dots if not bnf.terminals.keys().isdisjoint(parser.before(dot))]
        begun = (parser.rule[dot] or bnf.start for dot in sorted(telling or dots))
        names = list(dict.fromkeys(bnf.labels.get(name, name) for name in begun))
        shown = " or ".join(names[:_RULES_SHOWN]) + " or another" * (len(names) > _RULES_SHOWN)
        return f"in rule {shown}" if names else None


class _Masks:
    def __init__(self, matcher: GrammarMatcher, machine: Machine) -> None:
        self._trie, self._alphabet, self._machine = matcher.trie, matcher.alphabet, machine
        lexemes = RowTable(self._trie, self._alphabet, machine.lexer.moves, lambda q: bool(q.ends))
        kept = min(2 * MASK_CACHE_BYTES // len(matcher.vocab), MOST_LEXER_STATES)
        self._inside = lru_cache(kept)(lexemes.mask_and_exits)
        self._forget_stacks()

    def _forget_stacks(self) -> None:
        self._across = StepTable(self._trie, self._alphabet, self._machine.move)
        self._verdicts: dict[object, tuple[np.ndarray, np.ndarray]] = {}
        self._verdict_bytes, self._epoch = 0, self._machine.epoch

    def add(self, mask: Mask, lex: LexState, earley: EarleySet, partial: int) -> None:
        """Allow the tokens that one scan allows."""
        if self._epoch != self._machine.epoch or self._verdict_bytes > MASK_CACHE_BYTES:
            self._forget_stacks()
        inside, undecided = self._inside(lex, partial)
        mask |= inside
        for depth in _DEPTHS:
            if not len(undecided):
                return
            top = self._machine.parser.top(earley, depth) if depth else earley
            key = lex, partial, top, depth
            if key not in self._verdicts:
                start = Scans(frozenset({(lex, top)}))
                allowed, unsure = self._across.sort(start, partial, undecided)
                self._verdicts[key] = self._trie.ids[allowed], unsure
                self._verdict_bytes += allowed.nbytes + unsure.nbytes + _BYTES_AN_ENTRY
            allowed, undecided = self._verdicts[key]
            mask[allowed] = True
