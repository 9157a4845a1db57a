"""The lookups over a vocabulary's tokens that the workbench itself needs."""

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workbench.errors import InputError
from workbench.text.token_set import TokenSet


def check_id(token: Any, size: int) -> int:
    try:
        index = None if isinstance(token, bool) else operator.index(token)
    except TypeError:
        index = None
    if index is None:
        raise InputError(f"a token id is an integer, not {token!r:.80}")
    if not 0 <= index < size:
        raise InputError(f"token id {index} is out of range: ids go from 0 to {size - 1}")
    return index


def check_ids(tokens: Iterable[int], size: int) -> list[int]:
    """The token ids of a list, array or tensor, each checked to be in range."""
    values = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"expected a list of token ids, not {values!r:.80}")
    return [check_id(token, size) for token in values]


class TokenTable:
    """A `Vocabulary`'s internal side, `vocab.table`. It is no part of the public API."""

    def __init__(
        self, names: Sequence[bytes], text_bytes: Sequence[bytes], eos_ids: Collection[int]
    ) -> None:
        self._names, self._text_bytes, self._eos_ids = names, text_bytes, eos_ids

    def check(self, tokens: Iterable[int]) -> list[int]:
        return check_ids(tokens, len(self._names))

    @cached_property
    def drawable_count(self) -> int:
        return len(self._names if self.drawable is None else self.drawable)

    def names(self, tokens: Iterable[int]) -> tuple[bytes, ...]:
        """The bytes of valid token ids, a control token's name included."""
        return tuple(map(self._names.__getitem__, tokens))

    def join(self, tokens: Iterable[int]) -> bytes:
        """The bytes that valid token ids add to the text."""
        return b"".join([self._text_bytes[token] for token in tokens])

    @cached_property
    def drawable(self) -> TokenSet | None:
        """The ids that are not padding, or None where there is no padding."""
        return None if all(self._names) else TokenSet(np.array([*map(bool, self._names)]))

    @cached_property
    def longest_token(self) -> int:
        """The most bytes that one token adds to the text."""
        return max(map(len, self._text_bytes))

    @cached_property
    def sorted_tokens(self) -> list[tuple[bytes, int]]:
        """The bytes and id of each text token, in the order of the bytes."""
        pairs = enumerate(self._text_bytes)
        return sorted((data, i) for i, data in pairs if data and i not in self._eos_ids)
