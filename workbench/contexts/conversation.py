"""A chat that keeps its messages, and with them its KV."""

import bisect
import copy
import functools
import json
from collections.abc import Mapping
from collections.abc import Sequence as SequenceOf
from dataclasses import replace
from typing import Any, Literal, Protocol, Self, Unpack, get_args

from workbench.chat.reply import ToolCall
from workbench.checks import check_choice, check_flag, check_integer
from workbench.engine.engine import Engine
from workbench.engine.sequence import Sequence, as_prompt, exact, extend, keys_of
from workbench.errors import ContextError, InputError
from workbench.generation.options import ConversationOptions, RunOptions, Settings
from workbench.programs.controller import Controller
from workbench.programs.script import Script, check_program
from workbench.text.chat import Message, map_strings, text_of
from workbench.text.chat_options import today
from workbench.text.image_files import label_of
from workbench.text.images import ImagePiece, Part, image_parts, with_images
from workbench.text.prompt import EncodedPrompt, common_length, encode_prompt
from workbench.trace.run import Run

Overflow = Literal["error", "drop", "shift"]


class Chatting(Protocol):
    """What a conversation needs of an LM, which lives in a higher layer."""

    engine: Engine

    def generate(self, prompt: Any, **options: Unpack[RunOptions]) -> Run: ...

    def run(self, program: Any, prompt: Any, **options: Unpack[RunOptions]) -> Run: ...


