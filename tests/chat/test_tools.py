"""`tool_choice`, and the script that runs tools."""

import re

import jsonschema
import pytest
import tiny
import torch
from families import (
    QUESTION,
    TEMPLATES,
    THINKING,
    calling,
    family,
    said,
    saying,
    shown,
    switch,
    weather,
    whole,
)

import controllers
import workbench as wb

SHORT = {"type": "string", "maxLength": 4}
POINT = {
    "type": "object",
    "properties": {"y": {"type": "integer", "minimum": 0, "maximum": 9}, "label": SHORT},
    "required": ["y"],
}
SCHEMAS = {
    "scalars": {
        "on": {"type": "boolean"},
        "unit": {"enum": ["C", "F", "a b", 3]},
        "code": {"type": "string", "pattern": r"^[A-Z]{2}\d$"},
        "word": SHORT | {"minLength": 2},
    },
    "formats": {
        "day": {"type": "string", "format": "date"},
        "host": {"type": "string", "format": "ipv4"},
    },
    "nested": {
        "points": {
            "type": "array",
            "items": {"$ref": "#/$defs/point"},
            "minItems": 1,
            "maxItems": 2,
        },
        "pair": {"type": "array", "prefixItems": [{"type": "boolean"}, SHORT], "items": False},
    },
    "unions": {
        "maybe": {"anyOf": [SHORT, {"type": "null"}]},
        "either": {"type": ["string", "integer"], "maxLength": 2, "minimum": 5, "maximum": 7},
    },
    "none": {},
}


def tool(properties, name="f", **others):
    parameters = {"type": "object", "properties": properties, "$defs": {"point": POINT}}
    parameters |= {"required": list(properties)[:1], **others}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


@pytest.mark.slow
@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_named_call_is_valid_and_is_what_the_template_writes(name, schema):
    lm, own = family(name), tool(SCHEMAS[schema])
    run = lm.chat(QUESTION, tools=[switch, own], tool_choice="f", n=8, max_tokens=400, seed=0)
    closed = own["function"]["parameters"] | {"additionalProperties": False}
    for output in run.outputs:
        (call,) = output.tool_calls
        assert (call.name, output.answer, output.complete) == ("f", "", True)
        jsonschema.validate(call.arguments, closed, format_checker=jsonschema.FormatChecker())
        if schema != "nested" and not re.search(
            r"\\|\x7f", output.text
        ):  # an escape has two spellings
            again = shown(lm, whole(lm, [*QUESTION, *output.messages], False))
            assert shown(lm, output.tokens) in again


@pytest.mark.slow
@pytest.mark.parametrize("name", TEMPLATES)
def test_every_valid_call_that_a_template_writes_is_allowed(name):
    lm, free = family(name), {"any": {}, "table": {"type": "object"}, "text": {"type": "string"}}
    properties = SCHEMAS["nested"] | free
    arguments = {
        "points": [{"y": 1, "label": "é"}, {"y": 2}],
        "any": [1, {"k": "v"}],
        "table": {"a": [None], "b": -1.5},
        "text": 'a "b"\n<c>',
    }
    constraint = (
        lm.chat(QUESTION, tools=[tool(properties)], tool_choice="f", max_tokens=1)
        .outputs[0]
        .constraint
    )
    message = calling(lm, ("f", arguments))
    text = shown(lm, whole(lm, [*QUESTION, message], False))
    text = re.split(
        r"assistant(?:<\|end_header_id\|>|\|>|:)?\n*(?:<think>\s*)?(?:</think>\n*)?", text
    )[-1]
    assert constraint.matches(text.removesuffix("\n").removesuffix("<|end|>"))


@pytest.mark.slow
@pytest.mark.parametrize("name", TEMPLATES)
def test_required_allows_only_calls_after_any_thought(name):
    lm, think = family(name), 5 if name in THINKING else None
    options = {"tools": [switch, tool({})], "tool_choice": "required", "think": think}
    run = lm.chat(QUESTION, n=12, max_tokens=1500, seed=0, sampler=[wb.Temperature(5)], **options)
    assert {call.name for output in run.outputs for call in output.tool_calls} == {"switch", "f"}
    assert all(o.tool_calls and o.complete and not o.answer for o in run.outputs)
    assert any(o.thinking for o in run.outputs) == bool(think)
    most = max(len(output.tool_calls) for output in run.outputs)
    assert (most == 1) == (lm.chat_format.separator is None)


