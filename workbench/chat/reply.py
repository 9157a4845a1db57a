"""What was read from a reply. It is plain data, and a part of an `Output`."""

from typing import Any, Literal, NamedTuple

from workbench.text.chat import Message


class ToolCall(NamedTuple):
    """A call that the model wrote."""

    name: str
    arguments: dict[str, Any]
    id: str = ""
    """What the message with its result gives as `tool_call_id`."""


class Section(NamedTuple):
    """A thought or a call, with its markers, as a span of a branch's tokens."""

    kind: Literal["thought", "call"]
    start: int
    end: int
    call: ToolCall | None = None


class Reply(NamedTuple):
    """The parts of an output's last reply."""

    thinking: str = ""
    answer: str | None = None
    """None if it is the output's whole text."""
    tool_calls: tuple[ToolCall, ...] = ()
    problem: str | None = None
    """Why some of it could not be read."""
    unfinished: bool = False
    """Whether it ends inside a thought."""
    messages: tuple[Message, ...] = ()
    """Empty if there is one, which `assistant_message` makes."""
    sections: tuple[Section, ...] = ()
    """Those of the earlier turns too."""
    is_call: bool = False
    """Whether the output's constraint is the one on its calls, so that it has no value."""


def assistant_message(thinking: str, answer: str) -> dict[str, Any]:
    thought = {"reasoning_content": thinking} if thinking else {}
    return {"role": "assistant", "content": answer, **thought}
