"""The three forms of a prompt: a string, token ids, or chat messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from workbench.errors import InputError, warn
from workbench.steering import Steering
from workbench.text.chat import ChatTemplate, Message, check_message, text_of
from workbench.text.chat_formats import ChatFormat, format_of, template_text
from workbench.text.chat_options import ChatOptions
from workbench.text.decoder import to_bytes
from workbench.text.images import (
    NO_IMAGES,
    EncodedImage,
    ImageEncoder,
    ImageNote,
    ImagePiece,
    image_parts,
)
from workbench.text.vocabulary import Vocabulary

Prompt = str | Iterable[int] | Sequence[Message]


@dataclass(frozen=True)
class Chat:
    """A prompt's messages, template options and format: to read replies and render new turns."""

    messages: tuple[Message, ...] = ()
    """Empty for a prompt that is a string or tokens."""
    options: ChatOptions = ChatOptions()  # noqa: RUF009 (immutable)
    format: ChatFormat | None = None


@dataclass(frozen=True)
class EncodedPrompt:
    tokens: list[int]
    roles: tuple[str, ...] = ()
    """For messages, the role of each turn. The last turn is open."""
    keys: tuple[Any, ...] = ()
    """Where the tokens do not say all about the KV: what the prefix tree knows each by."""
    images: tuple[tuple[int, ImageNote], ...] = ()
    """Each image, after the position of its first placeholder."""
    chat: Chat | None = field(default=None, compare=False, repr=False)
    """None if the model has no chat template, and in a run that an earlier release stored."""
    steering: tuple[tuple[int, Steering | None], ...] = ()
    """Each position where a sequence's steering changes, and what it is from there on."""

    @classmethod
    def of(cls, keys: Sequence[Any], roles: tuple[str, ...] = ()) -> Self:
        """From the prefix tree's keys, each a token id or something that has a `token`."""
        tokens = tokens_of(keys)
        pieces = ((at, key) for at, key in enumerate(keys) if isinstance(key, ImagePiece))
        images = tuple((at, key.image.note) for at, key in pieces if key.index == 0)
        return cls(tokens, roles, () if tokens == list(keys) else tuple(keys), images)

    @property
    def pictures(self) -> list[EncodedImage]:
        return [key.image for key in self.keys if isinstance(key, ImagePiece) and key.index == 0]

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
        return replace(self.of(keys, self.roles), chat=self.chat, steering=self.steering)


def encode_prompt(
    vocab: Vocabulary,
    prompt: Prompt | EncodedPrompt,
    images: ImageEncoder = NO_IMAGES,
    options: ChatOptions = Chat.options,
    think: bool | int | None = None,
) -> EncodedPrompt:
    """Encode a prompt as transformers would. An empty one starts from BOS.

    One that is encoded already keeps its date, and is rendered again if its options differ.
    """
    value: Any = prompt
    known = value.chat if isinstance(value, EncodedPrompt) else None
    options = options.for_template(vocab, think, known.options.date if known else None)
    chat = replace(known, options=options) if known else Chat((), options, format_of(vocab))
    if known and known.messages and known.options != options:
        return _encode_messages(vocab, chat, images, value.pictures)
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        pictures = images.encode(image_parts(value))
        messages = tuple(check_message(one, index, images) for index, one in enumerate(value))
        return _encode_messages(vocab, replace(chat, messages=messages), images, pictures)
    encoded = value if isinstance(value, EncodedPrompt) else _encode_plain(vocab, value, images)
    return replace(encoded, chat=chat) if template_text(vocab) else encoded


def _encode_messages(
    vocab: Vocabulary, chat: Chat, images: ImageEncoder, pictures: Sequence[EncodedImage]
) -> EncodedPrompt:
    template = ChatTemplate(vocab, chat.options, images)
    keys = template.encode(template.prompt(chat.messages), pictures)
    roles = tuple(message["role"] for message in chat.messages)
    roles += () if roles[-1] == "assistant" else ("assistant",)
    _warn_of_dropped_text(vocab, "".join(text_of(one["content"] or "") for one in chat.messages))
    encoded = EncodedPrompt.of(keys or [first_token(vocab)], roles)
    vocab.table.check(encoded.tokens)
    return replace(encoded, chat=chat)


def _encode_plain(vocab: Vocabulary, value: Any, images: ImageEncoder) -> EncodedPrompt:
    tokens: Iterable[int]
    if isinstance(value, str):
        to_bytes(value)
        tokenizer = vocab.tokenizer
        tokens = (
            tokenizer.encode(value, add_special_tokens=True) if tokenizer else vocab.encode(value)
        )
        _warn_of_dropped_text(vocab, value)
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


def tokens_of(keys: Sequence[Any]) -> list[int]:
    return [key if isinstance(key, int) else key.token for key in keys]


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
    """Warn of characters that a byte-level tokenizer lacks the bytes for, and silently skips."""
    if vocab.tokenizer is None or not vocab.tokenizer.byte_level:
        return
    if dropped := sorted(char for char in set(text) if not vocab.can_spell(char)):
        warn(f"the tokenizer cannot spell {''.join(dropped)!r}, so the model does not see it")
