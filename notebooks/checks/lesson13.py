"""The checks of lesson 13, on a tool's schema, running calls and the loop around them."""

import json
from typing import Any

from exercises import checking
from jsonschema import Draft202012Validator
from transformers.utils.chat_template_utils import (
    DocstringParsingException,
    TypeHintParsingException,
    get_json_schema,
)

from checks.comparing import Function, compare

Message = dict[str, Any]


@checking()
def fare(answer: Function) -> None:
    try:
        schema = get_json_schema(answer)["function"]["parameters"]  # as `tools=` does
    except (DocstringParsingException, TypeHintParsingException) as error:
        mistake = (
            "Every argument needs a type hint, such as `int`."
            if isinstance(error, TypeHintParsingException)
            else "The docstring needs a line under `Args:` for every argument."
        )
        raise AssertionError(f"tools=[fare] raised an error: {error}\n{mistake}") from None

    names = sorted(schema["properties"])
    assert names == ["tickets", "zone"], (
        f"The tool's arguments are {names}.\nKeep the two arguments `zone` and `tickets`."
    )
    allows = Draft202012Validator(schema).is_valid
    for zone, tickets in [("A", 1), ("B", 1), ("A", 2), ("B", 37)]:
        call = {"zone": zone, "tickets": tickets}
        mistake = (
            "The hint of `tickets` should allow any whole number: use `int`."
            if Draft202012Validator(schema["properties"]["zone"]).is_valid(zone)
            else 'The hint of `zone` should allow both zones, as two strings: "A", "B".'
        )
        assert allows(call), f"The model cannot write {json.dumps(call)}, but should.\n{mistake}"

    zones = 'The hint of `zone` allows more than "A" and "B". List just those in a `Literal`.'
    whole = "The hint of `tickets` allows more than whole numbers. Use `int`."
    required = "An argument with a default may be left out. Take the default away."
    forbidden: list[tuple[dict[str, object], str]] = [
        *(({"zone": zone, "tickets": 1}, zones) for zone in _others(schema["properties"]["zone"])),
        ({"zone": "A", "tickets": 1.5}, whole),
        ({"zone": "A", "tickets": "two"}, whole),
        ({"zone": "A"}, required),
        ({"tickets": 1}, required),
    ]
    for call, mistake in forbidden:
        assert not allows(call), f"The model can write {json.dumps(call)}, but must not.\n{mistake}"
    for name, mistake in ("zone", zones), ("tickets", whole):
        call = {"zone": "A", "tickets": 1, name: None}
        assert not schema["properties"][name].get("nullable"), (
            f"The model can write {json.dumps(call)}, but must not.\n{mistake}"
        )


def _others(zone: dict[str, Any]) -> list[object]:
    """Values that are no zone, among them any that the student has listed."""
    return [value for value in ("C", 1, *zone.get("enum", ())) if value not in ("A", "B")]


@checking()
def run_calls(answer: Function) -> None:
    def weather(city: object) -> str:
        return f"snow in {city}"

    def minus(a: int, b: int) -> int:
        return a - b

    def written(*calls: tuple[str, dict[str, object]]) -> str:
        listed = [{"name": name, "arguments": arguments} for name, arguments in calls]
        return f"<tool_call>{json.dumps(listed)}</tool_call>"

    def read(reply: str) -> Any:
        return json.loads(reply.removeprefix("<tool_call>").removesuffix("</tool_call>"))

    def calling(how: Function) -> Function:
        return lambda reply, tools: [how(tools[c["name"]], c["arguments"]) for c in read(reply)]

    right = calling(lambda function, arguments: function(**arguments))
    replies = (
        written(("weather", {"city": "Oslo"})),
        written(("minus", {"a": 5, "b": 2})),
        written(("minus", {"b": 2, "a": 7})),
        written(("weather", {"city": "Oslo"}), ("weather", {"city": "Paris"})),
        written(("minus", {"a": 3, "b": 1}), ("weather", {"city": "Cairo"})),
    )
    compare(
        answer,
        right,
        [(reply, {"weather": weather, "minus": minus}) for reply in replies],
        {
            "What you give to `json.loads` is not JSON. Cut both markers off, and nothing else.": (
                lambda reply, tools: json.loads(reply)
            ),
            "You pass the whole dict as one argument. Unpack it with `**`.": (
                calling(lambda function, arguments: function(arguments))
            ),
            "One `*` passes the arguments' names. Two pass their values, by name.": (
                calling(lambda function, arguments: function(*arguments))
            ),
            "You pass the arguments in the order they came in. Pass them by name, with `**`.": (
                calling(lambda function, arguments: function(*arguments.values()))
            ),
            "You give every call to the first one's tool. Look up each call's own name.": (
                lambda reply, tools: [
                    tools[read(reply)[0]["name"]](**call["arguments"]) for call in read(reply)
                ]
            ),
            "You run only the first call. A reply can hold several.": (
                lambda reply, tools: right(reply, tools)[:1]
            ),
            "That is the first call's result. Return a list with the result of every call.": (
                lambda reply, tools: right(reply, tools)[0]
            ),
            "Those are the calls. Run each one, and return the results.": (
                lambda reply, tools: read(reply)
            ),
        },
        describe=lambda reply, tools: f"run_calls({reply!r}, tools)",
    )


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and {"role", "content"} <= value.keys()


