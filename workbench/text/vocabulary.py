"""The exact bytes of every token, and the ways between text and token ids."""

import bisect
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from cachetools import LRUCache

from workbench.checks import check_flag, check_integer, is_list
from workbench.errors import InputError, describe
from workbench.interrupts import guarded
from workbench.text import hub
from workbench.text.decoder import as_bytes, to_bytes, to_label, to_text
from workbench.text.token_set import TokenSet
from workbench.text.token_table import TokenTable, check_id, check_ids
from workbench.text.tokenizer import Tokenizer

Tokens = Iterable[int]


class Vocabulary:
    """One entry for each of a model's logits.

    `vocab[id]` gives a token's bytes. A control token (EOS, a role marker) gives its name there,
    but adds nothing to decoded text. Where the logits are wider than the tokenizer, the padding
    ids have no bytes and are never drawn; where they are narrower, the extra ids are left out.
    """

    def __init__(
        self,
        tokens: Sequence[bytes | str],
        *,
        eos_ids: Tokens,
        bos_id: int | None = None,
        control_ids: Tokens = (),
        tokenizer: Tokenizer | None = None,
    ) -> None:
        given: object = tokens
        if isinstance(given, Mapping) or not is_list(given):
            raise InputError(f"tokens must be a list of each id's bytes, not {tokens!r:.80}")
        if tokenizer is not None and not isinstance(tokenizer, Tokenizer):
            raise InputError("for a tokenizer's vocabulary, call wb.Vocabulary.from_tokenizer")
        self._bytes = tuple(t if type(t) is bytes else as_bytes("a token", t) for t in tokens)
        self.eos_ids = frozenset(check_ids(eos_ids, len(self)))
        self.bos_id = None if bos_id is None else check_id(bos_id, len(self))
        self.control_ids = frozenset(check_ids(control_ids, len(self)))
        self.tokenizer = tokenizer
        self.text_bytes = tuple(b"" if i in self.control_ids else b for i, b in enumerate(self))
        """What each token adds to the text."""
        self.table = TokenTable(self._bytes, self.text_bytes, self.eos_ids)
        self._sets: LRUCache[object, TokenSet] = LRUCache(maxsize=256)

    @classmethod
    @guarded
    def load(cls, source: hub.Source) -> Self:
        """The vocabulary of a hub id or folder. No weights are read."""
        with hub.reading(source) as (name, options):
            tokenizer = hub.read_tokenizer(name, options)
            return cls.from_tokenizer(tokenizer, *hub.read_configs(name, options))

    @classmethod
    def from_tokenizer(cls, tokenizer: Any, *configs: Any, size: int | None = None) -> Self:
        """The vocabulary of a transformers tokenizer.

        The EOS ids are all that the tokenizer and the configurations name. `size` is the width
        of the logits: by default the first configuration's, or else the tokenizer's.
        """
        view = Tokenizer(tokenizer)
        for config in configs:
            if isinstance(config, numbers.Number | str | Mapping):
                raise InputError(
                    f"after the tokenizer come transformers configurations, not {config!r:.80}; "
                    "the width of the logits is given as size="
                )
        size = None if size is None else check_integer("size", size, minimum=0)
        known = view.token_bytes()
        size = size or (configs and getattr(configs[0], "vocab_size", None)) or max(known) + 1
        tokens = [known.get(i, b"") for i in range(size)]

        def named(attribute: str) -> list[int]:
            values = [getattr(source, attribute, None) for source in (tokenizer, *configs)]
            ids = [i for value in values if value is not None for i in np.ravel(value).tolist()]
            return [i for i in ids if 0 <= i < size and tokens[i]]

        return cls(
            tokens,
            eos_ids=named("eos_token_id"),
            bos_id=next((i for i in named("bos_token_id") if i in view.control_ids), None),
            control_ids=[i for i in view.control_ids if i < size],
            tokenizer=view,
        )

    def __len__(self) -> int:
        return len(self._bytes)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._bytes)

    def __getitem__(self, token: int) -> bytes:
        return self._bytes[check_id(token, len(self._bytes))]

    def __contains__(self, token: str | bytes | int) -> bool:
        """Whether one token has this text, or this id."""
        if isinstance(token, numbers.Integral):
            return 0 <= int(token) < len(self)
        return as_bytes("a token that is no id", token) in self._bytes

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __fingerprint__(self) -> object:
        lengths = np.array([len(data) for data in self._bytes], dtype=np.int32)
        return b"".join(self._bytes), lengths, self.eos_ids, self.bos_id, self.control_ids

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} tokens>"

    def check_same(self, other: "Vocabulary") -> None:
        """Raise an InputError unless each id means the same in both, as mixing logits needs."""
        other = as_vocabulary(other)
        if len(self) != len(other):
            found = f"one has {len(self):,} tokens and the other {len(other):,}"
        elif self._bytes != other._bytes:
            token = next(i for i, data in enumerate(self) if data != other[i])
            found = f"token {token} is {self[token]!r} in one and {other[token]!r} in the other"
        else:
            return
        raise InputError(f"the two models need the same vocabulary, but {found}")

    def to_tokens(self, content: str | bytes | int | Tokens) -> list[int]:
        """Text encoded as the model would write it, or token ids checked.

        Unlike `encode`, this uses the added tokens that are text, such as `<think>`.
        """
        if isinstance(content, str | bytes):
            ids, pattern = self._added
            pieces = pattern.split(as_bytes("the text", content))
            return [t for p in pieces for t in ([ids[p]] if p in ids else self.encode(p))]
        value: Any = content
        return self.table.check(
            [value] if isinstance(value, int) or getattr(value, "ndim", 1) == 0 else value
        )

    def special(self, name: str) -> int:
        """The id of the control token or other added token with this name."""
        ids = {to_label(self._bytes[i]): i for i in sorted(self.control_ids)}
        if self.tokenizer:
            ids |= {marker: i for marker, i in self.tokenizer.markers.items() if i < len(self)}
        if not isinstance(name, str) or name not in ids:
            some = ", ".join(list(ids)[:8]) + (", ..." if len(ids) > 8 else "")
            raise InputError(
                f"{name!r} is not a control token of this vocabulary, which has {some}"
            )
        return ids[name]

    def encode(self, text: str | bytes) -> list[int]:
        """Tokens whose bytes are exactly this text: no BOS, no control tokens, no normalising."""
        if not isinstance(text, str | bytes):
            raise InputError(f"expected text to encode, not {text!r:.80}")
        data = to_bytes(text) if isinstance(text, str) else text
        if self.tokenizer:
            tokens = self.tokenizer.encode_plain(to_text(data))
            if all(t < len(self) for t in tokens) and self.table.join(tokens) == data:
                return tokens
        return self._spell(data)

    def can_spell(self, text: str | bytes) -> bool:
        """Whether any tokens have exactly these bytes."""
        if not isinstance(text, str | bytes):
            raise InputError(f"expected text to spell, not {text!r:.80}")
        try:
            self._spell(as_bytes("text", text))
        except InputError:
            return False
        return True

    def _spell(self, data: bytes) -> list[int]:
        """Take the longest token at each point, going back where that leads nowhere."""
        tokens: list[int] = []
        offset = furthest = 0
        dead_ends: set[int] = set()
        while offset < len(data):
            for end in range(min(len(data), offset + self.table.longest_token), offset, -1):
                if end not in dead_ends and data[offset:end] in self._id_of:
                    tokens.append(self._id_of[data[offset:end]])
                    offset, furthest = end, max(furthest, end)
                    break
            else:
                if not tokens:
                    raise InputError(
                        f"the vocabulary cannot spell {to_label(data[furthest : furthest + 12])!r} "
                        f"at byte {furthest} of the text"
                    )
                dead_ends.add(offset)
                offset -= len(self._bytes[tokens.pop()])
        return tokens

    def decode(self, tokens: Tokens, *, control: bool = False) -> str:
        """The text of the tokens; with `control`, the names of control tokens too."""
        table = self._bytes if check_flag("control", control, or_none=True) else self.text_bytes
        return to_text(b"".join([table[token] for token in self.table.check(tokens)]))

    @cached_property
    def _dummy_prefix(self) -> bytes:
        tokens = self.tokenizer.encode("a", add_special_tokens=False) if self.tokenizer else []
        return b" " if self.table.join(t for t in tokens if t < len(self)) == b" a" else b""

    def where(self, predicate: Callable[[bytes], object]) -> TokenSet:
        """The text tokens whose bytes satisfy the predicate; never EOS or a control token.

        The answer is cached by predicate, which must therefore depend on the bytes alone.
        """
        if not callable(predicate):
            raise InputError(f"where() takes a function of a token's bytes, not {predicate!r:.80}")
        cacheable = type(predicate).__hash__ is not None
        if cacheable and predicate in self._sets:
            return self._sets[predicate]
        try:
            found = self.only([i for data, i in self.table.sorted_tokens if predicate(data)])
        except Exception as error:
            raise InputError(
                f"where() gives its function bytes, not str, and it raised {describe(error)}"
            ) from error
        name = getattr(predicate, "__name__", type(predicate).__name__)
        found.name = f"where({'...' if name == '<lambda>' else name})"
        if cacheable:
            self._sets[predicate] = found
        return found

    def only(self, tokens: Tokens) -> TokenSet:
        """The set of exactly these ids."""
        mask = np.zeros(len(self), dtype=np.bool_)
        mask[self.table.check(tokens)] = True
        return TokenSet(mask)

    @cached_property
    def eos(self) -> TokenSet:
        """The EOS ids as a set: `vocab.where(...) | vocab.eos` lets the text end."""
        return TokenSet(self.only(self.eos_ids).mask, "eos")

    def starting_with(self, prefix: str | bytes) -> list[int]:
        """The text tokens whose bytes start with `prefix`."""
        data = as_bytes("prefix", prefix)

        def head(entry: tuple[bytes, int]) -> bytes:
            return entry[0][: len(data)]

        first = bisect.bisect_left(self.table.sorted_tokens, data, key=head)
        last = bisect.bisect_right(self.table.sorted_tokens, data, key=head)
        return [token for _, token in self.table.sorted_tokens[first:last]]

    @cached_property
    def _added(self) -> tuple[dict[bytes, int], re.Pattern[bytes]]:
        """The added tokens that are text, and a pattern that splits a text at them."""
        markers = self.tokenizer.markers.values() if self.tokenizer else ()
        ids = {self.text_bytes[i]: i for i in markers if i < len(self) and i not in self.eos_ids}
        ids.pop(b"", None)
        longest_first = map(re.escape, sorted(ids, key=len, reverse=True))
        return ids, re.compile(b"(%s)" % (b"|".join(longest_first) or b"(?!)"))

    @cached_property
    def _id_of(self) -> dict[bytes, int]:
        markers = set(self.tokenizer.markers.values()) if self.tokenizer else set()
        return {data: i for i, data in enumerate(self.text_bytes) if data and i not in markers}


def as_vocabulary(value: object) -> Vocabulary:
    """A vocabulary, or that of something that has one, such as an LM."""
    vocab = getattr(value, "vocab", value)
    if not isinstance(vocab, Vocabulary):
        hint = "; wb.Vocabulary.from_tokenizer makes one" * hasattr(value, "backend_tokenizer")
        raise InputError(f"expected a wb.Vocabulary, such as lm.vocab, not {value!r:.80}{hint}")
    return vocab


def sequence_text(vocab: Vocabulary, data: bytes | bytearray) -> str:
    """The text of a whole sequence, less the space that SentencePiece puts before a prompt."""
    return to_text(data.removeprefix(vocab._dummy_prefix))


def spellings(vocab: Vocabulary, data: bytes) -> list[int]:
    """The text tokens with these bytes. With byte fallback, `encode`'s comes first."""
    found = [token for token in vocab.starting_with(data) if vocab[token] == data]
    return sorted(found, key=lambda token: [token] != vocab.encode(data))
