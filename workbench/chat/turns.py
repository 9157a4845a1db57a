"""Finding a sequence's open turn, and adding a turn to it.

Templates rewrite history: most drop the thoughts of earlier replies. So a new turn renders the
whole conversation again, and the sequence keeps as much of its start as the two share.

A prompt that was rendered by hand has no messages. Its last turn is found by the text that the
template writes between two turns, and the tokens before that stay as they are.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.chat.markup import Markup, markup_of
from workbench.chat.reading import Reading, has_results, read_reply
from workbench.chat.reply import Section
from workbench.chat.separators import Separators, common_start, separators_of
from workbench.chat.turn import Kept, Point, Turn
from workbench.errors import InputError
from workbench.text import marked
from workbench.text.chat import ChatTemplate, Message, text_message
from workbench.text.chat_formats import format_of
from workbench.text.images import ImageEncoder, ImagePiece
from workbench.text.prompt import Chat, EncodedPrompt, common_length, tokens_of
from workbench.text.vocabulary import Vocabulary

_HEADER_TOKENS = 128
"""More than any template writes between a message and the reply to it."""

Key = int | ImagePiece


class Turns:
    """The turns of the sequences that come from one prompt."""

    def __init__(self, vocab: Vocabulary, images: ImageEncoder, prompt: EncodedPrompt) -> None:
        self.vocab, self._images, self._prompt = vocab, images, prompt
        self.chat = chat = prompt.chat or Chat(format=format_of(vocab))
        self.markup: Markup | None = markup_of(vocab, chat.format) if chat.format else None

    def _template(self) -> ChatTemplate:
        return ChatTemplate(self.vocab, self.chat.options, self._images)

    def _message(self, role: str, text: str) -> Message:
        return text_message(role, text, self._images.token is not None)

    @property
    def _separators(self) -> Separators:
        return separators_of(self.vocab, self.chat.format, self._images.token is not None)

    def _point(self, tokens: Sequence[int], before: str) -> Point:
        """The place after `before`, a start of the tokens' marked text."""
        return Point(marked.tokens_within(self.vocab, tokens, before), len(marked.to_bytes(before)))

    def _reply_start(self, tokens: Sequence[int]) -> Point:
        """Where the reply starts, in tokens that end by asking for one."""
        first = max(0, len(tokens) - _HEADER_TOKENS)
        text = marked.from_tokens(self.vocab, tokens[first:])
        lead = self.markup.lead_of(text) if self.markup else ""
        position, offset = self._point(tokens[first:], text.removesuffix(lead))
        return Point(first + position, len(self.vocab.table.join(tokens[:first])) + offset)

    def first(self) -> Turn:
        """The prompt's open turn."""
        messages, tokens = self.chat.messages, tuple(self._prompt.tokens)
        if not messages:
            return self.found_in(tokens)
        if messages[-1]["role"] != "assistant":
            return Turn("assistant", self._reply_start(tokens), tokens, None, messages)
        start = self._start(None, messages[:-1], messages[-1], tokens)
        return Turn("assistant", start, tokens, messages[-1], messages[:-1])

    def found_in(self, tokens: Sequence[int]) -> Turn:
        """The open turn of tokens that have no messages."""
        separators, text = self._separators, marked.from_tokens(self.vocab, tokens)
        before = separators.split_at_reply(text)
        if before is None or self._has_results(text[len(before + separators.before_reply) :]):
            return Turn(None, self._reply_start(tokens), tuple(tokens))
        start = self._point(tokens, before + separators.before_reply)
        return Turn("assistant", start, tuple(tokens))

    def _has_results(self, reply: str) -> bool:
        reply = self._separators.without_closing(self.vocab, reply)
        return self.markup is not None and has_results(self.markup, self.chat, reply)

    def read(self, turn: Turn, tokens: Sequence[int], text: str, **options: Any) -> Reading:
        """Read a reply's marked text. The options are `read_reply`'s."""
        header = tokens[max(0, turn.start.position - _HEADER_TOKENS) : turn.start.position]
        closing = self._separators.closing
        options |= {"header": header, "closing": closing, "first_id": turn.calls_before}
        return read_reply(self.vocab, self.chat, text, **options)

    def message_of(self, turn: Turn, tokens: Sequence[int], size: int) -> Message:
        """The open turn as a message, whose strings are marked text."""
        given, separators = turn.message, self._separators
        as_opened = given is not None and tuple(tokens[: len(turn.tokens)]) == turn.tokens
        if given and as_opened and (len(tokens) == len(turn.tokens) or not turn.is_reply):
            more = marked.from_tokens(self.vocab, tokens[len(turn.tokens) :])
            return _with_end(given, separators.without_closing(self.vocab, more))
        text = separators.without_closing(self.vocab, turn.text(self.vocab, tokens, size))
        if not turn.is_reply:
            return {**(given or {}), **self._message(str(turn.role), text)}
        read = self.read(turn, tokens, text.removeprefix(separators.space)).message(
            self.vocab, self.chat
        )
        return {**(given or {}), **read, **self._message("assistant", read["content"])}

    def add(
        self, turn: Turn | None, tokens: Sequence[int], data: bytes, message: Message
    ) -> tuple[list[Key], Turn]:
        """The whole sequence with its open turn closed and this one opened, and the new `Turn`."""
        role, previous = message["role"], turn
        if turn is None or turn.history is None:
            turn = self._by_hand(tokens, role)
        closed = (self.message_of(turn, tokens, len(data)),) if turn.role else ()
        history = (*(turn.history or ()), *closed)
        ask = message == self._message("assistant", "") and _has_past(turn.kept, history)
        keys = self._keys(turn.kept, history if ask else (*history, message), ask=ask)
        new = tokens_of(keys)
        start = self._reply_start(new) if ask else self._start(turn.kept, history, message, new)
        shared = common_length(tokens, new)
        same_text = self.vocab.table.join(new).startswith(data)
        return keys, Turn(
            role,
            start,
            tuple(new),
            message=None if ask else message,
            history=history,
            kept=turn.kept,
            added=(*turn.added, *closed),
            sections=self._sections(turn, new[: start.position], shared),
            previous=previous if shared >= turn.start.position else None,
            opened_at=shared if shared == len(tokens) else max(shared, start.position - 1),
            rewritten=turn.rewritten if same_text else (*turn.rewritten, data),
        )

    def _by_hand(self, tokens: Sequence[int], role: str) -> Turn:
        """`found_in`, with what to keep. `role` is that of the turn that is to be added."""
        separators, text = self._separators, marked.from_tokens(self.vocab, tokens)
        before, last = separators.split_at_reply(text), "user"
        if list(tokens) in ([], [self.vocab.bos_id]):
            return replace(self.found_in(()), history=())
        turn, is_chat = self.found_in(tokens), before is not None or separators.is_chat(text)
        if before is None:
            before = separators.without_closing(self.vocab, text) if is_chat else text
            last = "system" if role == "user" else last
        elif turn.role is None:  # a reply with results inside it, which stays as it is
            before, last = separators.without_closing(self.vocab, text), "assistant"
        elif role == "assistant" and turn.start == self._reply_start(tokens):
            turn = replace(turn, role=None)  # the prompt has only asked for this reply
        count = marked.tokens_within(self.vocab, tokens, before)
        rest = marked.plain(before[len(marked.from_tokens(self.vocab, tokens[:count])) :])
        kept = Kept(tuple(tokens[:count]), rest, last if is_chat else None)
        return replace(turn, history=(), kept=kept)

    def _keys(self, kept: Kept | None, messages: Sequence[Message], *, ask: bool) -> list[Key]:
        """A conversation's keys: asking for a reply, or else up to the end of its last text."""
        template = self._template()
        start, end = template.placeholder(), template.placeholder()
        listed: list[Message] = [self._message(kept.role, start)] if kept and kept.role else []
        if kept and kept.role == "assistant":
            listed.insert(0, self._message("user", "."))
        listed += messages if ask else [*messages[:-1], _with_end(messages[-1], end)]
        if all(message["role"] == "system" for message in listed):
            listed.append(self._message("user", "."))  # some templates refuse a chat without
        text = template.render(listed, add_generation_prompt=ask)
        text = text if ask else _split(text, end, messages[-1]["role"])[0]
        if kept is None:
            return template.encode(text, self._prompt.pictures)
        text = _split(text, start, kept.role)[1] if kept.role else text
        return [*kept.tokens, *template.encode(kept.rest + text, whole=False)]

    def _start(
        self, kept: Kept | None, history: Sequence[Message], message: Message, tokens: Sequence[int]
    ) -> Point:
        """Where the content of a message after `history` starts in its tokens."""
        role = message["role"]
        ask = role == "assistant" and _has_past(kept, history)
        empty = [] if ask else [{**message, **self._message(role, "")}]
        header = tokens_of(self._keys(kept, [*history, *empty], ask=ask))
        header = header[: self._reply_start(header).position] if role == "assistant" else header
        texts = (marked.from_tokens(self.vocab, some) for some in (header, tokens))
        return self._point(tokens, common_start(*texts))

    def _sections(self, turn: Turn, tokens: Sequence[int], shared: int) -> tuple[Section, ...]:
        """The closed turns' thoughts and calls, as spans of the new tokens."""
        earlier = tuple(section for section in turn.sections if section.end <= shared)
        if turn.role != "assistant" or shared < turn.start.position:
            return earlier
        text = turn.text(self.vocab, tokens, len(self.vocab.table.join(tokens)))
        sections = self.read(turn, tokens, text).sections
        return earlier + turn.placed(self.vocab, tokens, text, sections)


def _has_past(kept: Kept | None, history: Sequence[Message]) -> bool:
    return bool(history or (kept and kept.role))


def _with_end(message: Message, end: str) -> Message:
    """A message with more text at the end of its content."""
    content = message["content"]
    if isinstance(content, list):
        content = [*content[:-1], {**content[-1], "text": content[-1]["text"] + end}]
    return {**message, "content": content + end if isinstance(content, str) else content}


def _split(text: str, placeholder: str, role: str) -> tuple[str, str]:
    before, found, after = text.partition(placeholder)
    if not found:
        raise InputError(
            f"the chat template does not write a {role!r} turn of its own; "
            "give the opening messages as the prompt instead"
        )
    return before, after
