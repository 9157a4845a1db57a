"""Masks for a grammar, with the parser kept out of nearly all of the work.

1. Most allowed tokens lie inside one lexeme. Which do depends on the lexer state alone, and there
   are few of those, so the trie is walked once for each.
2. That walk also finds the tokens that run past the end of a terminal, such as `);`. They are a few
   hundred, and only they go through the parser.
3. Their verdicts depend on the stack, but seldom on more than its top. So they are run with no
   stack, then with one level and with two, and cached by that top. A handful, such as `)))`, are
   left for the whole stack.
4. Many states come to the same verdicts, and these share one mask.
"""

from collections.abc import Set as AbstractSet
from functools import cached_property, lru_cache

import numpy as np

from workbench.constraints.char_matcher import CharMatcher
from workbench.constraints.grammar.earley import EarleySet
from workbench.constraints.grammar.expected import describe_next
from workbench.constraints.grammar.lexer import LexState, Thread
from workbench.constraints.grammar.machine import MAX_LEXER_STATES, Machine, Scans, is_guess
from workbench.constraints.matcher import MASK_CACHE_BYTES
from workbench.constraints.table import RowTable, StepTable
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary

_RULES_SHOWN = 3
_BYTES_AN_ENTRY = 500

Piece = tuple[LexState, bytes]
"""What a scan allows: the tokens inside its lexeme, and the others as the bytes of an id array."""


class GrammarMatcher(CharMatcher[Scans]):
    def __init__(self, vocab: Vocabulary, machine: Machine) -> None:
        super().__init__(vocab, machine.lexer.language.alphabet, machine.start)
        self._machine = machine

    def symbols(self, state: Scans) -> AbstractSet[int]:
        return frozenset().union(*(moves for _, _, moves in self._machine.opened[state]))

    def move(self, state: Scans, symbol: int) -> Scans | None:
        self._machine.trim()
        return self._machine.move(state, symbol)

    def is_final(self, state: Scans) -> bool:
        return self._machine.is_final(state)

    def _text_mask(self, state: tuple[Scans, int]) -> Mask:
        self._machine.trim()
        masks, partial = self._masks, state[1]
        scans = self._machine.opened[state[0]]
        pieces = frozenset([masks.piece(lex, earley, partial) for lex, earley, _ in scans])
        return masks.assemble(pieces, partial)

    @cached_property
    def _masks(self) -> "_Masks":
        return _Masks(self, self._machine)

    def _under_way(self, state: Scans) -> list[tuple[Thread, set[int], EarleySet]]:
        """The terminals that could go on, and by which symbols. Ignored ones if no others."""
        live_moves = self._machine.lexer.language.live_moves
        telling, others = [], []
        for lex, earley, moves in self._machine.opened[state]:
            found = [
                (thread, symbols, earley)
                for thread in lex.threads
                if (symbols := live_moves(thread.term, lex.past).keys() & moves.keys())
            ]
            if all(thread.skipping for thread in lex.threads):
                others += found
            else:  # if no wanted one can come yet, ignored text has to
                telling += [entry for entry in found if not entry[0].skipping] or found
        return telling or others

    def expected(self, state: tuple[Scans, int]) -> tuple[str, ...]:
        terminals, options = self._machine.bnf.terminals, set()
        for (name, term, _), symbols, _ in self._under_way(state[0]):
            options |= describe_next(terminals[name], term, symbols, self.alphabet)
        return tuple(sorted(options))

    def cause(self, state: tuple[Scans, int], refused: bytes) -> str | None:
        if state[1]:
            return None
        char = refused.decode(errors="replace")[0]
        return self._machine.cause(state[0], self.alphabet.symbol(char))

    def place(self, state: tuple[Scans, int]) -> str | None:
        """The innermost rules under way. Those that have read a terminal say most, if any has."""
        parser, bnf = self._machine.parser, self._machine.bnf
        groups = {group for *_, earley in self._under_way(state[0]) for _, group in earley.groups}
        dots = {dot for group in groups for dot, _ in group}
        telling = [dot for dot in dots if not bnf.terminals.keys().isdisjoint(parser.before(dot))]
        begun = (parser.rule[dot] or bnf.start for dot in sorted(telling or dots))
        names = list(dict.fromkeys(bnf.labels.get(name, name) for name in begun))
        shown = " or ".join(names[:_RULES_SHOWN]) + " or another" * (len(names) > _RULES_SHOWN)
        return f"in rule {shown}" if names else None


class _Masks:
    def __init__(self, matcher: GrammarMatcher, machine: Machine) -> None:
        self._trie, self._alphabet, self._machine = matcher.trie, matcher.alphabet, machine
        lexemes = RowTable(self._trie, self._alphabet, machine.lexer.moves, lambda q: bool(q.ends))
        kept = min(2 * MASK_CACHE_BYTES // len(matcher.vocab), MAX_LEXER_STATES)
        self._inside = lru_cache(kept)(lexemes.mask_and_exits)
        self.assemble = lru_cache(kept // 4)(self._assemble)
        self._forget_stacks()

    def _forget_stacks(self) -> None:
        self._across = StepTable(self._trie, self._alphabet, self._machine.move, is_guess)
        self._verdicts: dict[object, tuple[bytes, np.ndarray]] = {}
        self._verdict_bytes, self._epoch = 0, self._machine.epoch

    def piece(self, lex: LexState, earley: EarleySet, partial: int) -> Piece:
        if self._epoch != self._machine.epoch or self._verdict_bytes > MASK_CACHE_BYTES:
            self._forget_stacks()
        across, undecided = b"", self._inside(lex, partial)[1]
        for depth in self._machine.depths:
            if not len(undecided):
                break
            top = earley if depth is None else self._machine.parser.top(earley, depth)
            key = lex, partial, top, depth
            if key not in self._verdicts:
                allowed, unsure = self._across.sort(frozenset({(lex, top)}), partial, undecided)
                self._verdicts[key] = self._trie.ids[allowed].tobytes(), unsure
                self._verdict_bytes += allowed.nbytes + unsure.nbytes + _BYTES_AN_ENTRY
            ids, undecided = self._verdicts[key]
            across += ids
        return lex, across

    def _assemble(self, pieces: frozenset[Piece], partial: int) -> Mask:
        mask = np.zeros(len(self._trie.rank), dtype=np.bool_)
        for lex, across in pieces:
            mask |= self._inside(lex, partial)[0]
            mask[np.frombuffer(across, dtype=np.intp)] = True
        return mask
