"""A reply as the message that its chat template writes again."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from workbench.chat.reply import ToolCall, assistant_message
from workbench.errors import InputError
from workbench.text.chat import ChatTemplate
from workbench.text.chat_formats import template_text
from workbench.text.chat_options import ChatOptions
from workbench.text.vocabulary import Vocabulary


def message_with_calls(
    vocab: Vocabulary, thinking: str, answer: str, calls: Sequence[ToolCall], written: str
) -> dict[str, Any]:
    """The first form of the message in which the template writes the calls.

    If it writes none, the content is `written`: the answer and the calls as the model wrote them.
    """
    template = ChatTemplate(vocab, ChatOptions())
    stand_ins = [call._replace(name=template.placeholder()) for call in calls]
    messages, probes = (_forms(vocab, thinking, answer, own) for own in (calls, stand_ins))
    for message, probe in zip(messages, probes, strict=True):
        text = _rendered(template, probe)
        if all(call.name in text for call in stand_ins):
            return message
    return assistant_message(thinking, written)


def _forms(
    vocab: Vocabulary, thinking: str, answer: str, calls: Sequence[ToolCall]
) -> Iterator[dict[str, Any]]:
    def message(thought: str, content: str, spell: Any) -> dict[str, Any]:
        functions = ({"name": c.name, "arguments": spell(c.arguments)} for c in calls)
        pairs = zip(calls, functions, strict=True)
        own = [{"id": call.id, "type": "function", "function": one} for call, one in pairs]
        older_key = thought and "reasoning_content" not in template_text(vocab)
        older = {"thinking": thought} if older_key else {}
        return assistant_message(thought, content) | older | {"tool_calls": own}

    yield message(thinking, answer, dict)
    # DeepSeek's takes the arguments as text, and gpt-oss's has no place for an answer.
    yield message(thinking, answer, lambda arguments: json.dumps(arguments, ensure_ascii=False))
    yield message("\n\n".join(filter(None, (thinking, answer))), "", dict)


def _rendered(template: ChatTemplate, message: dict[str, Any]) -> str:
    with contextlib.suppress(InputError):  # then it is not a form that the template takes
        return template.render([{"role": "user", "content": "."}, message])
    return ""


@lru_cache(maxsize=16)
def writes_python_constants(vocab: Vocabulary) -> bool:
    """Whether the template writes an argument that is true as `True`."""
    template = ChatTemplate(vocab, ChatOptions())
    call = ToolCall(template.placeholder(), {"on": True})
    return (
        "True" in _rendered(template, next(_forms(vocab, "", "", [call]))).partition(call.name)[2]
    )
