"""The three forms of a prompt: a string, token ids, or chat messages."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.errors import InputError, WorkbenchWarning
from workbench.text.chat import Message, encode_messages
from workbench.text.decoder import to_bytes
from workbench.text.vocabulary import Vocabulary

Prompt = str | Iterable[int] | Sequence[Message]


@dataclass(frozen=True)
class EncodedPrompt:
    tokens: list[int]
    roles: tuple[str, ...] = ()
    """For messages, the role of each turn. The last turn is open."""
    keys: tuple[Any, ...] = ()
    """Where the tokens do not say all about the KV: what the prefix tree knows each by."""


def encode_prompt(vocab: Vocabulary, prompt: Prompt) -> EncodedPrompt:
    """Encode a prompt as transformers would. An empty one starts from BOS."""
    value: Any = prompt
    tokens: Iterable[int]
    roles: tuple[str, ...] = ()
    if isinstance(value, str):
        to_bytes(value)
        tokenizer = vocab.tokenizer
        tokens = (
            tokenizer.encode(value, add_special_tokens=True) if tokenizer else vocab.encode(value)
        )
        _warn_of_dropped_text(vocab, value)
    elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        tokens = encode_messages(vocab, value)
        roles = tuple(message["role"] for message in value)
        roles += () if roles[-1] == "assistant" else ("assistant",)
        _warn_of_dropped_text(vocab, "".join(str(message.get("content")) for message in value))
    elif isinstance(value, Mapping | bytes) or not isinstance(value, Iterable):
        raise InputError(
            f"a prompt is a string, a list of token ids or a list of messages, not {value!r:.80}"
        )
    elif isinstance(value, list | tuple) and value and isinstance(value[0], str | list):
        raise InputError("a call takes one prompt, not a list of them")
    else:
        tokens = value
    return EncodedPrompt(vocab.check(tokens) or [first_token(vocab)], roles)


def encode_with_fields(
    vocab: Vocabulary, text: str, fields: Sequence[tuple[int, int]]
) -> EncodedPrompt:
    """Encode a string in which the spans `fields` are plain text, whatever they spell."""
    usual, tokenizer = encode_prompt(vocab, text), vocab.tokenizer
    markers = tokenizer.find_markers(text) if tokenizer and fields else []
    own = [m for m in markers if not any(m[0] < end and start < m[1] for start, end in fields)]
    if tokenizer is None or own == markers:
        return usual
    tokens = [t for t in tokenizer.encode("", add_special_tokens=True)[:1] if t == vocab.bos_id]
    offset = 0
    for start, end, marker in own:
        tokens += [*vocab.encode(text[offset:start]), marker]
        offset = end
    return EncodedPrompt(tokens + vocab.encode(text[offset:]))


def first_token(vocab: Vocabulary) -> int:
    """The token that an empty sequence starts from."""
    if vocab.bos_id is None:
        raise InputError("the prompt is empty, and this model has no BOS token to start from")
    return vocab.bos_id


def _warn_of_dropped_text(vocab: Vocabulary, text: str) -> None:
    """A byte-level tokenizer that lacks a byte skips it without a word."""
    if vocab.tokenizer is None or not vocab.tokenizer.byte_level:
        return
    if dropped := sorted(char for char in set(text) if not vocab.can_spell(char)):
        warnings.warn(
            f"the tokenizer cannot spell {''.join(dropped)!r}, so the model does not see it",
            WorkbenchWarning,
            stacklevel=2,
        )
