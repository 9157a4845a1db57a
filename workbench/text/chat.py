"""Chat templates in which only the template writes control tokens.

transformers renders messages to one string and encodes that, so a user's `<|im_end|>` would end
the turn. Here each such spelling is swapped for a placeholder while the template renders, and
the text around it is encoded as plain text afterwards.
"""

import dataclasses
import datetime
import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from workbench.errors import InputError, describe, warn
from workbench.interrupts import guarded
from workbench.text import marked
from workbench.text.chat_formats import is_structural, template_text
from workbench.text.chat_options import ChatOptions
from workbench.text.decoder import to_bytes, to_text
from workbench.text.images import (
    NO_IMAGES,
    EncodedImage,
    ImageEncoder,
    ImagePiece,
    Part,
    is_image_part,
)
from workbench.text.vocabulary import Vocabulary

Message = Mapping[str, Any]

_CLOCK = re.compile(r"""strftime_now\(\s*(['"])([^'"]*)\1\s*\)""")


def check_message(message: object, index: int, images: ImageEncoder) -> dict[str, Any]:
    """The message as plain data. Its content is one string, or parts whose images hold nothing."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(f"message {index} must be a dict with a 'role', not {message!r:.80}")
    if message.get("images") or message.get("image"):
        raise InputError(
            f"message {index} has its image beside the content, where the model would not see it; "
            'write "content": [{"type": "image", "image": ...}, {"type": "text", "text": ...}]'
        )
    content = message.get("content", None)
    if content is None and "tool_calls" in message:
        return dict(map_strings(_encodable, {**message, "content": None}))
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not isinstance(parts, list | tuple) or not all(
        is_image_part(part) or _is_text_part(part) for part in parts
    ):
        if message["role"] != "tool" or content is None:
            raise InputError(
                f"the 'content' of message {index} must be text, or a list of text and image "
                f"parts, not {content!r:.80}"
            )
    elif images.token is None:
        content = "".join(part["text"] for part in parts)
    else:
        content = [
            {"type": "image"} if is_image_part(part) else {"type": "text", "text": part["text"]}
            for part in parts
        ]
    return dict(map_strings(_encodable, {**message, "content": content}))


def _encodable(text: str) -> str:
    return to_text(to_bytes(text))


def map_strings(function: Callable[[str], str], value: Any) -> Any:
    """A copy with the function applied to every string that a template could reach."""
    if isinstance(value, str):
        return function(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif callable(getattr(value, "model_dump", None)):
        value = value.model_dump()
    if isinstance(value, Mapping):
        return {map_strings(function, k): map_strings(function, v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(function, item) for item in value]
    return value


def text_message(role: str, text: str, as_parts: bool) -> dict[str, Any]:
    """A message of one text. The template of a model that takes images wants it as a part."""
    return {"role": role, "content": [{"type": "text", "text": text}] if as_parts else text}


def text_of(content: object, label: Callable[[Part], str] = lambda _: "") -> str:
    """A message's content as one string, with a label for each image."""
    if not isinstance(content, list | tuple):
        return str(content)
    known = (part for part in content if _is_text_part(part) or is_image_part(part))
    return "".join(label(part) if is_image_part(part) else part["text"] for part in known)


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


@lru_cache(maxsize=16)
def _on_date(template: str, date: str) -> str:
    """A template's source with the date written in, since no variable may be a function."""
    day = datetime.date.fromisoformat(date)
    dated = _CLOCK.sub(lambda call: json.dumps(day.strftime(call[2])), template)
    if "strftime_now(" in dated:
        warn("the chat template reads the clock with a computed format, so its date is not pinned")
    return dated


