"""Vocabularies and walks for the constraint tests."""

import itertools
from pathlib import Path

import numpy as np

import workbench as wb

DATASETS = Path(__file__).parents[2] / "datasets"


def vocabulary(alphabet, longest=3, extra=()):
    """Every byte, every short string over the alphabet, and some that split a character."""
    words = [
        "".join(chars).encode()
        for length in range(1, longest + 1)
        for chars in itertools.product(alphabet, repeat=length)
    ]
    split = [word[1:] for word in words if not word.isascii()]
    split += [word[:-1] for word in words if not word.isascii()]
    bytewise = [bytes([byte]) for byte in range(256)]
    tokens = [*dict.fromkeys([*bytewise, *words, *split, *map(str.encode, extra)]), b"a", b"<eos>"]
    return wb.Vocabulary(tokens, eos_ids=[len(tokens) - 1], control_ids=[len(tokens) - 1])


def texts(alphabet, longest):
    for length in range(longest + 1):
        yield from map("".join, itertools.product(alphabet, repeat=length))


def assert_mask_is_naive(state, tokens=None):
    """The fast mask against trying each token, byte by byte."""
    tokens = range(len(state.vocab)) if tokens is None else tokens
    allowed = {token: state.allows(token) for token in tokens}  # first, or it may read the mask
    mask = state.mask()
    wrong = [state.vocab[token] for token in allowed if mask[token] != allowed[token]]
    assert not wrong


def random_walk(state, rng, steps):
    """The bytes of a walk that checks its masks, and that then takes a shortest way to the end."""
    vocab, data = state.vocab, b""
    for _ in range(steps):
        assert_mask_is_naive(state)
        allowed = np.flatnonzero(state.mask()).tolist()
        assert allowed, f"an empty mask after {data!r}"
        # Mostly the longer tokens, or the 256 single bytes would crowd them out.
        token = rng.choice([t for t in allowed if t >= 256 or rng.random() < 0.05] or allowed)
        if token in vocab.eos_ids:
            return data
        state, data = state.advance(token), data + vocab[token]
    return data + shortest_ending(state)


def shortest_ending(state):
    seen, queue = {state}, [(state, b"")]
    for current, data in queue:
        if current.complete:
            return data
        for byte in current.next_bytes():
            if (following := current.feed(bytes([byte]))) not in seen:
                seen.add(following)
                queue.append((following, data + bytes([byte])))
    raise AssertionError("a state from which no text is complete")


def grammar(name):
    return wb.Grammar((DATASETS / "grammars" / name).read_text(), name.partition(".")[2])
