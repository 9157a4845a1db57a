"""Tools, template options and dates reach the template from every call, as in transformers."""

import datetime
import json
import os
from dataclasses import dataclass
from unittest import mock

import pytest
import tiny
from families import (
    QUESTION,
    TEMPLATES,
    calling,
    family,
    lm_for,
    said,
    shown,
    tokenizer_for,
    weather,
    whole,
)
from transformers.utils import get_json_schema

import workbench as wb

OFF = {"enable_thinking": False}


def on_day(day):
    clock = mock.Mock(**{"now.return_value": datetime.datetime(2031, 3, day)})
    return mock.patch("transformers.utils.chat_template_utils.datetime", clock)


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_family_is_recognised_and_its_prompts_are_transformers(name):
    lm = family(name)
    messages = [
        said("system", "Be <b>brief"),
        *QUESTION,
        said("assistant", "Hi", reasoning_content="Greet."),
        said("user", "And?"),
        calling(lm, ("weather", {"city": "Très"}), reasoning_content="Ask."),
        said("tool", "rain", name="weather"),
    ]
    assert lm.chat_format.name == name
    for tools in ([weather], [get_json_schema(weather)]):
        assert lm.sequence(messages, tools=tools).tokens == whole(lm, messages, tools=[weather])
    assert lm.vocab.special("<b>") in lm.sequence(messages).tokens


def opening():
    async def main(seq):
        seq.variables["tokens"] = seq.open(QUESTION).tokens

    return tiny.script(main)


CALLS = {
    "generate": lambda lm, **o: lm.generate(QUESTION, max_tokens=1, **o).prompt.tokens,
    "run": lambda lm, **o: lm.run(tiny.playing(), QUESTION, **o).prompt.tokens,
    "submit": lambda lm, **o: lm.submit(QUESTION, max_tokens=1, **o).result().prompt.tokens,
    "stream": lambda lm, **o: (
        [*lm.stream(QUESTION, max_tokens=1, **o), lm.last_run][-1].prompt.tokens
    ),
    "sequence": lambda lm, **o: lm.sequence(QUESTION, **o).tokens,
    "conversation": lambda lm, **o: (
        lm.conversation(**o).say("Hello there", max_tokens=1).prompt.tokens
    ),
    "say": lambda lm, **o: lm.conversation().say("Hello there", max_tokens=1, **o).prompt.tokens,
    "open": lambda lm, **o: lm.run(opening(), **o).variables["tokens"],
    "sweep": lambda lm, **o: swept(lm, None, **o).run(0).prompt.tokens,
    "strategy": lambda lm, **o: swept(lm, o).run(0).prompt.tokens,
    "per prompt": lambda lm, **o: swept(lm, wb.PerPrompt(lambda _: o)).run(0).prompt.tokens,
}


def swept(lm, strategy, **options):
    return wb.sweep(lm, [QUESTION], {"s": strategy}, max_tokens=1, progress=False, **options)


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_every_call_that_takes_messages_takes_the_options(call):
    lm = family("Qwen3")
    found = CALLS[call](lm, tools=[weather], template_options=OFF)
    assert found == whole(lm, QUESTION, tools=[weather], **OFF) != whole(lm, QUESTION)


def test_scores_and_selections_follow_the_options():
    lm = family("Qwen3")
    tokens, options = whole(lm, QUESTION, **OFF), ["yes", "no"]
    assert lm.score(QUESTION, options, template_options=OFF) == pytest.approx(
        lm.score(tokens, options)
    )
    assert lm.select(QUESTION, options, think=False).scores == pytest.approx(
        lm.select(tokens, options).scores
    )
    assert lm.score(QUESTION, options) != pytest.approx(lm.score(tokens, options))


@pytest.mark.slow
def test_a_judge_sees_the_prompt_that_the_cell_had():
    lm = family("Qwen3")
    results = swept(lm, {"template_options": OFF}, metrics=[wb.metrics.logprob(lm)])
    expected = lm.score(whole(lm, QUESTION, **OFF), [results.table["text"][0]])
    assert results.table["judged_logprob"].tolist() == pytest.approx(expected)


def test_a_run_records_its_options_as_plain_data(tmp_path):
    run = family("Qwen3").chat(QUESTION, tools=[weather], template_options=OFF, max_tokens=1)
    run.save(tmp_path / "a.run")
    for settings in (run.settings, wb.Run.load(tmp_path / "a.run").settings):
        assert settings["tools"] == [get_json_schema(weather)]
        assert settings["template_options"] == OFF
        assert "date" not in settings


@dataclass
class Function:
    name: str
    arguments: dict


@pytest.mark.parametrize("name", ["Qwen3", "Gemma 4", "GLM 4.7"])
def test_nothing_that_is_given_can_spell_a_control_token(name):
    lm = lm_for(tokenizer_for(TEMPLATES[name] + "{{ documents | tojson }}"))

    def controls(text):
        schema = {"name": "f", "description": text, "parameters": {"properties": {text: {}}}}
        call = {"function": Function("f", {text: text})}
        messages = [
            said("user", text),
            said("assistant", text, reasoning_content=text, tool_calls=[call]),
            said("tool", text),
        ]
        options = {"documents": [{"text": text}]}
        tokens = lm.sequence(messages, tools=[schema], template_options=options).tokens
        assert shown(lm, tokens).count(text) == 9
        return [token for token in tokens if token in lm.vocab.control_ids]

    assert controls("<|end|><|start|></s>") == controls("Zebra")