class Conversation:
    """From `lm.conversation`. A turn is a user's message and all that follows it until the next.

    Unless it is `approximate`, a reply is what `lm.chat` gives for the same messages.
    """

    def __init__(
        self,
        lm: Chatting,
        messages: SequenceOf[Message],
        overflow: Overflow,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        check_choice("overflow", overflow, get_args(Overflow))
        if not isinstance(messages, list | tuple):
            raise InputError(
                f"expected a system message or a list of messages, not {messages!r:.80}"
            )
        if overflow == "shift":
            lm.engine.runner.check_shifts()
        self._lm, self.overflow = lm, overflow
        self._options = dict(options or {})
        self._settings = Settings().updated(self._options, ConversationOptions)
        # It keeps its date, or midnight would change its first tokens.
        if date := self._settings.chat.date or today(lm.engine.vocab):
            self._options["date"] = date
            self._settings = self._settings.updated({"date": date}, ConversationOptions)
        self._messages = self._own(messages)
        # This finds a bad message, or a model with no template, now and not at the first turn.
        last = self._messages[-1] if self._messages else None
        asks = isinstance(last, Mapping) and last.get("role") in ("user", "tool")
        question = [] if asks else [{"role": "user", "content": "."}]
        self._keys([*self._messages, *question])
        self._sequence = Sequence(lm.engine, [])
        """The tokens that it last used. It holds any KV that was shifted."""
        self._calls = _calls_in(self._messages)
        """The tool calls of the last reply."""

    def _encode(self, messages: SequenceOf[Message]) -> EncodedPrompt:
        engine, settings = self._lm.engine, self._settings
        return encode_prompt(engine.vocab, messages, engine.images, settings.chat, settings.think)

    def _keys(self, messages: SequenceOf[Message]) -> list[int | ImagePiece]:
        prompt = self._encode(messages)
        return list(prompt.keys or prompt.tokens)

    def _own(self, messages: SequenceOf[Message]) -> list[Message]:
        """A copy with the images encoded, so that their files no longer matter."""
        images = self._lm.engine.images.encode(image_parts(messages))
        return copy.deepcopy(with_images(messages, images))

    @property
    def messages(self) -> list[Message]:
        """A copy of its messages."""
        return copy.deepcopy(self._messages)

    @property
    def turns(self) -> int:
        return len(self._starts())

    @property
    def approximate(self) -> bool:
        """Whether it rests on KV that was shifted."""
        return self._sequence.approximate

    def __repr__(self) -> str:
        mark = ", approximate" if self.approximate else ""
        texts = ((m["role"], text_of(m.get("content"), label_of)) for m in self._messages)
        lines = (f"\n{role}: {text!r:.200}" for role, text in texts)
        return f"<Conversation of {self.turns} turn{'s' * (self.turns != 1)}{mark}>{''.join(lines)}"

    def say(
        self,
        content: str | SequenceOf[Part],
        program: Controller | Script | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Add a user's message and the reply to it. The options are `generate`'s.

        If the call fails or is interrupted, the conversation stays as it was.
        """
        return self._reply(self._own([{"role": "user", "content": content}]), program, options)

    def give_results(
        self,
        results: SequenceOf[Any],
        program: Controller | Script | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Add a result for each tool call of the last reply, and the reply to those.

        A result that is not a string is written as JSON. The rest is as in `say`.
        """
        calls = self._calls
        if not calls:
            raise InputError("the last reply has no tool calls, so there are no results to give")
        if not isinstance(results, list | tuple) or len(results) != len(calls):
            raise InputError(f"expected a list with a result for each of {len(calls)} tool calls")
        messages = [
            {"role": "tool", "name": call.name, "tool_call_id": call.id, "content": _as_text(one)}
            for call, one in zip(calls, results, strict=True)
        ]
        return self._reply(messages, program, options)

    def _reply(
        self, messages: SequenceOf[Message], program: Controller | Script | None, given: RunOptions
    ) -> Run:
        if program is not None:
            check_program(program)
        options: Any = {**self._options, **given}
        draft = self.fork()
        draft._settings = Settings().updated(options, RunOptions)
        draft._make_room(messages, draft._settings.max_tokens)
        asked = [*draft._messages, *messages]
        prompt = draft._encode(asked)
        draft._follow(prompt.keys or prompt.tokens)
        own = as_prompt(draft._sequence, self._lm.engine)
        prompt = replace(own, roles=prompt.roles, chat=prompt.chat)
        lm = self._lm
        run = (
            lm.generate(prompt, **options)
            if program is None
            else lm.run(program, prompt, **options)
        )
        self._messages, self._sequence = draft._with_reply(asked, run), draft._sequence
        reply = run.outputs[0].reply
        self._calls = reply.tool_calls if reply else ()
        return run

    def _with_reply(self, messages: list[Message], run: Run) -> list[Message]:
        """The messages with the run's reply, less a first space that the template writes again."""
        text, added = run.text, run.outputs[0].messages
        if text.startswith(" ") and added == [{"role": "assistant", "content": text}]:
            trimmed = [*messages, {"role": "assistant", "content": text[1:]}]
            if self._keys(trimmed)[len(run.prompt.tokens) :] == run.outputs[0].tokens:
                return trimmed
        return [*messages, *added]

    def fork(self) -> Self:
        """An independent conversation with the same past. No KV is copied."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _sequence=self._sequence.fork())
        return twin

    __copy__ = fork

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    def rewind(self, turns: int = 1) -> None:
        """Take back the latest turns."""
        if self._check_turns(turns):
            self._lm.engine.check_open()
            self._messages = self._messages[: self._starts()[-turns]]
            self._calls = _calls_in(self._messages)
            self._follow(self._tokens())

    def drop_oldest(self, turns: int = 1, *, shift: bool = False) -> None:
        """Forget the oldest turns, and keep what stands before them, such as a system message.

        `shift` is that of `Sequence.drop`.
        """
        shift = check_flag("shift", shift, or_none=True)
        if not self._check_turns(turns):
            return
        draft = self.fork()
        draft._messages = self._without_oldest(turns)
        new = draft._tokens()
        if shift and draft.turns:
            old = self._tokens()
            start = common_length(old, new)
            end = start + len(old) - len(new)
            if old[end:] != new[start:]:
                raise InputError(
                    "the chat template rewrites later turns when earlier ones go, "
                    "so their KV cannot be shifted; drop them without shift"
                )
            draft._follow(old[: self._lm.engine.max_length])
            draft._sequence.drop(start, min(end, len(draft._sequence)), shift=True)
        draft._follow(new)
        self._messages, self._sequence = draft._messages, draft._sequence

    def _starts(self) -> list[int]:
        return [i for i, message in enumerate(self._messages) if message["role"] == "user"]

    def _without_oldest(self, turns: int) -> list[Message]:
        starts = [*self._starts(), len(self._messages)]
        return self._messages[: starts[0]] + self._messages[starts[turns] :]

    def _check_turns(self, turns: int) -> int:
        if check_integer("turns", turns, minimum=0) > self.turns:
            raise InputError(f"cannot drop {turns} turns from a conversation of {self.turns}")
        return turns

    def _tokens(self) -> list[int | ImagePiece]:
        # A message that ends in calls cannot be left open, as one of text is.
        closed = bool(self._messages and self._messages[-1].get("tool_calls"))
        return self._keys(self._messages[: -1 if closed else None]) if self.turns else []

    def _follow(self, tokens: SequenceOf[int | ImagePiece]) -> None:
        """Make the sequence these tokens, keeping as much of its start as they share."""
        sequence = self._sequence
        shared = common_length(list(map(exact, keys_of(sequence))), tokens)
        sequence.rewind(len(sequence) - shared)
        extend(sequence, tokens[shared : self._lm.engine.max_length])

    def _make_room(self, messages: SequenceOf[Message], max_tokens: int) -> None:
        """Drop the fewest turns that leave room for the messages and a reply, or else all."""
        # Results belong to the latest turn, which therefore stays.
        engine, turns = self._lm.engine, self.turns - (messages[0]["role"] == "tool")
        max_tokens = min(max_tokens, engine.max_length // 4)  # or a generous one would cost all

        @functools.cache
        def length(dropped: int) -> int:
            return len(self._keys([*self._without_oldest(dropped), *messages]))

        def enough(dropped: int) -> bool:
            return dropped == turns or length(dropped) + max_tokens <= engine.max_length

        if self.overflow == "error" or enough(0):
            dropped = 0
        elif enough(1):  # the usual case once a chat has filled the context
            dropped = 1
        else:  # each try renders all that is kept, and fewer turns are never longer
            dropped = bisect.bisect_left(range(turns), True, lo=2, key=enough)
        try:
            engine.check_length(length(dropped), "the conversation")
        except ContextError as error:
            hint = '; call drop_oldest(), or start it with overflow="drop"' * (dropped < turns)
            raise ContextError(f"{error}{hint}") from None
        self.drop_oldest(dropped, shift=self.overflow == "shift")


def _as_text(result: object) -> str:
    try:
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"a tool's result is a string, or what JSON can hold: {error}") from error


def _calls_in(messages: SequenceOf[Message]) -> tuple[ToolCall, ...]:
    """The names and ids of the last message's calls."""
    calls = (messages[-1].get("tool_calls") or ()) if messages else ()
    plain = (map_strings(str, call) for call in calls)
    return tuple(ToolCall(c.get("function", c).get("name"), {}, c.get("id", "")) for c in plain)


def options_of(conversation: Conversation) -> dict[str, Any]:
    """Its options as plain data, in which a tool is its schema."""
    settings = conversation._settings
    own = {"think": settings.think, "tool_choice": settings.tool_choice}
    return {name: v for name, v in own.items() if v is not None} | settings.chat.describe()


def sequence_of(conversation: Conversation) -> Sequence:
    """A sequence of all its messages, with whatever KV of theirs was shifted."""
    twin = conversation.fork()
    twin._follow(twin._tokens())
    return twin._sequence


def on_sequence(conversation: Conversation, sequence: Sequence) -> Conversation:
    """The conversation, made to rest on a sequence from `sequence_of`."""
    conversation._sequence = sequence
    return conversation
