"""The three forms of a prompt: a string, token ids, or chat messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from workbench.errors import InputError, warn
from workbench.text.chat import Message, encode_messages, text_of
from workbench.text.decoder import to_bytes
from workbench.text.images import NO_IMAGES, ImageEncoder, ImageNote, ImagePiece
from workbench.text.vocabulary import Vocabulary

Prompt = str | Iterable[int] | Sequence[Message]


@dataclass(frozen=True)
class EncodedPrompt:
    tokens: list[int]
    roles: tuple[str, ...] = ()
    """For messages, the role of each turn. The last turn is open."""
    keys: tuple[Any, ...] = ()
    """Where the tokens do not say all about the KV: what the prefix tree knows each by."""
    images: tuple[tuple[int, ImageNote], ...] = ()
    """Each image, after the position of its first placeholder."""

    @classmethod
    def of(cls, keys: Sequence[Any], roles: tuple[str, ...] = ()) -> Self:
        """From the prefix tree's keys, each a token id or something that has a `token`."""
        tokens = [key if isinstance(key, int) else key.token for key in keys]
        pieces = ((at, key) for at, key in enumerate(keys) if isinstance(key, ImagePiece))
        images = tuple((at, key.image.note) for at, key in pieces if key.index == 0)
        return cls(tokens, roles, () if tokens == list(keys) else tuple(keys), images)

    def placeholders(self) -> Iterator[tuple[ImageNote, list[int]]]:
        """Each image, with the positions of its placeholders."""
        ends = [*(start for start, _ in self.images), len(self.tokens)][1:]
        for (start, note), end in zip(self.images, ends, strict=True):
            yield note, [at for at in range(start, end) if self.tokens[at] == self.tokens[start]]

    def with_pictures(self, pictures: Sequence[Any], images: ImageEncoder) -> Self:
        """A run's prompt, which keeps only notes of its images, as it was given."""
        parts = [{"type": "image", "image": picture} for picture in pictures]
        given = {image.note.digest: image for image in images.encode(parts)}
        keys: list[Any] = list(self.tokens)
        for note, places in self.placeholders():
            if note.digest not in given:
                raise InputError(
                    f"the prompt had an image of {note.width} by {note.height}, which the run does "
                    "not keep: pass it in images=[...], to a model with the same image_options"
                )
            for index, at in enumerate(places):
                keys[at] = ImagePiece(keys[at], note.digest, index, given[note.digest])
        return self.of(keys, self.roles)


def encode_prompt(
    vocab: Vocabulary, prompt: Prompt, images: ImageEncoder = NO_IMAGES
) -> EncodedPrompt:
    """Encode a prompt as transformers would. An empty one starts from BOS."""
    value: Any = prompt
    tokens: Iterable[int]
    if isinstance(value, str):
        to_bytes(value)
        tokenizer = vocab.tokenizer
        tokens = (
            tokenizer.encode(value, add_special_tokens=True) if tokenizer else vocab.encode(value)
        )
        _warn_of_dropped_text(vocab, value)
    elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        keys = encode_messages(vocab, value, images)
        roles = tuple(message["role"] for message in value)
        roles += () if roles[-1] == "assistant" else ("assistant",)
        _warn_of_dropped_text(vocab, "".join(text_of(message.get("content")) for message in value))
        encoded = EncodedPrompt.of(keys or [first_token(vocab)], roles)
        vocab.table.check(encoded.tokens)
        return encoded
    elif isinstance(value, Mapping | bytes) or not isinstance(value, Iterable):
        raise InputError(
            f"a prompt is a string, a list of token ids or a list of messages, not {value!r:.80}"
        )
    elif isinstance(value, list | tuple) and value and isinstance(value[0], str | list):
        raise InputError("a call takes one prompt, not a list of them")
    else:
        tokens = value
    checked = vocab.table.check(tokens)
    images.check_bare(checked)
    return EncodedPrompt(checked or [first_token(vocab)])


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


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How many tokens, or keys, the two start with alike."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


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
        warn(f"the tokenizer cannot spell {''.join(dropped)!r}, so the model does not see it")
