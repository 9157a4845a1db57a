"""Token healing: letting the model choose how the end of a prompt is cut into tokens.

A prompt that ends in a space ends in a token that the model has hardly seen before a word, as a
word's token carries its own space. Healing takes such tokens back and has their bytes written
again, as the start of a longer token if the model prefers one.
"""

from collections.abc import Sequence

from workbench.text.token_set import TokenSet
from workbench.text.vocabulary import Vocabulary


def open_tail(vocab: Vocabulary, tokens: Sequence[int]) -> list[int]:
    """The longest run of final tokens whose bytes are the start of a longer token.

    It never holds a control token, nor the first token, which the model needs as context.
    """
    tail: list[int] = []
    data = b""
    for index in range(len(tokens) - 1, 0, -1):
        piece = vocab.text_bytes[tokens[index]]
        data = piece + data
        if not piece or len(data) >= vocab.table.longest_token:
            break
        if any(vocab.text_bytes[token] != data for token in vocab.starting_with(data)):
            tail = list(tokens[index:])
    return tail


def rewrites(vocab: Vocabulary, tail: Sequence[int]) -> TokenSet:
    """The tokens that may come where `tail` stood: its first again, or one that covers it all."""
    return vocab.only([tail[0], *vocab.starting_with(vocab.table.join(tail))])


def heal_options(
    vocab: Vocabulary, tokens: Sequence[int], options: Sequence[bytes]
) -> tuple[int, list[list[int]]]:
    """How many final tokens to take back, and each option encoded together with their bytes.

    A token that every option would write again is left in place.
    """
    tail = open_tail(vocab, tokens)
    encoded = [vocab.to_tokens(vocab.table.join(tail) + option) for option in options]
    while tail and all(option[:1] == tail[:1] for option in encoded):
        tail, encoded = tail[1:], [option[1:] for option in encoded]
    return len(tail), encoded