class ChatTemplate:
    """A vocabulary's chat template with its options, and the placeholders used in rendering it.

    The strings in its messages may be marked text.
    """

    def __init__(
        self, vocab: Vocabulary, options: ChatOptions, images: ImageEncoder = NO_IMAGES
    ) -> None:
        if vocab.tokenizer is None or not vocab.tokenizer.chat_template:
            raise InputError("this model has no chat template: give it a string, not messages")
        self._vocab, self._tokenizer = vocab, vocab.tokenizer
        self._options, self._images = options, images
        self._nonce = secrets.token_hex(8)  # so that no text can spell a placeholder
        self._hidden: list[str] = []

    def placeholder(self, text: str = "") -> str:
        """A word that is in no other text, and that `encode` turns into this plain text."""
        self._hidden.append(text)
        return f"{self._nonce}x{len(self._hidden) - 1}x"

    def _hide(self, value: Any, *, own: bool = False) -> Any:
        """A copy with placeholders for markers. The assistant keeps its own, such as `<think>`."""

        def hide(text: str) -> str:
            for start, end, token in reversed(self._tokenizer.find_markers(text)):
                if token in self._tokenizer.control_ids or (
                    not own and is_structural(text[start:end].strip(), self._vocab)
                ):
                    text = text[:start] + self.placeholder(text[start:end]) + text[end:]
            return text

        def hide_unmarked(text: str) -> str:
            pieces = enumerate(text.split(marked.MARK))
            return "".join(piece if i % 2 else hide(marked.plain(piece)) for i, piece in pieces)

        return map_strings(hide_unmarked, value)

    @guarded
    def render(self, messages: Sequence[Message], **flags: bool) -> str:
        own, options = self._tokenizer.chat_template, self._options
        given = self._hide(json.loads(options.variables)) | flags
        given["tools"] = self._hide([tool.schema for tool in options.tools]) or None
        hidden = [self._hide(message, own=message["role"] == "assistant") for message in messages]
        source = self._tokenizer.source
        try:
            # One of several named templates is for transformers to choose.
            text = source.get_chat_template(own if isinstance(own, str) else None, given["tools"])
            given["chat_template"] = _on_date(text, options.date) if options.date else text
            return str(source.apply_chat_template(hidden, tokenize=False, **given))
        except Exception as error:
            if any(message["content"] is None for message in messages):
                # Beside tool calls, some templates want no content and others an empty one.
                filled = [m if m["content"] else {**m, "content": ""} for m in messages]
                return self.render(filled, **flags)
            raise InputError(
                f"the chat template refused the messages. {describe(error)}"
            ) from error

    def prompt(self, messages: Sequence[Message]) -> str:
        """The text that asks for a reply, or that continues a final message of the assistant's."""
        continues = messages[-1]["role"] == "assistant"
        text = self.render(
            messages, add_generation_prompt=not continues, continue_final_message=continues
        )
        source = template_text(self._vocab)
        if unread := [name for name in json.loads(self._options.variables) if name not in source]:
            warn(f"the chat template never reads {', '.join(unread)} of the template_options")
        if any(one.get("tool_calls") for one in messages) and "tool_calls" not in source:
            warn("the chat template leaves out tool_calls; write a call in the message's content")
        asked = "".join(text_of(one["content"]) for one in messages if one["role"] == "user")
        names = (tool.name for tool in self._options.tools)
        if unseen := [name for name in names if text.count(name) <= asked.count(name)]:
            warn(
                f"the chat template does not show the tools to the model ({', '.join(unseen)}); "
                "describe them in a system message"
            )
        return text

    def encode(
        self, rendered: str, pictures: Sequence[EncodedImage] = (), *, whole: bool = True
    ) -> list[int | ImagePiece]:
        """The keys of a rendered text. Unless it is `whole`, it goes on from other tokens."""
        if whole and self._nonce not in rendered:
            tokens = self._tokenizer.encode(rendered, add_special_tokens=False)
        else:
            tokens, offset = [], 0
            for start, end, marker in self._tokenizer.find_markers(rendered):
                tokens += [*self._encode_restored(rendered[offset:start]), marker]
                offset = end
            tokens += self._encode_restored(rendered[offset:])
        image = self._images.token
        if (places := tokens.count(-1 if image is None else image)) != len(pictures):
            raise InputError(f"the chat template wrote {places} of the {len(pictures)} images")
        runs = map(self._images.keys, pictures)
        return [key for token in tokens for key in (next(runs) if token == image else [token])]

    def _encode_restored(self, text: str) -> list[int]:
        restored = re.sub(rf"{self._nonce}x(\d+)x", lambda m: self._hidden[int(m[1])], text)
        return self._vocab.encode(restored)
