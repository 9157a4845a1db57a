"""A transition table that is filled in as far as the vocabulary leads.

The naive mask runs every token through a Python function. Two things make it quick. Tokens with a
common prefix share its steps, and a refused prefix refuses its whole subtree: that is the trie.
And most steps have been taken before, as many prefixes lead to few states: so states are numbered,
their transitions are kept in an array, and a compiled loop walks the trie over that array. Python
is asked only for the transitions that the loop finds missing, a batch at a time.

A third thing helps where an alphabet is small: to `[^"]`, most tokens of one length are the same
token, so the walk is over a trie with one token of each such class. Finding the classes costs about
as much as one walk of the whole trie, so it waits until the walks would cost that much.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

import numpy as np

from workbench.constraints.alphabet import Alphabet
from workbench.constraints.trie import TokenTrie
from workbench.interrupts import guarded
from workbench.text.token_set import Mask

S = TypeVar("S", bound=Hashable)

TABLE_BYTES = 32 << 20
_PYTHON_BYTES_A_STATE = 600
_MAX_CLASSES = 4096
_SHARED_MASKS = 32
_TOKENS_WORTH_A_WALK = 250


class Table(ABC, Generic[S]):
    """An automaton's transitions between numbered states, and the walks that make masks of them.

    Callers hold states, never their numbers, so a full table can simply start again.
    `is_marked` picks the states that leave a token undecided: see `mask_and_exits` and `sort`.
    """

    @guarded
    def __init__(
        self, trie: TokenTrie, alphabet: Alphabet, is_marked: Callable[[S], bool] | None = None
    ) -> None:
        from workbench.constraints import kernels

        self._kernels, self._trie, self._alphabet = kernels, trie, alphabet
        self._is_marked = is_marked
        self._max_states = TABLE_BYTES // (4 * alphabet.size + _PYTHON_BYTES_A_STATE)
        self._stalled = np.empty((len(trie.ids) + 1, 6), dtype=np.int32)
        self._stack = np.empty((trie.height + 1, 3), dtype=np.int32)
        self._numbers: dict[S | None, int] = {}
        self._states: list[Any] = []

    @abstractmethod
    def _fill(self, missing: np.ndarray) -> None:
        """Write the transition for each row of (state number, symbol), and any others at hand."""

    def _clear_if_full(self) -> None:
        if self._states and len(self._states) <= self._max_states:
            return
        self._states = []  # first, so that an interrupted clearing is done again
        self._numbers = {None: self._kernels.DEAD}
        self._rows = np.full((64, self._alphabet.size), self._kernels.UNKNOWN, dtype=np.int32)
        self._marked = np.zeros(64, dtype=np.bool_)
        self._states = [None]

    def _number(self, state: S | None) -> int:
        number = self._numbers.get(state)
        if number is None:
            number = len(self._states)
            if number == len(self._rows):
                self._marked = np.resize(self._marked, 2 * number)
                blank = np.full_like(self._rows, self._kernels.UNKNOWN)
                self._rows = np.concatenate([self._rows, blank])
            assert state is not None
            self._marked[number] = self._is_marked is not None and self._is_marked(state)
            self._states.append(state)
            self._numbers[state] = number
        return number

    def _walk(self, trie: TokenTrie, state: S, partial: int) -> np.ndarray:
        """A verdict for each spelling, and a last REFUSED for the tokens outside the trie."""
        self._clear_if_full()
        verdicts = np.full(len(trie.ids) + 1, self._kernels.ALLOWED, dtype=np.uint8)
        verdicts[-1] = self._kernels.REFUSED
        whole = np.array([[self._number(state), 0, partial, 0, 1, len(trie)]], dtype=np.int32)
        return self._strike(trie, whole, verdicts)

    def _strike(self, trie: TokenTrie, pending: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
        """Walk the ranges of nodes in `pending`, and strike out the tokens that fail."""
        kernels = self._kernels
        while len(trie) > 1 and (
            count := kernels.walk_trie(
                trie.arrays,
                self._alphabet.arrays,
                self._rows,
                self._marked,
                pending,
                verdicts,
                self._stalled,
                self._stack,
            )
        ):
            pending = self._stalled[:count].copy()
            self._fill(pending[:, :2])
        return verdicts

    def mask(self, state: S, partial: int = 0) -> Mask:
        """The token ids that the automaton survives."""
        return self._trie.by_id(self._walk(self._trie, state, partial).view(np.bool_))

    def mask_below(self, state: S, nodes: np.ndarray) -> Mask:
        """The tokens under these trie nodes, none under another, whose rest it survives."""
        self._clear_if_full()
        trie, starts = self._trie, np.zeros((len(nodes), 6), dtype=np.int32)
        starts[:, 0], starts[:, 4], starts[:, 5] = self._number(state), nodes + 1, trie.end[nodes]
        edges = np.zeros(len(trie.ids) + 1, dtype=np.uint8)
        edges[trie.first[nodes]] = self._kernels.ALLOWED
        edges[trie.first[trie.end[nodes]]] ^= self._kernels.ALLOWED
        verdicts = self._strike(trie, starts, np.bitwise_xor.accumulate(edges))
        return trie.by_id(verdicts.view(np.bool_))

    def mask_and_exits(self, state: S, partial: int) -> tuple[Mask, np.ndarray]:
        """The mask, and the refused spellings that take the automaton through a marked state."""
        verdicts = self._walk(self._trie, state, partial)
        exits = np.flatnonzero(verdicts == self._kernels.UNDECIDED)
        return self._trie.by_id(verdicts == self._kernels.ALLOWED), exits

    def sort(self, state: S, partial: int, spellings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of these spellings, those that are allowed, and those that end in a marked state."""
        self._clear_if_full()
        kernels, start = self._kernels, self._number(state)
        verdicts = np.full(len(spellings), -1, dtype=np.int8)
        while count := kernels.run_tokens(
            self._trie.flat,
            self._alphabet.arrays,
            self._rows,
            self._marked,
            start,
            partial,
            spellings,
            verdicts,
            self._stalled,
        ):
            self._fill(self._stalled[:count, :2])
        return spellings[verdicts == kernels.ALLOWED], spellings[verdicts == kernels.UNDECIDED]


