"""The vocabulary, as a guest has it. Its bytes cross from the host once, when first needed."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Self

from wit_world.imports import tokenizer

from .errors import InputError, ask, checked, natural
from .masks import TokenSet


class Vocabulary:
    def __init__(self) -> None:
        self.where = lru_cache(256)(self._where)

    @cached_property
    def _bytes(self) -> list[bytes]:
        return list(map(bytes.fromhex, tokenizer.tokens().split(",")))

    @cached_property
    def eos_ids(self) -> frozenset[int]:
        return frozenset(tokenizer.eos_ids())

    @cached_property
    def control_ids(self) -> frozenset[int]:
        return frozenset(tokenizer.control_ids())

    def __len__(self) -> int:
        return len(self._bytes)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._bytes)

    def __getitem__(self, token: int) -> bytes:
        return self._bytes[self._checked(token)]

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _checked(self, token: int) -> int:
        if natural("a token id", token) >= len(self):
            raise InputError(f"token id {token} is out of range: ids go from 0 to {len(self) - 1}")
        return token

    def encode(self, text: str) -> list[int]:
        return list(ask(tokenizer.encode, checked("the text", text, str)))

    def special(self, name: str) -> int:
        return int(ask(tokenizer.special, checked("a name", name, str)))

    def decode(self, tokens: Iterable[int], *, control: bool = False) -> str:
        return join_bytes(self, tokens, control=control).decode(errors="replace")

    def only(self, tokens: Iterable[int]) -> TokenSet:
        return self._set_of(map(self._checked, tokens), None)

    def _set_of(self, tokens: Iterable[int], name: str | None) -> TokenSet:
        digits, one = bytearray(b"0" * len(self)), ord("1")
        for token in tokens:
            digits[~token] = one
        return TokenSet(int(digits, 2), len(self), name)

    def _where(self, predicate: Callable[[bytes], object]) -> TokenSet:
        skipped = self.control_ids | self.eos_ids
        found = [i for i, data in enumerate(self) if data and i not in skipped and predicate(data)]
        name = getattr(predicate, "__name__", type(predicate).__name__)
        return self._set_of(found, f"where({'...' if name == '<lambda>' else name})")

    @cached_property
    def eos(self) -> TokenSet:
        return self._set_of(self.eos_ids, "eos")


def join_bytes(vocab: Vocabulary, tokens: Iterable[int], *, control: bool = False) -> bytes:
    """The tokens' bytes, without those of control tokens unless `control`."""
    return b"".join(vocab[token] for token in tokens if control or token not in vocab.control_ids)
