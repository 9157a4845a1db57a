"""The tokens that the scanner might refuse although llguidance allows them.

To run each allowed token through the scanner would take a tenth of a second. But few tokens can
close a key, open a guarded string or make a number too large, so only those are tried.
"""

import contextlib
import re
import weakref
from collections.abc import Callable, Iterator

import numpy as np

from workbench.constraints.schema.guards import BACKSLASH
from workbench.constraints.schema.scanner import (
    IN_ATOM,
    IN_KEY,
    IN_STRING,
    KEY_DUE,
    Frame,
    Scan,
    read_key,
)
from workbench.constraints.trie import TokenTrie
from workbench.text.token_set import Mask

_BODY = rb'((?:[^"\\]|\\.)*)"'
_CLOSES, _OPENS_AND_CLOSES = re.compile(_BODY), re.compile(rb'\s*"' + _BODY)
_ANYWHERE = re.compile(rb'[,{]\s*".*"|\\u.*"|[0-9][eE]\+?[0-9]{3}|[0-9]{100}', re.DOTALL)
_PAST_A_STRING = re.compile(rb'".*[",]', re.DOTALL)
_EXPONENT = re.compile(rb"[0-9.]*[eE]\+?[0-9]")


class Suspects:
    """The tokens of one vocabulary, by what they could do to the scanner."""

    def __init__(self, trie: TokenTrie) -> None:
        self._trie = weakref.proxy(trie)  # or `_suspects` would keep each trie for ever
        marked = re.compile(rb'[",0-9]|^\.\Z|^[eE][+-]?\Z').search
        tokens = [
            (d, t) for d, t in zip(trie.spellings, trie.ids.tolist(), strict=True) if marked(d)
        ]

        def having(test: Callable[[bytes], object]) -> np.ndarray:
            return np.array([token for data, token in tokens if test(data)], dtype=np.intp)

        self._anywhere = having(_ANYWHERE.search)
        self._punctuated = having(re.compile(rb'[",]').search)
        self._past_a_string = having(_PAST_A_STRING.search)
        self._exponents = having(_EXPONENT.match)
        self._numeric = having(re.compile(rb"[0-9.eE+]").match)
        self._closing: dict[bytes, list[int]] = {}
        """By the end of a key: the tokens that write that end and close the key."""
        self._whole: dict[bytes, list[int]] = {}
        """By a key: the tokens that open it, write it and close it."""
        for index, pattern in ((self._closing, _CLOSES), (self._whole, _OPENS_AND_CLOSES)):
            for data, token in tokens:
                if found := pattern.match(data):
                    key = found[1]
                    with contextlib.suppress(ValueError):  # it may start inside a character
                        key = read_key(key)[1]
                    index.setdefault(key, []).append(token)

    def among(self, allowed: Mask, at: Scan, guarding: bool) -> list[int]:
        groups, tokens, frame = [self._anywhere] if len(self._anywhere) else [], [], at.frame
        if guarding:
            is_free = at.mode == IN_STRING and not at.guard
            groups.append(self._past_a_string if is_free else self._punctuated)
        if at.mode == IN_ATOM:
            if may_overflow(at.written()):
                groups.append(self._numeric)
            elif len(self._exponents):
                groups.append(self._exponents)
        elif at.mode == KEY_DUE and frame:
            tokens = [
                t for part in frame.keys for k in self._whole.keys() & part for t in self._whole[k]
            ]
        elif at.mode == IN_KEY and frame:
            written = at.written()[1:]
            if BACKSLASH in written or 0x7F in written:
                groups.append(self._punctuated)
            else:
                tokens = [
                    t for end in self._ends(frame, written) for t in self._closing.get(end, ())
                ]
            if at.guard:
                tokens += self._towards_used_keys(at, frame, written)
        tokens = [token for token in tokens if allowed[token]]
        for group in groups:
            tokens += group[allowed[group]].tolist()
        return tokens

    def _ends(self, frame: Frame, written: bytes) -> list[bytes]:
        """What would make a used key of the written one. The shorter of two lists is searched."""
        if frame.keys and len(frame.keys[0]) > len(self._closing):
            return [end for end in self._closing if frame.has(written + end)]
        return [
            key[len(written) :] for part in frame.keys for key in part if key.startswith(written)
        ]

    def _towards_used_keys(self, at: Scan, frame: Frame, written: bytes) -> Iterator[int]:
        """The tokens that lead towards a used key which the guard lets nothing follow."""
        assert at.guard
        guard = at.guard[0]
        for key in frame.used():
            state = guard.feed(key) if key.startswith(written) else None
            if state and guard.next_bytes(state) == b'"':
                for end in range(len(written) + 1, len(key) + 1):
                    if (node := self._trie.find(key[len(written) : end])) is None:
                        break
                    yield from self._trie.tokens_at(node)


def may_overflow(atom: bytes) -> bool:
    """Whether a few more digits could make a number unreadable."""
    return len(atom) > 100 or (not atom.isalpha() and b"e" in atom.lower())


_suspects: weakref.WeakKeyDictionary[TokenTrie, Suspects] = weakref.WeakKeyDictionary()


def suspects_of(trie: TokenTrie) -> Suspects:
    if trie not in _suspects:
        _suspects[trie] = Suspects(trie)
    return _suspects[trie]
