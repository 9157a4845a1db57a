"""A script's turns give the tokens of the whole conversation, rendered at once."""

import pytest
import tiny
from families import QUESTION, TEMPLATES, family, said, shown, weather, whole, writing

import workbench as wb

PAST = [said("system", "Be brief."), *QUESTION, said("assistant", "Hi"), said("user", "\nAnd?")]
THOUGHTS = {
    "Qwen3": "<think>\nHm.\n</think>\n\n",
    "Qwen3.5": "Hm.\n</think>\n\n",
    "DeepSeek R1": "Hm.\n</think>\n\n",
    "gpt-oss": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    "<|channel|>final<|message|>",
    "Gemma 4": "<|channel>thought\nHm.\n<channel|>",
    "GLM 4.7": "Hm.</think>",
}


def tokens_after(lm, prompt, *steps, **options):
    """A step is a message for `turn`, or a script. Then comes the turn that asks for a reply."""

    async def main(seq):
        for step in steps:
            seq.turn(**step) if isinstance(step, dict) else await seq.run(step)
        seq.turn("assistant")
        seq.variables["tokens"] = seq.tokens

    return lm.run(tiny.script(main), prompt, **options).variables["tokens"]


@pytest.mark.parametrize("name", TEMPLATES)
def test_turns_from_nothing_with_tools(name):
    lm = family(name)
    assert tokens_after(lm, "", *PAST, tools=[weather]) == whole(lm, PAST, tools=[weather])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["messages", "text", "tokens", "sequence"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_written_reply_is_rewritten_as_the_template_would(name, form):
    lm = family(name)
    prompt = {
        "messages": PAST[:2],
        "text": shown(lm, whole(lm, PAST[:2])).removeprefix("<s>"),
        "tokens": whole(lm, PAST[:2]),
        "sequence": lm.sequence(PAST[:2]),
    }[form]
    found = tokens_after(lm, prompt, writing(lm, THOUGHTS.get(name, "") + "Hi"), PAST[3])
    expected = whole(lm, PAST)
    assert found == ([1] if form == "text" and expected[0] != 1 else []) + expected


@pytest.mark.slow
@pytest.mark.parametrize("given", [1, 2, 3])
@pytest.mark.parametrize("name", ["Qwen3", "Llama 3", "gpt-oss", "GLM 4.7"])
def test_turns_after_closed_ones_that_were_rendered_by_hand(name, given):
    lm = family(name)
    assert tokens_after(lm, whole(lm, PAST[:given], False), *PAST[given:]) == whole(lm, PAST)


def test_a_reply_with_results_inside_it_stays_as_it_was_rendered():
    lm = family("Gemma 4")
    begun = "<|tool_call>call:f{}<tool_call|><|think|>rain<|think|>"
    prompt = lm.vocab.tokenizer.source.encode(shown(lm, whole(lm, QUESTION)) + begun)
    found = shown(lm, tokens_after(lm, prompt, writing(lm, "Wet."), said("user", "So?")))
    assert found.endswith(f"{begun}Wet.<|end|><|start|>user\nSo?<|end|><|start|>assistant\n")


def test_a_reply_that_was_asked_for_by_hand_is_not_asked_for_twice():
    lm = family("Qwen3.5")
    assert tokens_after(lm, whole(lm, QUESTION)) == whole(lm, QUESTION)


def test_a_reply_in_unusual_tokens_gets_the_usual_ones():
    async def by_letter(seq):
        for letter in "the cat":
            seq.append(letter)

    lm = family("Qwen2.5")
    messages = [*QUESTION, said("assistant", "the cat"), PAST[3]]
    assert tokens_after(lm, QUESTION, tiny.script(by_letter), PAST[3]) == whole(lm, messages)


def test_a_conversation_starts_after_a_text_that_is_no_chat():
    lm = family("Qwen2.5")
    assert tokens_after(lm, "Notes. ", *QUESTION) == lm.sequence("Notes. ").tokens + whole(
        lm, QUESTION
    )


def test_what_a_script_appends_to_a_turn_stays_as_it_was():
    lm = family("Qwen2.5")
    tokens = tokens_after(lm, "", said("user", "<|end|>"), writing(lm, "<s>!"), *PAST[2:])
    assert shown(lm, tokens).startswith("<|start|>user\n<|end|><s>!<|end|>\n")
    assert (tokens.count(1), tokens.count(lm.vocab.special("<|end|>"))) == (1, 3)


def test_labels_and_rewinds_reach_across_a_rewritten_turn():
    async def main(seq):
        seq.append("Hm.\n</think>\n\nHi")
        label, before = seq.label(), seq.tokens
        seq.turn("user", "wrong")
        assert "Hm." not in seq.text
        assert seq.text_since(label) == "Hi\nuser\nwrong"
        seq.rewind(label)
        assert seq.tokens == before
        seq.turn("user", "\nAnd?!")
        seq.rewind(1)
        seq.turn("assistant")
        seq.variables["tokens"] = seq.tokens

    lm = family("Qwen3.5")
    run = lm.run(tiny.script(main), PAST[:2])
    assert run.variables["tokens"] == whole(lm, PAST)
    assert run.outputs[0].messages[0] == said("assistant", "Hi", reasoning_content="Hm.")


def test_a_turn_refuses_what_cannot_stay_open():
    with pytest.raises(wb.InputError, match=r"json\.dumps"):
        tokens_after(family("Qwen3"), QUESTION, said("tool", {"a": 1}))
    with pytest.raises(wb.InputError, match="no chat template"):
        tokens_after(tiny.uniform(), "a")
