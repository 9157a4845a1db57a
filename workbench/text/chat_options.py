"""What a chat template is given beside the messages: tools, its own variables, and the date."""

import datetime
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

from workbench.errors import InputError, describe
from workbench.interrupts import guarded
from workbench.text.chat_formats import template_text
from workbench.text.vocabulary import Vocabulary

TOOL_NAME = re.compile(r"[\w.:/-]+")
_NOT_VARIABLES = {
    "tools": "pass tools= beside it",
    "strftime_now": "pass date= beside it",
    **dict.fromkeys(
        ("messages", "conversation", "add_generation_prompt", "continue_final_message"),
        "a prompt asks for a reply, or continues a final message of the assistant's",
    ),
    **dict.fromkeys(("chat_template", "tokenize"), "it is no variable of the template"),
}


class TemplateOptions(TypedDict, total=False):
    """The options of every call that takes messages."""

    tools: Sequence[Callable[..., Any] | Mapping[str, Any]] | None
    template_options: Mapping[str, Any] | None
    date: datetime.date | str | None


@dataclass(frozen=True)
class Tool:
    """A tool's schema, and its function if it was given as one."""

    __fingerprint_tag__ = "Tool"

    name: str
    source: str
    """The schema as the template gets it, in JSON."""
    function: Callable[..., Any] | None = None

    @property
    def schema(self) -> Any:
        return json.loads(self.source)

    @property
    def parameters(self) -> Any:
        """The JSON Schema of its arguments."""
        schema = self.schema
        parameters = dict(schema.get("function", schema).get("parameters") or {})
        # transformers writes `Optional` as a keyword that JSON Schema lacks. An argument that is
        # not required needs no null, as it can be left out.
        for name in parameters.get("required") or ():
            own = parameters.get("properties", {}).get(name)
            if isinstance(own, dict) and own.get("nullable") is True:
                parameters["properties"][name] = {"anyOf": [own, {"type": "null"}]}
        return parameters


@dataclass(frozen=True)
class ChatOptions:
    """`TemplateOptions`, checked."""

    __fingerprint_tag__ = "ChatOptions"

    tools: tuple[Tool, ...] = ()
    variables: str = "{}"
    """`template_options`, in JSON."""
    date: str | None = None
    """In ISO format."""

    def updated(self, options: Mapping[str, Any]) -> Self:
        """A copy with the template options that are in `options`. Its other keys are ignored."""
        readers: dict[str, tuple[str, Callable[[Any], Any]]] = {
            "tools": ("tools", _read_tools),
            "template_options": ("variables", _read_variables),
            "date": ("date", _read_date),
        }
        given = (name for name in readers if name in options)
        changes = {readers[name][0]: readers[name][1](options[name]) for name in given}
        return replace(self, **changes) if changes else self

    def describe(self) -> dict[str, Any]:
        """The options that are set, as plain data that `updated` takes."""
        plain = {
            "tools": [tool.schema for tool in self.tools],
            "template_options": json.loads(self.variables),
            "date": self.date,
        }
        return {name: value for name, value in plain.items() if value}

    def for_template(
        self, vocab: Vocabulary, think: bool | int | None = None, date: str | None = None
    ) -> Self:
        """With a date if the template reads the clock, and with its switch for thinking set.

        `date` stands in for today.
        """
        text, variables = template_text(vocab), json.loads(self.variables)
        if think is not None and "enable_thinking" in text:
            variables.setdefault("enable_thinking", bool(think))
        date = (self.date or date or today(vocab)) if "strftime_now" in text else None
        return replace(self, variables=json.dumps(variables), date=date)


@guarded
def today(vocab: Vocabulary) -> str | None:
    """The date that the chat template would see now; None if it never reads the clock."""
    if vocab.tokenizer is None or "strftime_now" not in template_text(vocab):
        return None
    render, clock = vocab.tokenizer.source.apply_chat_template, "{{ strftime_now('%Y-%m-%d') }}"
    return str(render([{"role": "user", "content": ""}], chat_template=clock, tokenize=False))


def _read_date(given: object) -> str | None:
    try:
        date = datetime.date.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        date = given
    if date is not None and not isinstance(date, datetime.date):
        raise InputError(f'date is a datetime.date or a text like "2025-01-31", not {given!r:.80}')
    return None if date is None else date.isoformat()[:10]


def _as_json(name: str, value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False).encode().decode()
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only what JSON can: {error}") from error


def _read_variables(given: object) -> str:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(
            f'template_options is a dict such as {{"enable_thinking": False}}, not {given!r:.80}'
        )
    for name in given.keys() & _NOT_VARIABLES.keys():
        raise InputError(f"template_options cannot set {name!r}: {_NOT_VARIABLES[name]}")
    return _as_json("template_options", dict(sorted(given.items())))


def _read_tools(given: object) -> tuple[Tool, ...]:
    if given is not None and not isinstance(given, list | tuple):
        raise InputError(f"tools is a list of functions or JSON schemas, not {given!r:.80}")
    tools = tuple(map(_read_tool, given or ()))
    for name in (name for name, count in Counter(t.name for t in tools).items() if count > 1):
        raise InputError(f"two tools are called {name!r}")
    return tools


@guarded
def _read_tool(given: Any) -> Tool:
    function = given if callable(given) else None
    if function is not None:
        from transformers.utils.chat_template_utils import get_json_schema

        try:
            given = get_json_schema(function)
        except Exception as error:
            raise InputError(
                f"the tool {getattr(function, '__name__', function)!r:.80} needs type hints, and a "
                f"docstring with a line for each argument under 'Args:'. {describe(error)}"
            ) from error
    inner = given.get("function", given) if isinstance(given, Mapping) else None
    if not isinstance(inner, Mapping) or not isinstance(name := inner.get("name"), str):
        raise InputError(
            'a tool is a function, or a schema such as {"type": "function", "function": {"name": '
            f'..., "description": ..., "parameters": ...}}}}, not {given!r:.80}'
        )
    if not TOOL_NAME.fullmatch(name):
        raise InputError(f"a tool's name is letters, digits and _ . : / -, unlike {name!r:.80}")
    elsewhere = inner.keys() & {"input_schema", "inputSchema", "arguments", "properties"}
    if not isinstance(inner.get("parameters") or {}, Mapping) or elsewhere:
        raise InputError(f"the tool {name!r} must have its JSON Schema under 'parameters'")
    return Tool(name, _as_json(f"the tool {name!r}", dict(given)), function)