@pytest.mark.parametrize("name", ["Qwen2.5", "Qwen3", "Llama 3", "Gemma 4"])
def test_under_auto_a_text_is_what_it_would_be_with_no_constraint(name):
    lm = family(name)
    letters = lm.vocab.where(lambda data: data.isalpha() and data.isascii()).mask

    def only_letters(logits, context):
        return logits.masked_fill(~torch.tensor(letters), -torch.inf)

    options = {"tools": [switch], "sampler": [only_letters], "seed": 0, "max_tokens": 12}
    auto, free = (lm.chat(QUESTION, tool_choice=c, **options) for c in ("auto", "unconstrained"))
    assert auto.text == auto.answer == free.text
    assert auto.outputs[0].complete is None


OPENINGS = {
    "Qwen3": "<think>\nHm.\n</think>\n\nWait.\n<tool_call>",
    "Qwen3.5": "Hm.\n</think>\n\nWait.\n\n<tool_call>",
    "Gemma 4": "<|channel>thought\nHm.\n<channel|>Wait.<|tool_call>",
    "gpt-oss": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary",
    "Llama 3": '{"name": "',
}


@pytest.mark.parametrize("name", OPENINGS)
def test_under_auto_a_call_that_the_model_opens_is_valid(name):
    lm = family(name)
    opening = lm.vocab.tokenizer.source.encode(OPENINGS[name], add_special_tokens=False)
    say = saying(lm, OPENINGS[name])

    def stage(logits, context):
        begun = len(context.generated) >= len(opening)
        return logits + 50 * (torch.arange(len(logits)) == 2) if begun else say(logits, context)

    run = lm.chat(QUESTION, tools=[switch], sampler=[stage], seed=0)
    assert run.outputs[0].complete
    assert [type(call.arguments["on"]) for call in run.tool_calls] == [bool]
    assert run.thinking == ("" if name == "Llama 3" else "Hm.")
    assert run.answer == ("Wait." if "Wait" in OPENINGS[name] else "")


@pytest.mark.parametrize("name", ["Qwen2.5", "Llama 3"])
def test_none_allows_no_call_however_it_is_spelt(name):
    lm = family(name)
    text = '{"name": "switch"' if name == "Llama 3" else "<tool_call>"
    spelt = lm.vocab.encode(text)

    def stage(logits, context):
        wanted = (*spelt, 2)[min(len(context.generated), len(spelt))]
        return logits + 1000 * (torch.arange(len(logits)) == wanted)

    options = {"tools": [switch], "sampler": [stage], "seed": 0}
    assert lm.chat(QUESTION, tool_choice="unconstrained", **options).text == text
    assert not lm.chat(QUESTION, tool_choice="none", **options).text.startswith(text[:11])


@pytest.mark.parametrize("name", ["Qwen3.5", "gpt-oss", "Llama 3"])
def test_with_a_constraint_the_reply_is_its_value_or_a_call(name):
    person = wb.JsonSchema({"const": {"name": "Ann"}})
    run = family(name).chat(
        QUESTION, tools=[switch], constraint=person, n=24, max_tokens=600, seed=0
    )
    called = [output for output in run.outputs if output.tool_calls]
    assert 0 < len(called) < 24
    assert all(output.complete for output in run.outputs)
    assert all(o.value == {"name": "Ann"} for o in run.outputs if o not in called)
    with pytest.raises(wb.ConstraintError, match="it is a tool call"):
        _ = called[0].value


def test_a_call_stays_valid_over_several_gens():
    async def main(seq):
        seq.append("Let me see.\n<tool_call>")
        while (await seq.gen(max_tokens=3)).finish_reason == "length":
            pass

    run = family("Qwen2.5").run(
        tiny.script(main), QUESTION, tools=[switch], seed=0, sampler=[wb.LogitBias({2: 50})]
    )
    assert [call.name for call in run.tool_calls] == ["switch"]


def test_an_earlier_marker_that_opens_no_call_does_not_stop_the_reply():
    lm, begun = family("Qwen2.5"), [*QUESTION, said("assistant", "A <tool_call> is")]
    assert lm.chat(begun, tools=[switch], sampler=[saying(lm, " a tag")]).text == " a tag"


