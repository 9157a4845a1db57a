"""Chat templates in which only the template writes control tokens.

transformers renders messages to one string and encodes that, so a user's `<|im_end|>` would end
the turn. Here each such spelling is swapped for a placeholder while the template renders, and
the text around it is encoded as plain text afterwards.
"""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench.errors import InputError, describe
from workbench.interrupts import guarded
from workbench.text.decoder import to_bytes
from workbench.text.images import (
    NO_IMAGES,
    ImageEncoder,
    ImagePiece,
    Part,
    image_parts,
    is_image_part,
)
from workbench.text.vocabulary import Vocabulary

Message = Mapping[str, Any]


def encode_messages(
    vocab: Vocabulary, messages: Sequence[Message], images: ImageEncoder = NO_IMAGES
) -> list[int | ImagePiece]:
    """The keys that ask for a reply, or that continue a final message of the assistant's."""
    pictures = images.encode(image_parts(messages))
    template, as_parts = _Template(vocab), images.token is not None
    hidden = [template.hide_in(_checked(one, i, as_parts)) for i, one in enumerate(messages)]
    continues = hidden[-1]["role"] == "assistant"
    text = template.render(
        hidden, add_generation_prompt=not continues, continue_final_message=continues
    )
    if template.hid_something:
        tokens = template.encode(text)
    else:
        tokens = template.tokenizer.encode(text, add_special_tokens=False)
    if (places := tokens.count(-1 if images.token is None else images.token)) != len(pictures):
        raise InputError(f"the chat template wrote {places} of the {len(pictures)} images")
    runs = map(images.keys, pictures)
    return [key for token in tokens for key in (next(runs) if token == images.token else [token])]


def encode_turn(vocab: Vocabulary, earlier: Sequence[str], role: str, content: str) -> list[int]:
    """The tokens that close the last of the `earlier` roles' turns and open one with `content`.

    Earlier turns are rendered as placeholders, so the tokens they already have stay as they are.
    """
    template, turn = _Template(vocab), {"role": role, "content": content}
    if image_parts([turn]):
        raise InputError("a turn takes text; give an image in the prompt's messages, or to open")
    message = template.hide_in(_checked(turn, len(earlier), as_parts=False))
    history = [{"role": name, "content": template.placeholder(name)} for name in earlier]
    if role == "assistant" and history and not content:
        text = template.render(history, add_generation_prompt=True)
    else:
        end = template.placeholder("")
        text = template.render([*history, message | {"content": message["content"] + end}])
        text = _split(text, end, role)[0]
    if history:
        text = _split(text, history[-1]["content"], earlier[-1])[1]
    for turn in history:
        if turn["content"] in text:
            raise InputError(
                f"the chat template moves the {turn['role']} message into a later turn, so turns "
                "cannot be added one by one; open a new sequence with all the messages instead"
            )
    return template.encode(text)


def _split(text: str, placeholder: str, role: str) -> tuple[str, str]:
    before, found, after = text.partition(placeholder)
    if not found:
        raise InputError(
            f"the chat template does not write a {role!r} turn of its own; "
            "give the opening messages as the prompt instead"
        )
    return before, after


def _checked(message: object, index: int, as_parts: bool) -> dict[str, Any]:
    """The message with its content as one string; or as parts, of which images hold nothing."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(f"message {index} must be a dict with a 'role', not {message!r:.80}")
    if message.get("images") or message.get("image"):
        raise InputError(
            f"message {index} has its image beside the content, where the model would not see it; "
            'write "content": [{"type": "image", "image": ...}, {"type": "text", "text": ...}]'
        )
    content = message.get("content", None)
    if content is None and "tool_calls" in message:
        content = ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not isinstance(parts, list | tuple) or not all(
        is_image_part(part) or _is_text_part(part) for part in parts
    ):
        raise InputError(
            f"the 'content' of message {index} must be text, or a list of text and image parts, "
            f"not {content!r:.80}"
        )
    if not as_parts:
        return {**message, "content": "".join(part["text"] for part in parts)}
    bare = [
        {"type": "image"} if is_image_part(part) else {"type": "text", "text": part["text"]}
        for part in parts
    ]
    return {**message, "content": bare}


def text_of(content: object, label: Callable[[Part], str] = lambda _: "") -> str:
    """A message's content as one string, with a label for each image."""
    if not isinstance(content, list | tuple):
        return str(content)
    known = (part for part in content if _is_text_part(part) or is_image_part(part))
    return "".join(label(part) if is_image_part(part) else part["text"] for part in known)


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


class _Template:
    """One rendering of a vocabulary's chat template, and the placeholders used in it."""

    def __init__(self, vocab: Vocabulary) -> None:
        if vocab.tokenizer is None or not vocab.tokenizer.chat_template:
            raise InputError("this model has no chat template: give it a string, not messages")
        self._vocab = vocab
        self.tokenizer = vocab.tokenizer
        self._nonce = secrets.token_hex(8)  # so that no text can spell a placeholder
        self._hidden: list[str] = []

    @property
    def hid_something(self) -> bool:
        return bool(self._hidden)

    def placeholder(self, text: str) -> str:
        self._hidden.append(text)
        return f"{self._nonce}x{len(self._hidden) - 1}x"

    def hide_in(self, message: dict[str, Any]) -> dict[str, Any]:
        """A copy with placeholders for markers. The assistant keeps its own, such as `<think>`."""
        own = message["role"] == "assistant"

        def hide(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {hide(key): hide(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [hide(item) for item in value]
            if isinstance(value, str):
                to_bytes(value)
                for start, end, marker in reversed(self.tokenizer.find_markers(value)):
                    if not own or marker in self.tokenizer.control_ids:
                        value = value[:start] + self.placeholder(value[start:end]) + value[end:]
            return value

        return dict(hide(message))

    @guarded
    def render(self, messages: list[dict[str, Any]], **options: bool) -> str:
        own = self.tokenizer.chat_template
        # One of several named templates is for transformers to choose.
        chosen = {"chat_template": own if isinstance(own, str) else None, "tokenize": False}
        try:
            return str(self.tokenizer.source.apply_chat_template(messages, **chosen, **options))
        except Exception as error:
            raise InputError(
                f"the chat template refused the messages. {describe(error)}"
            ) from error

    def encode(self, rendered: str) -> list[int]:
        """Markers become their tokens; the text between them is restored, and stays text."""
        tokens: list[int] = []
        offset = 0
        for start, end, marker in self.tokenizer.find_markers(rendered):
            tokens += [*self._encode_restored(rendered[offset:start]), marker]
            offset = end
        return tokens + self._encode_restored(rendered[offset:])

    def _encode_restored(self, text: str) -> list[int]:
        restored = re.sub(rf"{self._nonce}x(\d+)x", lambda m: self._hidden[int(m[1])], text)
        return self._vocab.encode(restored)