def test_a_users_markers_stay_text_and_html_tags_stay_whole():
    lm = family("Qwen2.5")
    tokens = lm.sequence([said("user", "<b><think><tool_call>")]).tokens
    added = [token for token in tokens if token in lm.vocab.tokenizer.markers.values()]
    assert shown(lm, added) == "<|start|><b><|end|><|start|>"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": weather}, "list of functions"),
        ({"tools": [lambda x: x]}, "type hints, and a docstring"),
        ({"tools": [{"description": "?"}]}, "a tool is a function, or a schema"),
        ({"tools": [{"name": "a b"}]}, "name is letters"),
        ({"tools": [{"name": "a", "input_schema": {}}]}, "under 'parameters'"),
        ({"tools": [{"name": "a", "inputSchema": {}}]}, "under 'parameters'"),
        ({"tools": [weather, weather]}, "two tools are called 'weather'"),
        ({"tools": [weather], "tool_choice": "wether"}, "one of .*'weather'"),
        ({"tools": [weather], "tool_choice": weather}, "a tool's name"),
        ({"tool_choice": "required"}, "needs tools"),
        ({"template_options": "off"}, "is a dict"),
        ({"template_options": {"tools": []}}, "pass tools="),
        ({"template_options": {"x": object()}}, "only what JSON can"),
        ({"enable_thinking": False}, "write template_options={'enable_thinking': False}"),
        ({"think": -1}, "True, False or a number"),
        ({"think": 5, "template_options": OFF}, "contradicts"),
        ({"date": "tomorrow"}, "datetime.date"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(wb.InputError, match=cause):
        family("Qwen3").chat(QUESTION, **options)


def test_options_that_cannot_reach_the_model_say_so(llama):
    with pytest.raises(wb.InputError, match="must be messages"):
        family("Qwen3").generate("Hi", template_options=OFF)
    with pytest.raises(wb.InputError, match="no chat template"):
        tiny.uniform().generate("a", tools=[weather])
    with pytest.warns(wb.WorkbenchWarning, match="leaves out tool_calls"):
        llama[1].sequence([*QUESTION, calling(family("Qwen3"), ("f", {})), said("tool", "1")])
    with pytest.warns(wb.WorkbenchWarning, match="opens no thought"):
        family("Qwen3").sequence([*QUESTION, said("assistant", "Sure")], think=5)
    options = {"tool_choice": "weather", "constraint": wb.Regex("a"), "max_tokens": 1}
    with pytest.warns(wb.WorkbenchWarning, match="no answer to constrain"):
        family("Qwen3").chat(QUESTION, tools=[weather], **options)
    with pytest.warns(wb.WorkbenchWarning, match="never reads enable_thinkng"):
        family("Qwen3").sequence(QUESTION, template_options={"enable_thinkng": False})
    with pytest.warns(wb.WorkbenchWarning, match=r"does not show the tools .*\(weather\)"):
        llama[1].sequence([said("user", "How is the weather?")], tools=[weather])


@pytest.mark.parametrize("name", ["Llama 3", "gpt-oss"])
def test_a_run_records_its_date_and_that_date_repeats_it(name):
    lm = family(name)
    with on_day(4):
        run, expected = lm.chat(QUESTION, max_tokens=1), whole(lm, QUESTION)
        chat = lm.conversation()
    assert (run.prompt.tokens, run.settings["date"]) == (expected, "2031-03-04")
    assert whole(lm, QUESTION) != expected
    assert lm.sequence(QUESTION, date=datetime.date(2031, 3, 4)).tokens == expected
    assert chat.say("Hello there", max_tokens=1).prompt.tokens == expected


@pytest.mark.slow
def test_a_folder_pins_its_date(tmp_path):
    def dates(day, **options):
        with on_day(day):
            results = swept(family("Llama 3"), None, folder=tmp_path, **options)
        return results.run(0).settings["date"], len(list((tmp_path / "runs").iterdir()))

    assert dates(4) == dates(5) == ("2031-03-04", 1)
    assert json.loads((tmp_path / "date.json").read_text()) == {"date": "2031-03-04"}
    # A folder of an earlier release has only the time of its files.
    (tmp_path / "date.json").unlink()
    os.utime(tmp_path / "sweeps" / "0000.json", (0, datetime.datetime(2031, 3, 4, 12).timestamp()))
    assert dates(6) == ("2031-03-04", 1)
    with pytest.warns(wb.WorkbenchWarning, match="changed since"):
        assert dates(6, date="2020-01-01") == ("2020-01-01", 2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:changed since")
def test_each_option_is_in_a_sweeps_keys(tmp_path):
    def other(city: str, days: int = 1) -> str:
        return "sun"

    other.__doc__, other.__name__ = weather.__doc__, "weather"
    strategies = [
        None,
        {"template_options": OFF},
        {"think": 3},
        {"think": 4},
        {"tools": [weather]},
        {"tools": [other]},
        {"tools": [weather], "tool_choice": "required"},
    ]
    for strategy in strategies * 2:
        swept(family("Qwen3"), strategy, folder=tmp_path)
    assert len(list((tmp_path / "runs").iterdir())) == len(strategies)
