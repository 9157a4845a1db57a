"""The tables that are built with whole-array operations, each against its plain definition."""

import itertools
import random
import re
import sys

import numpy as np
import pytest

import workbench as wb
from workbench.constraints.alphabet import INVALID, CharAlphabet
from workbench.constraints.charset import LAST, charset
from workbench.constraints.regex.classes import category
from workbench.constraints.trie import TokenTrie


@pytest.mark.parametrize("count", [0, 1, 2, 5, 300])
@pytest.mark.slow
def test_a_trie_has_a_node_for_each_prefix(count):
    rng = random.Random(count)
    words = sorted(
        bytes(rng.choices(b"\0ab", k=rng.choice([1, 2, 3, 5, 70]))) for _ in range(count)
    )
    trie = TokenTrie(words, np.arange(count), np.arange(count))
    prefixes = sorted({b"", *(word[:i] for word in words for i in range(len(word) + 1))})
    assert [trie.prefix(node) for node in range(len(trie))] == prefixes
    for node, prefix in enumerate(prefixes):
        assert prefixes[trie.parent[node]] == prefix[:-1]
        assert trie.end[node] == node + sum(other.startswith(prefix) for other in prefixes)
        assert trie.tokens_at(node) == [i for i, word in enumerate(words) if word == prefix]


@pytest.mark.parametrize("letter", "dsw")
@pytest.mark.slow
def test_a_category_is_what_re_matches(letter):
    text = "".join(map(chr, range(sys.maxunicode + 1)))
    runs = re.finditer(rf"\{letter}+", text)
    assert category(letter, False) == charset((run.start(), run.end() - 1) for run in runs)


def test_the_decoder_reads_exactly_utf8():
    edges = [(0x7F, 0x80), (0x7FF, 0x800), (0xD7FF, 0xE000), (0xFFFF, 0x10000), (LAST, LAST)]
    sets = [category("w", False), category("d", False), charset(edges)]
    alphabet = CharAlphabet(frozenset(sets))
    decoder = alphabet.arrays[0]
    points = np.r_[0:0xD800, 0xE000 : LAST + 1]

    def symbols_after(partial):
        """In the order of the bytes, which UTF-8 makes that of the code points."""
        entries = decoder[partial][decoder[partial] != INVALID]
        if entries.min() >= 0:
            symbols = entries
        else:
            symbols = np.concatenate([[e] if e >= 0 else symbols_after(~e) for e in entries])
        assert not partial or alphabet.reach[partial] == set(symbols.tolist())
        return symbols

    symbols = symbols_after(0)
    for chars in sets:
        members = np.concatenate([np.arange(low, high + 1) for low, high in chars])
        assert np.array_equal(points[np.isin(symbols, alphabet.symbols_of[chars])], members)


@pytest.mark.slow
def test_tokens_that_reach_deep_into_the_stack_agree_with_bytewise_steps():
    pieces = [b")", b"]", b"a", b",", "é".encode(), "é".encode()[:1]]
    tokens = {b"".join(p) for n in range(1, 5) for p in itertools.product(pieces, repeat=n)}
    vocab = wb.Vocabulary([*sorted(tokens), b"<eos>"], eos_ids=[len(tokens)])
    grammar = wb.Grammar('start: item ("," item)*\nitem: /a+/ | "(" start ")" | "[" item "]" "é"?')
    state = grammar.start(vocab)
    for byte in "([((a,[[(a)]é]))]é,a),[a]".encode():
        state = state.feed(bytes([byte]))
        assert state.mask().tolist() == [state.allows(token) for token in range(len(vocab))]
