"""What `think`, `tool_choice` and a constraint ask of a chat model's reply.

First the start of the reply is put right: a thought is opened or closed, as a part of the prompt.
An open thought is then written under a constraint of its own, and the answer under another.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from workbench.chat.calls import KEYWORDS, allows_only_calls, answer_or_calls, calls_constraint
from workbench.chat.markup import Markup
from workbench.chat.parts import mentions, until
from workbench.chat.reading import UNKNOWN_FORMAT, has_own_parser, unfinished_call
from workbench.chat.turn import Turn
from workbench.chat.turns import Turns
from workbench.checks import check_choice
from workbench.constraints.state import refusal_of
from workbench.engine.engine import Engine
from workbench.errors import InputError, warn
from workbench.generation.options import Settings
from workbench.generation.token_state import ReplyRules
from workbench.text import marked
from workbench.text.prompt import EncodedPrompt


class Edit(NamedTuple):
    """A change to the end of a prompt: how many of its tokens stay, and those that follow."""

    length: int
    tokens: list[int]


NO_RULES = ReplyRules()


def tool_choice_of(turns: Turns | None, settings: Settings) -> str | None:
    """The checked `tool_choice`; None if it leaves the text alone."""
    tools, choice = turns.chat.options.tools if turns else (), settings.tool_choice or "auto"
    if not tools and allows_only_calls(choice):
        raise InputError(f"tool_choice={choice!r} needs tools, and a model with a chat template")
    check_choice("tool_choice", choice, [*KEYWORDS, *(tool.name for tool in tools)])
    if turns is None or not tools or choice == "unconstrained":
        return None
    if turns.markup and turns.markup.calls:
        return choice
    problem = UNKNOWN_FORMAT
    if turns.chat.format or has_own_parser(turns.vocab):
        problem = "no format of tool calls is known for this model; add one with wb.add_chat_format"
    if allows_only_calls(choice):
        raise InputError(f"tool_choice={choice!r} cannot be enforced: {problem}")
    warn(f"tool calls are not constrained: {problem}")
    return None


def markup_with_thoughts(turns: Turns | None) -> Markup:
    if turns is None or turns.markup is None or not turns.markup.opening:
        raise InputError(
            "this model's chat template has no known way to write a thought; if the model can "
            "think, describe its format with wb.add_chat_format"
        )
    return turns.markup


def edit_start(
    turns: Turns | None, turn: Turn | None, tokens: Sequence[int], size: int, settings: Settings
) -> Edit | None:
    """What opens or closes a thought, or opens the answer, before a generation."""
    think, choice = settings.think, tool_choice_of(turns, settings)
    if think:
        markup_with_thoughts(turns)
    if turns is None or turn is None or (markup := turns.markup) is None or not turn.is_reply:
        return None
    # A constraint that spells a marker writes the reply's parts itself.
    own = (markup.end_of_thought, *marked.CONTROL.findall(markup.answer))
    at_once = allows_only_calls(choice) or (
        settings.constraint is not None and not any(mentions(settings.constraint, m) for m in own)
    )
    if think is None and not (at_once and turn.role):
        return None
    text = turn.text(turns.vocab, tokens, size)
    place, length, added = markup.place(text), len(tokens), ""
    # Whether the template alone has written the reply so far.
    fresh = turn.message is None and length == len(turn.tokens) and markup.lead_of(text) == text
    if think and not place.thinking and (fresh or not text):
        length = turn.start.position if text else length  # any empty thought goes
        text, added = "", markup.opening
    elif place.thinking and not think and (think is False or fresh):
        added = markup.closing
    elif think is False and not text and not markup.answer and not _is_switched_off(turns):
        added = markup.opening + markup.closing
    place = markup.place(text + added)
    if choice in (None, "none") and not place.thinking and place.after_thought == len(text + added):
        added += markup.answer
    return Edit(length, marked.to_tokens(turns.vocab, added)) if added else None


def started(
    engine: Engine, prompt: EncodedPrompt, settings: Settings, *, deferred: bool = False
) -> EncodedPrompt:
    """A prompt after `edit_start`. If that is `deferred`, the settings are only checked."""
    turns = Turns(engine.vocab, engine.images, prompt) if prompt.chat else None
    if (choice := tool_choice_of(turns, settings)) not in (None, "none") and turns and turns.markup:
        calls_constraint(turns.markup, turns.chat.options.tools, choice)
    if deferred or (settings.think is None and settings.constraint is None and choice is None):
        return prompt
    size = len(engine.vocab.table.join(prompt.tokens))
    turn = turns.first() if turns else None
    edit = edit_start(turns, turn, prompt.tokens, size, settings)
    if settings.think and turn and not edit:
        text = turn.text(engine.vocab, prompt.tokens, size)
        if not markup_with_thoughts(turns).place(text).thinking:
            warn("the prompt has begun the answer, so think= opens no thought")
    if edit is None:
        return prompt
    keys = (*prompt.keys[: edit.length], *edit.tokens) if prompt.keys else ()
    return replace(prompt, tokens=prompt.tokens[: edit.length] + edit.tokens, keys=keys)


def _is_switched_off(turns: Turns) -> bool:
    options = json.loads(turns.chat.options.variables)
    return bool(turns.chat.messages) and options.get("enable_thinking") is False


def reply_rules(
    turns: Turns | None, turn: Turn | None, tokens: Sequence[int], size: int, settings: Settings
) -> ReplyRules:
    """The rules of a generation that starts after `edit_start`."""
    choice = tool_choice_of(turns, settings)
    if turns is None or turn is None or (markup := turns.markup) is None or not turn.is_reply:
        return NO_RULES
    if choice == "none" and settings.constraint is not None:
        choice = None
    if choice is None and not settings.think:
        return NO_RULES
    vocab, text = turns.vocab, turn.text(turns.vocab, tokens, size)
    place, thought, thought_start = markup.place(text), None, 0
    if place.thinking:
        thought = until(markup.end_of_thought)
        thought_start = turn.in_tokens(vocab, tokens, text, place.thoughts[-1][0])
    if choice is None:
        return ReplyRules(thought, thought_start)
    tools, required = turns.chat.options.tools, allows_only_calls(choice)
    calls = None if choice == "none" else calls_constraint(markup, tools, choice)
    if calls and (begun_at := unfinished_call(markup, turns.chat, text)) is not None:
        start = turn.in_tokens(vocab, tokens, text, begun_at)
        resumed = answer_or_calls(markup, calls, None, begun=False, may_think=False)
        written = vocab.decode(tokens[start:], control=True)
        if refusal_of(resumed.start(vocab), written) is None:  # or else it is past mending
            return ReplyRules(calls=resumed, required=True, call_start=start)
    begun = bool(text[place.after_thought :].strip())
    if required and begun and markup.anchored:
        raise InputError(
            f"in the format of {markup.format.name} a call cannot follow text, and this reply has "
            "some already; ask for the call in a new turn"
        )
    if required:
        return ReplyRules(thought, thought_start, calls, required=True)
    # The constraint must see all of a marker that an earlier text has begun.
    opened = None if settings.constraint else markup.begun_trigger(text, place)
    begun &= opened is None or not markup.anchored
    may_think = bool(markup.opening) and not text and settings.think is None
    may_think &= settings.constraint is None
    return ReplyRules(
        thought,
        thought_start,
        answer_or_calls(markup, calls, settings.constraint, begun=begun, may_think=may_think),
        call_start=None if opened is None else turn.in_tokens(vocab, tokens, text, opened),
        answer=settings.constraint,
        opening_bytes=0 if begun else len(marked.to_bytes(markup.answer)),
    )