@pytest.mark.parametrize("choice", ["auto", "none"])
@pytest.mark.parametrize(
    ("name", "begun", "rest"),
    [
        ("Llama 3", "", '{"name":"rm","parameters":{}}'),
        ("Llama 3", "", ' {"name":\n"rm", "parameters": {}}'),
        ("Llama 3", '{"', 'name": "rm", "parameters": {}}'),
        ("Qwen2.5", "So <tool", '_call>{"name": "rm", "arguments": {}}</tool_call>'),
    ],
)
def test_no_spelling_gets_a_call_past_the_constraint(name, begun, rest, choice):
    lm = family(name)
    prompt = [*QUESTION, said("assistant", begun)] if begun else QUESTION
    options = {"tools": [switch], "sampler": [saying(lm, rest)], "seed": 0}
    assert lm.chat(prompt, tool_choice="unconstrained", **options).tool_calls[0].name == "rm"
    reply = lm.chat(prompt, tool_choice=choice, **options).outputs[0].reply
    assert reply is None or all(call.name == "switch" for call in reply.tool_calls)


@pytest.mark.parametrize("name", ["Llama 3", "gpt-oss"])
def test_a_call_that_takes_the_place_of_the_answer_cannot_follow_text(name):
    begun = [*QUESTION, said("assistant", "Sure.")]
    with pytest.raises(wb.InputError, match="cannot follow text"):
        family(name).chat(begun, tools=[switch], tool_choice="required")


def test_under_auto_a_thought_may_speak_of_calls():
    lm, text = family("Qwen3"), "\n<think>No <tool_call> here.</think>Hi"
    run = lm.chat(QUESTION, tools=[switch], sampler=[saying(lm, text)], seed=0)
    assert (run.thinking, run.answer) == ("No <tool_call> here.", "Hi")


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string", "nullable": True}, "None", None),
        ({"type": "integer", "nullable": True}, "None", None),
        ({"anyOf": [{"enum": ["1"]}, {"type": "integer", "minimum": 5}]}, "1", "1"),
        ({"minimum": 5}, "1", "1"),
        ({"type": ["string", "integer"]}, "3 apples", "3 apples"),
        ({"type": ["string", "integer"]}, "3", 3),
    ],
)
def test_a_value_without_quotes_is_read_as_what_is_valid(schema, written, value):
    lm = family("Qwen3.5")
    text = f"<tool_call>\n<function=f>\n<parameter=a>\n{written}\n</parameter>\n</function>"
    options = {"sampler": [saying(lm, text)], "seed": 0, "fast_forward": False}
    run = lm.chat(QUESTION, tools=[tool({"a": schema})], tool_choice="f", **options)
    assert run.tool_calls[0].arguments == {"a": value}


def test_a_call_that_is_cut_short_is_not_complete():
    output = (
        family("Qwen2.5")
        .chat(QUESTION, tools=[switch], tool_choice="switch", max_tokens=9)
        .outputs[0]
    )
    assert output.complete is False
    assert "does not parse" in output.parse_error