class StepTable(Table[S]):
    """Filled one transition at a time, for automata with more states than could be listed."""

    def __init__(
        self,
        trie: TokenTrie,
        alphabet: Alphabet,
        step: Callable[[S, int], S | None],
        is_marked: Callable[[S], bool] | None = None,
    ) -> None:
        super().__init__(trie, alphabet, is_marked)
        self._step = step

    def _fill(self, missing: np.ndarray) -> None:
        numbers, symbols = zip(*set(zip(*missing.T.tolist(), strict=True)), strict=True)
        states = map(self._states.__getitem__, numbers)
        targets = list(map(self._number, map(self._step, states, symbols)))
        self._rows[numbers, symbols] = targets


class RowTable(Table[S]):
    """Filled a state at a time, for automata that give all of a state's moves at once."""

    def __init__(
        self,
        trie: TokenTrie,
        alphabet: Alphabet,
        moves: Callable[[S], Mapping[int, S]],
        is_marked: Callable[[S], bool] | None = None,
    ) -> None:
        super().__init__(trie, alphabet, is_marked)
        self._moves = moves
        self._reached = 0
        """How many tokens the walks of the whole trie have had to look at."""
        self._spread = lru_cache(_SHARED_MASKS)(self._spread_classes)

    def mask(self, state: S, partial: int = 0) -> Mask:
        """The mask, as an array that is shared by states that allow the same classes of tokens."""
        worth_merging = len(self._trie.ids) // 4
        if self._reached <= worth_merging:
            tokens = self._tokens_by_symbol
            self._reached += _TOKENS_WORTH_A_WALK + sum(tokens[s] for s in self._moves(state))
        if partial or self._reached <= worth_merging:
            return super().mask(state, partial)
        return self._spread(self._walk(self._merged_trie, state, 0).tobytes())

    def _spread_classes(self, verdicts: bytes) -> Mask:
        return np.frombuffer(verdicts, dtype=np.bool_).take(self._merged_trie.rank)

    @cached_property
    def _tokens_by_symbol(self) -> list[int]:
        """How many tokens begin with each symbol, of those that begin with an ASCII character."""
        tokens = [0] * self._alphabet.size
        for symbol, count in zip(self._alphabet.decoder[0], self._trie.by_first_byte, strict=True):
            if symbol >= 0:
                tokens[symbol] += count
        return tokens

    @cached_property
    def _merged_trie(self) -> TokenTrie:
        trie = self._trie
        classes, firsts = np.empty(len(trie.ids), np.intp), np.empty(_MAX_CLASSES, np.intp)
        count = self._kernels.classify(trie.arrays, self._alphabet.arrays[0], classes, firsts)
        return trie.merged(classes, firsts[:count]) if count else trie

    def _fill(self, missing: np.ndarray) -> None:
        for number in set(missing[:, 0].tolist()):
            row = [self._kernels.DEAD] * self._alphabet.size
            for symbol, target in self._moves(self._states[number]).items():
                row[symbol] = self._number(target)
            self._rows[number] = row