def _said(messages: list[Message]) -> list[str]:
    for one in messages:
        if not _is_message(one):
            raise TypeError(f"a message is a dict with 'role' and 'content', not {one!r}")
    return [f"{message['role']}: {message['content']}" for message in messages]


def _described(replies: list[str]) -> str:
    return f"With a model that replies {replies}, converse"


def _played(converse: Function, faults: list[str]) -> Function:
    """Gives a loop a model that writes the replies in turn, and returns its messages as lines.

    What the loop does wrong without its messages showing it is added to `faults`.
    """

    def play(replies: list[str]) -> object:
        left, ran = list(replies), list[str]()
        views: list[list[str]] = []

        def model(messages: list[Message]) -> str:
            if not left:
                raise RuntimeError("the model was asked again after its answer")
            views.append(_said(messages))
            return left.pop(0)

        def run(reply: str) -> list[str]:
            ran.append(reply)
            if len(ran) > 100:
                raise RuntimeError("the loop never ends")
            return [{"Oslo": "snow", "Cairo": "sun"}[city] for city in reply.split()[1:]]

        result = converse([{"role": "user", "content": "Cold?"}], model, run)
        if not isinstance(result, list) or not all(map(_is_message, result)):
            return result
        lines = _said(result)
        asked_at = [at for at, line in enumerate(lines) if line.startswith("assistant: ")]
        for view, at in zip(views, asked_at, strict=False):
            if view != lines[:at]:
                faults.append(
                    f"{_described(replies)} showed it {view}. It should see {lines[:at]}.\n"
                    "The model remembers nothing. Give it all the messages so far."
                )
        faults.extend(
            f"{_described(replies)} ran {call!r} {ran.count(call)} times. It should run once.\n"
            "A tool can have effects. Keep the results of `run` in a variable."
            for call in replies[:-1]
            if ran.count(call) > 1
        )
        return lines

    return play


@checking()
def converse(answer: Function) -> None:
    def loop(
        *,
        role: str = "tool",
        rounds: int = 9,
        calls: bool = True,
        final: bool = True,
        taken: Function = list,
    ) -> Function:
        def converse(messages: list[Message], model: Function, run: Function) -> list[Message]:
            for _ in range(rounds):
                reply = model(messages)
                results = run(reply)
                if calls if results else final:
                    messages.append({"role": "assistant", "content": reply})
                if not results:
                    break
                messages += [{"role": role, "content": result} for result in taken(results)]
            return messages

        return _played(converse, [])

    def one_round(messages: list[Message], model: Function, run: Function) -> list[Message]:
        messages.append({"role": "assistant", "content": model(messages)})
        if results := run(messages[-1]["content"]):
            messages += [{"role": "tool", "content": result} for result in results]
            messages.append({"role": "assistant", "content": model(messages)})
        return messages

    faults: list[str] = []
    compare(
        _played(answer, faults),
        loop(),
        [
            (["call Oslo", "Yes."],),
            (["No."],),
            (["call Oslo", "call Cairo", "Partly."],),
            (["call Oslo Cairo", "Partly."],),
            (["call Oslo", "call Cairo", "call Cairo Oslo", "Partly."],),
        ],
        {
            "The calls are missing. Add every reply, or the model cannot see what it asked.": (
                loop(calls=False)
            ),
            "The answer is missing. Add the reply before you return.": loop(final=False),
            "No reply is in your messages. Add each one as soon as you have it.": (
                loop(calls=False, final=False)
            ),
            "A result has the role `tool`. The user did not say it.": loop(role="user"),
            "A result has the role `tool`. The model did not write it.": loop(role="assistant"),
            "You ask the model only once. After the results it has to write again.": loop(rounds=1),
            "You take the second reply for the answer, but it can be a call too. Use a loop.": (
                _played(one_round, [])
            ),
            "You add only the first result. A reply can hold several calls.": (
                loop(taken=lambda results: results[:1])
            ),
            "You put the whole list in one message. Give each result a message of its own.": (
                loop(taken=lambda results: [results])
            ),
            "The results are missing. Add a message for each.": loop(taken=lambda results: []),
            "That is only the answer. Return all the messages.": lambda replies: replies[-1],
        },
        describe=_described,
    )
    assert not faults, faults[0]