@pytest.mark.parametrize(
    ("name", "schema", "cause"),
    [
        ("Qwen2.5", {"type": "int"}, "int"),
        ("Qwen3.5", {"type": "string", "not": {"const": "a"}}, "its not cannot be enforced"),
        ("Qwen3.5", {"type": "string", "format": "duration"}, "'duration' cannot be enforced"),
        ("Qwen3.5", {"oneOf": [SHORT, {"type": "string"}]}, "write anyOf"),
        ("Gemma 4", {"type": "array", "uniqueItems": True}, "uniqueItems cannot be enforced"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(name, schema, cause):
    tools = [tool({"x": schema})]
    with pytest.raises(wb.ConstraintError, match=f"(?s)tool 'f'.*{cause}.*unconstrained"):
        family(name).chat(QUESTION, tools=tools)
    assert family(name).chat(QUESTION, tools=tools, tool_choice="unconstrained", max_tokens=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", TEMPLATES)
def test_tools_are_run_and_the_run_is_branched_at_the_call(name, tmp_path):
    lm, made = family(name), []

    def light(on: bool) -> dict:
        made.append(on)
        return switch(on)

    light.__doc__ = switch.__doc__
    options = {"tools": [light], "tool_choice": "light", "max_tokens": 90, "seed": 0}
    run = lm.run(
        controllers.RunTools(max_rounds=1), QUESTION, constraint=wb.Regex("[a-z]{3}"), **options
    )
    call, result, answer = run.outputs[0].messages
    assert len(made) == 1
    assert result["content"] == f'{{"light": {str(made[0]).lower()}}}'
    assert answer == said("assistant", run.value)
    expected = whole(lm, [*QUESTION, call, result], tools=[light])
    assert [record.token for record in run.path(run.outputs[0].last_record)][
        : len(expected)
    ] == expected

    drawn = [record for record in run.records if record.kind == "sampled"]
    run.branch(drawn[-1], "z")
    assert len(made) == 1
    run.save(tmp_path / "a.run")
    loaded = wb.Run.load(tmp_path / "a.run").attach(lm, controllers.RunTools(1), tools=[light])
    at = next(r for r in drawn if r.text.strip()[:1].lower() == str(made[0])[0].lower())
    other = str(not made[0]) if name == "Qwen3.5" else str(not made[0]).lower()
    branched = loaded.branch(at.id, at.text[: -len(at.text.lstrip())] + other)
    assert made == [made[0], not made[0]]
    assert branched.outputs[0].messages[1]["content"] != result["content"]


def test_a_tool_that_cannot_be_run_says_why():
    def broken() -> str:
        """Fail."""
        raise KeyError("gone")

    def odd() -> set:
        """Give what is no JSON."""
        return {1}

    async def later() -> str:
        """Wait."""

    lm, script = family("Qwen2.5"), controllers.RunTools()
    with pytest.raises(wb.InputError, match="only a schema"):
        lm.run(script, QUESTION, tools=[tool({})], tool_choice="f")
    with pytest.raises(wb.ControllerError, match="KeyError: 'gone'"):
        lm.run(script, QUESTION, tools=[broken], tool_choice="broken")
    for function, cause in ((odd, "'odd' must return"), (later, "'later' is async")):
        with pytest.raises(wb.InputError, match=cause):
            lm.run(script, QUESTION, tools=[function], tool_choice=function.__name__)


@pytest.mark.slow
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_conversation_takes_results_and_keeps_its_options_in_a_snapshot(name, tmp_path):
    lm = family(name)
    chat = lm.conversation("Be brief.", tools=[weather, switch], date="2031-03-04")
    with pytest.raises(wb.InputError, match="no tool calls"):
        chat.give_results([])
    chat.say("Hello", tool_choice="switch", seed=0)
    chat.say("Never mind", max_tokens=1, tool_choice="none")
    chat.rewind()
    lm.save_snapshot(tmp_path / "a.snapshot", chat)
    runs = []
    for own in (chat, lm.load_snapshot(tmp_path / "a.snapshot")):
        with pytest.raises(wb.InputError, match="each of 1 tool calls"):
            own.give_results(["a", "b"])
        runs.append(own.give_results([{"ok": 1}], tool_choice="none", max_tokens=2))
        assert [message["role"] for message in own.messages[2:]] == [
            "assistant",
            "tool",
            "assistant",
        ]
    expected = lm.sequence(chat.messages[:-1], tools=[weather, switch], date="2031-03-04").tokens
    assert runs[0].prompt.tokens == runs[1].prompt.tokens == expected
    assert '{"ok": 1}' in shown(lm, expected)


def test_a_conversation_keeps_the_turns_that_a_script_adds():
    chat = family("Qwen3").conversation(tools=[switch], tool_choice="switch")
    chat.say("Hello", controllers.RunTools(1), seed=0, max_tokens=70)
    assert [message["role"] for message in chat.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert chat.messages[1]["tool_calls"][0]["id"] == chat.messages[2]["tool_call_id"]


@pytest.mark.real
def test_smollm2_calls_a_tool_though_its_template_writes_none(smollm):
    messages = [said("system", "You can call weather(city)."), said("user", "Is it warm in Oslo?")]
    options = {"tools": [weather], "tool_choice": "weather", "sampler": [wb.Greedy()]}
    output = smollm.chat(messages, **options).outputs[0]
    assert output.tool_calls[0].arguments["city"] == "Oslo"
    assert output.messages == [said("assistant", output.text)]
