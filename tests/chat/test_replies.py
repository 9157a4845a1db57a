"""A reply's thought, answer and calls are those of the message that its template was given."""

import pickle
import random

import pytest
import tiny
from families import (
    QUESTION,
    TEMPLATES,
    THINKING,
    calling,
    family,
    lm_for,
    said,
    saying,
    shown,
    switch,
    tokenizer_for,
    weather,
    whole,
    writing,
)

import workbench as wb
from workbench.text import chat_formats

ANYTHING = {
    "name": "do.it",
    "parameters": {"properties": {"text": {"type": "string"}, "list": {}, "table": {}, "n": {}}},
}
TEXTS = ["", " a ", "7", "true", 'say "x"\\', "line\n\ntwo\n", "{a:1}", "é🦊", "</tool_call>"]


def reply_of(lm, message):
    """The text that the template writes for a last reply, from the end of its prompt for one."""
    text, asking = (
        shown(lm, whole(lm, m, ask)) for m, ask in (([*QUESTION, message], 0), (QUESTION, 1))
    )
    if lm.chat_format.name == "DeepSeek R1":  # whose template keeps no thought
        return f"{message['reasoning_content']}\n</think>\n\n" + text.split("assistant:")[1]
    assert text.startswith(asking)
    return text.removeprefix(asking).removesuffix("\n")


