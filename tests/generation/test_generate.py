import asyncio
import math
import random

import numpy as np
import pytest
import tiny

import workbench as wb


def outcome(lm, prompt="", **options):
    """The text and finish reason, having checked that streaming gives the same."""
    output = lm.generate(prompt, seed=0, **options).outputs[0]
    pieces = list(lm.stream(prompt, seed=0, **options))
    assert "".join(pieces) == output.text == lm.last_run.text
    assert "" not in pieces
    return output.text, output.finish_reason


def test_the_defaults():
    output = tiny.uniform().generate().outputs[0]
    assert (len(output.tokens), output.finish_reason) == (128, "length")
    assert output.logprobs == pytest.approx([math.log(0.25)] * 128)
    assert outcome(tiny.uniform(), max_tokens=0) == ("", "length")


def test_eos_ends_the_text_and_is_not_part_of_it():
    lm = tiny.reciting("a", "b")
    assert outcome(lm) == ("ab", "eos")
    assert lm.generate().outputs[0].tokens == [0, 1]
    ignoring = lm.generate(ignore_eos=True, max_tokens=4).outputs[0]
    assert (ignoring.text, ignoring.tokens) == ("ab", [0, 1, 2, 2])


def test_a_stop_string_across_tokens():
    assert outcome(tiny.reciting("aE", "ND", "!b"), stop="END!") == ("a", "stop")
    assert outcome(tiny.reciting("aE", "ND", "!b"), stop="END!", keep_stop=True) == (
        "aEND!",
        "stop",
    )
    assert list(tiny.reciting("aE", "ND").stream(stop="END!")) == ["a", "END"]


@pytest.mark.parametrize("stop", [[";", ")"], [")", ";"]])
def test_the_earliest_stop_wins(stop):
    assert outcome(tiny.reciting("x);"), stop=stop) == ("x", "stop")


def bytewise(text):
    """Options under which a toy of single bytes writes this text, then EOS."""
    data = list(text.encode())
    lm = tiny.uniform([bytes([byte]) for byte in range(256)])

    def recite(logits, context):
        index = len(context.generated)
        logits[:] = -math.inf
        logits[data[index] if index < len(data) else 256] = 0
        return logits

    return lm, recite


def test_a_stop_that_arrives_as_three_bytes():
    lm, recite = bytewise("a끝b")
    assert outcome(lm, sampler=recite, stop="끝") == ("a", "stop")
    assert lm.last_run.usage.sampled_tokens == 4


def test_a_stream_never_splits_a_character():
    lm, recite = bytewise("é끝😀")
    assert list(lm.stream(sampler=recite)) == ["é", "끝", "😀"]
    assert outcome(lm, sampler=recite, max_tokens=3) == ("é\ufffd", "length")


def test_stops_that_are_absent_or_in_the_prompt():
    assert outcome(tiny.uniform(), stop="z", max_tokens=5)[1] == "length"
    assert outcome(tiny.reciting("b", "c", prompt="ba"), "ba", stop=["ba", "ab"]) == ("bc", "eos")


@pytest.mark.slow
def test_random_stop_strings_against_str_find():
    lm, rng = tiny.uniform(["a", "b", "ab", "ba", "bbc", "c"]), random.Random(0)
    for _ in range(150):
        prompt = "".join(rng.choices("abc", k=6))
        stops = ["".join(rng.choices("abc", k=rng.randint(1, 5))) for _ in range(2)]
        text = ""
        for token in lm.generate(prompt, seed=0, max_tokens=10).outputs[0].tokens:
            text += lm.vocab.decode([token])
            if found := [text.find(stop) for stop in stops if stop in text]:
                text = text[: min(found)]
                break
        assert outcome(lm, prompt, stop=stops, max_tokens=10) == (
            text,
            "stop" if found else "length",
        )


def test_stopping_by_token_and_by_predicate():
    lm = tiny.reciting("a", "b", "c", "d")
    assert outcome(lm, stop=[2]) == ("ab", "stop")
    assert outcome(lm, stop=2, keep_stop=True) == ("abc", "stop")
    assert outcome(lm, stop=["z", lambda text: len(text) == 2]) == ("ab", "stop")
    with pytest.raises(wb.ControllerError, match="stop predicate raised ZeroDivisionError"):
        lm.generate(stop=lambda text: 1 / 0)


def test_closing_a_stream_cancels_its_run():
    lm = tiny.uniform()
    stream = lm.stream(seed=0)
    start = next(stream) + next(stream)
    stream.close()
    assert (lm.last_run.text, lm.last_run.outputs[0].finish_reason) == (start, "cancelled")


def test_last_run_is_never_an_earlier_call():
    lm = tiny.uniform()
    stream = lm.stream()
    next(stream)
    later = lm.generate(max_tokens=3)
    del stream
    assert lm.last_run is later
    with pytest.raises(wb.InputError):
        lm.generate([99])
    assert lm.last_run is None


@pytest.mark.slow
def test_a_thousand_branches_are_within_the_limits():
    run = tiny.uniform().generate(n=1000, max_tokens=3, seed=0)
    assert [output.branch for output in run.outputs] == [(i,) for i in range(1000)]


def test_inside_a_running_asyncio_loop():
    async def cell():
        return tiny.reciting("a").generate().text

    assert asyncio.run(cell()) == "a"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temperature": 0.5}, r"sampler=\[wb.Temperature\(0.5\)\]"),
        ({"max_new_tokens": 5}, "did you mean 'max_tokens'"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"max_tokens": 2.0}, "max_tokens"),
        ({"n": 0}, "n must"),
        ({"seed": "x"}, "seed"),
        ({"heal": "yes"}, "heal"),
        ({"stop": ""}, "non-empty"),
        ({"stop": [99]}, "out of range"),
        ({"sampler": 0.8}, "list of stages"),
        ({"limits": 5}, "wb.Limits"),
        ({"prompt": None}, "a prompt is"),
        ({"prompt": ["a", "b"]}, "one prompt"),
        ({"heal": np.ones(2)}, "heal"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(wb.InputError, match=cause):
        tiny.uniform().generate(**options)