def random_value(rng, depth=2):
    kind = rng.randrange(6 if depth else 4)
    if kind < 4:
        return [rng.choice(TEXTS), rng.randint(-9, 99), rng.random() < 0.5, None][kind]
    values = [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return values if kind == 4 else dict(zip("xy", values, strict=False))


@pytest.mark.slow
@pytest.mark.parametrize("name", TEMPLATES)
def test_what_a_template_writes_is_read_back(name):
    lm, rng = family(name), random.Random(0)
    alone = lm.chat_format.separator is None
    for _ in range(25):
        thought = "Let me see.\n\nYes." if name in THINKING else ""
        calls = [
            ("do.it", {"text": rng.choice(TEXTS), "list": [random_value(rng)], "n": -1.5})
            if rng.random() < 0.8
            else ("do.it", {})
            for _ in range(rng.randrange(2 if alone else 4))
        ]
        answer = "" if calls and (alone or rng.random() < 0.5) else "It is 4."
        message = calling(lm, *calls, content=answer, reasoning_content=thought)
        output = lm.run(writing(lm, reply_of(lm, message)), QUESTION, tools=[ANYTHING]).outputs[0]
        found = [(call.name, call.arguments) for call in output.tool_calls]
        assert (output.thinking, output.answer.strip(), found) == (thought, answer, calls)
        assert (
            whole(lm, [*QUESTION, *output.messages]) == whole(lm, [*QUESTION, message])
            or name == "DeepSeek R1"
        )


def test_a_plain_reply_is_all_answer():
    lm = family("Qwen3")
    output = lm.run(writing(lm, " Hi <think> there \n"), QUESTION).outputs[0]
    assert (output.thinking, output.answer, output.tool_calls) == ("", output.text, [])
    assert output.complete is None
    toy = tiny.uniform().generate("a", max_tokens=3)
    assert (toy.thinking, toy.answer, toy.tool_calls) == ("", toy.text, [])


def test_an_answer_keeps_its_indentation():
    lm = family("Qwen3.5")
    assert lm.run(writing(lm, "Hm</think>\n\n  x\n  y\n"), QUESTION).answer == "  x\n  y"


def test_only_the_outputs_own_part_of_a_reply_is_given():
    lm = family("Qwen3")
    begun = [*QUESTION, said("assistant", "It is")]
    assert lm.run(writing(lm, " four"), begun).answer == " four"
    by_hand = shown(lm, whole(lm, QUESTION)) + "<think>\nFirst,"
    run = lm.run(writing(lm, " add.</think>Four"), by_hand)
    assert (run.thinking, run.answer) == ("add.", "Four")


def test_a_control_token_that_is_only_spelt_is_text():
    lm, text = family("Gemma 4"), "<|channel>thought\nHm<channel|>4"
    run = lm.run(tiny.playing(wb.Splice(text)), QUESTION)
    assert (run.thinking, run.answer) == ("", text)


def test_the_form_of_call_that_gpt_oss_itself_writes_is_read_without_its_eos():
    lm = family("gpt-oss")
    text = '<|channel|>commentary to=functions.switch <|constrain|>json<|message|>{"on":true}'
    assert lm.run(writing(lm, text), QUESTION).tool_calls[0][:2] == ("switch", {"on": True})


def test_llamas_json_answer_is_no_call():
    lm = family("Llama 3")
    run = lm.run(writing(lm, '{"name": "Ann", "age": 3}'), QUESTION)
    assert (run.answer, run.tool_calls, run.outputs[0].parse_error) == (run.text, [], None)
    run = lm.run(writing(lm, '{"name":"net","parameters":{"depth":5}}'), QUESTION)
    assert run.outputs[0].messages == [said("assistant", run.text)]


@pytest.mark.parametrize(
    ("name", "broken", "cause"),
    [
        (
            "Qwen2.5",
            '<tool_call>\n{"name": "f", "arguments": {"a": }}\n</tool_call>',
            "JSON is wrong",
        ),
        ("Qwen2.5", '<tool_call>\n{"name": "f", "arguments": [1]}\n</tool_call>', "not an object"),
        ("Qwen2.5", '<tool_call>\n{"name": "f", "arguments": {"a": NaN}}\n</tool_call>', "NaN"),
        ("Qwen2.5", '<tool_call>\n{"name": "f", "arguments": ' + "[" * 1500, "too deeply"),
        ("Qwen3.5", "<tool_call>\n<function=f>\n<parameter=a>\n1", "a value has no end"),
        ("GLM 4.7", "<tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value>", "'</tool_call>'"),
    ],
    ids=range(6),
)
def test_a_call_that_does_not_parse_says_so_and_stays_in_the_answer(name, broken, cause):
    lm = family(name)
    good = reply_of(lm, calling(lm, ("switch", {"on": True}), reasoning_content="Hm."))
    text = f"{good.removesuffix('<|end|>')}\nAnd {broken}"
    output = lm.run(writing(lm, text), QUESTION, tools=[switch]).outputs[0]
    with pytest.warns(wb.WorkbenchWarning, match=f"does not parse.*{cause}"):
        calls, answer = output.tool_calls, output.answer
    assert ([call.name for call in calls], answer) == (["switch"], f"And {broken}")


CUSTOM = tiny.TEMPLATE + "{# (pondering) #}{{ tools | tojson if tools and false }}"


@pytest.fixture
def added(monkeypatch):
    monkeypatch.setattr(chat_formats, "_added", {})


@pytest.mark.filterwarnings("ignore:the chat template does not show")
def test_an_unknown_family_says_so_until_its_format_is_added(added):
    lm, text = lm_for(tokenizer_for(CUSTOM)), '((Hm.)) Well. CALL switch({"on": true})'
    run = lm.run(writing(lm, text), QUESTION)
    with pytest.warns(wb.WorkbenchWarning, match="no known family"):
        assert (run.thinking, run.answer, run.tool_calls) == ("", text, [])
    with pytest.raises(wb.InputError, match="add_chat_format"):
        lm.chat(QUESTION, tools=[switch], tool_choice="required")
    with pytest.raises(wb.InputError, match="add_chat_format"):
        lm.chat(QUESTION, think=True)
    with pytest.warns(wb.WorkbenchWarning, match="not constrained"):
        lm.chat(QUESTION, tools=[switch], max_tokens=1)

    forms = {"thought": "(($thought))", "call": "<call>$name($arguments)"}
    wb.add_chat_format(wb.ChatFormat("mine", signs=["(pondering)"], **forms))
    run = lm.run(writing(lm, text.replace("CALL ", "<call>")), QUESTION)
    assert (run.thinking, run.answer, run.tool_calls[0].arguments) == ("Hm.", "Well.", {"on": True})
    run = lm.chat(QUESTION, tools=[switch], tool_choice="switch", think=4, seed=0)
    assert run.text.endswith(('))<call>switch({"on": true})', '))<call>switch({"on": false})'))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"signs": []}, "needs signs"),
        ({"signs": [1]}, "text or a list"),
        ({"thought": "<t>$thought"}, "text on both sides"),
        ({"call": "<c>$name"}, r"\$name and then \$arguments"),
        ({"call": "$name $arguments"}, "text before"),
        ({"arguments": "yaml"}, r"\$key and then \$value"),
        ({"answer": None}, "is a string"),
    ],
)
def test_a_bad_format_is_refused(fields, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.ChatFormat("mine", **{"signs": "x"} | fields)


def test_a_tokenizers_own_parser_is_used():
    tokenizer = tokenizer_for(CUSTOM)
    call = {"type": "function", "function": "{content}"}
    tokenizer.response_template = {
        "start_anchor": "<|start|>assistant\n",
        "fields": {
            "thinking": {"open": "((", "close": "))"},
            "tool_calls": {
                "open": "<<",
                "close": ">>",
                "content": "json",
                "repeats": True,
                "transform": call,
            },
            "content": {},
        },
    }
    lm = lm_for(tokenizer)
    run = lm.run(writing(lm, '((Hm.))Well.<<{"name": "f", "arguments": {"a": 1}}>>'), QUESTION)
    assert (run.thinking, run.answer, run.tool_calls[0][:2]) == ("Hm.", "Well.", ("f", {"a": 1}))
    assert lm.run(writing(lm, " four"), [*QUESTION, said("assistant", "It is")]).answer == " four"
    assert lm.chat(QUESTION, max_tokens=0).answer == ""
    run = lm.run(writing(lm, "Well.<<{oops>>"), QUESTION)
    with pytest.warns(wb.WorkbenchWarning, match="the tokenizer cannot parse"):
        assert run.answer == "Well.<<{oops>>"


def test_a_tokenizers_parser_gets_the_eos_that_it_needs_and_no_unfinished_thought():
    tokenizer = tokenizer_for(TEMPLATES["Qwen3.5"])
    calls = {"open": "[[", "close": "]]<|end|>", "content": "json", "repeats": True}
    fields = {"tool_calls": calls, "content": {}}
    tokenizer.response_template = {"start_anchor": "<|start|>assistant\n", "fields": fields}
    lm = lm_for(tokenizer)
    assert lm.run(writing(lm, '[[{"name": "f"}]]'), QUESTION, think=False).tool_calls[0].name == "f"
    run = lm.run(writing(lm, "Hm"), QUESTION)
    assert (run.thinking, run.answer) == ("Hm", "")


def test_the_parts_survive_a_file_and_a_pickle(tmp_path):
    lm = family("Qwen3.5")
    text = reply_of(
        lm, calling(lm, ("weather", {"city": "1"}), content="So.", reasoning_content="Hm")
    )
    run = lm.run(writing(lm, text), QUESTION, tools=[weather])
    run.save(tmp_path / "a.run")
    for copy in (wb.Run.load(tmp_path / "a.run"), pickle.loads(pickle.dumps(run))):
        assert copy.outputs[0].reply == run.outputs[0].reply
        assert (copy.thinking, copy.answer, copy.tool_calls[0].arguments) == (
            "Hm",
            "So.",
            {"city": "1"},
        )


@pytest.mark.slow
def test_metrics_can_score_the_answer(tmp_path):
    lm = family("Qwen3.5")
    strategies = {"right": [saying(lm, "5?\n</think>\n\n4")], "cut": [saying(lm, "It is 4")]}
    match, number = wb.metrics.exact_match(), wb.metrics.same_number()
    metrics = {"text": match, "of": wb.metrics.of_answer(match), "n": wb.metrics.of_answer(number)}
    metrics["whole"] = metrics.pop("text")
    rows = [{"prompt": "2+2?", "answer": "4"}]
    options = {"chat": True, "metrics": metrics, "folder": tmp_path, "progress": False}
    table = wb.sweep(lm, rows, strategies, **options).table
    assert table[["whole", "of", "n"]].to_numpy().tolist() == [[0, 1, 1], [0, 0, 0]]
    assert table["valid"].fillna(-1).tolist() == [-1, 0]
