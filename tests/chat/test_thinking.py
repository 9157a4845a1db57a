"""`think=`, and constraints that cover the answer."""

import pytest
import tiny
from families import QUESTION, THINKING, family, said, saying, shown, whole

import controllers
import workbench as wb

ONE = wb.JsonSchema({"const": {"a": 1}})
DIGITS = wb.Regex("[0-9]{3}")
AT_ONCE = {
    "Qwen3": "assistant\n",
    "Qwen3.5": "assistant\n<think>\n\n</think>\n\n",
    "DeepSeek R1": "assistant:<think>\n\n</think>\n\n",
    "gpt-oss": "assistant<|channel|>final<|message|>",
    "Gemma 4": "assistant\n",
    "GLM 4.7": "<|assistant|><think></think>",
}
OPENED = {
    "gpt-oss": (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
    "Gemma 4": ("<|channel>thought\n", "\n<channel|>"),
    "GLM 4.7": ("<think>", "</think>"),
}


def everything(lm, run, output=0):
    return shown(lm, [record.token for record in run.path(run.outputs[output].last_record)])


@pytest.mark.parametrize("name", THINKING)
def test_under_a_constraint_the_answer_comes_at_once(name):
    lm = family(name)
    run = lm.chat(QUESTION, constraint=ONE)
    assert shown(lm, run.prompt.tokens).endswith(AT_ONCE[name])
    assert (run.text, run.answer, run.thinking, run.value) == ('{"a": 1}', '{"a": 1}', "", {"a": 1})


PROGRAMS = {
    "controller": tiny.controller(lambda _: wb.Sample()),
    "best of n": controllers.BestOfN(2),
    "beam": controllers.BeamSearch(2),
    "smc": controllers.SMC(2),
    "speculative": controllers.SpeculativeDecoding(),
    "guidance": controllers.Guidance(),
}


@pytest.mark.slow
@pytest.mark.parametrize("think", [None, 6])
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("name", ["Qwen3.5", "gpt-oss"])
def test_programs_get_their_value_with_and_without_a_thought(name, program, think):
    lm = family(name)
    run = lm.run(PROGRAMS[program], QUESTION, constraint=DIGITS, think=think, seed=0)
    assert run.outputs[0].complete
    assert run.value == run.answer
    closing = OPENED.get(name, ("", "\n</think>\n\n"))[1] if think else AT_ONCE[name]
    assert everything(lm, run).removesuffix("</s>").endswith(closing + run.value)
    assert bool(run.thinking) == bool(think) == (run.text != run.value)


def test_a_constraint_in_gen_or_sample_writes_what_generate_does():
    async def main(seq):
        await seq.gen(constraint=DIGITS)

    lm = family("Qwen3.5")
    expected = lm.chat(QUESTION, constraint=DIGITS, seed=1)
    for program in (tiny.script(main), tiny.controller(lambda _: wb.Sample(constraint=DIGITS))):
        run = lm.run(program, QUESTION, seed=1)
        assert (run.value, everything(lm, run)) == (expected.value, everything(lm, expected))


@pytest.mark.parametrize("spelt", [wb.Regex(r"Hm<\/think>[0-9]"), wb.Until("</think>") + "4"])
def test_a_constraint_that_ends_the_thought_itself_is_left_to(spelt):
    lm = family("Qwen3.5")
    run = lm.chat(QUESTION, constraint=spelt, sampler=[saying(lm, "Hm</think>4")])
    assert (run.prompt.tokens, run.thinking, run.answer) == (whole(lm, QUESTION), "Hm", "4")
    assert run.outputs[0].complete


@pytest.mark.slow
@pytest.mark.parametrize("name", THINKING)
def test_a_thought_keeps_to_its_budget_and_the_answer_follows(name):
    lm, (opening, closing) = family(name), OPENED.get(name, ("<think>\n", "\n</think>\n\n"))
    lengths = []
    for budget in (1, 2, 9):
        run = lm.chat(QUESTION, constraint=ONE, think=budget, n=12, seed=budget)
        asked = shown(lm, whole(lm, QUESTION, enable_thinking=True)).removesuffix(opening)
        assert shown(lm, run.prompt.tokens) == asked + opening
        for output in run.outputs:
            path = run.path(output.last_record)
            drawn = [record for record in path if record.kind == "sampled"]
            lengths.append(budget - len(drawn))
            assert shown(lm, output.tokens).endswith(closing.lstrip() + '{"a": 1}')
            assert (output.value, output.answer, output.complete) == ({"a": 1}, '{"a": 1}', True)
            assert (
                output.thinking
                == lm.vocab.decode(r.token for r in drawn).removesuffix("</think>").strip()
            )
    assert min(lengths) == 0


@pytest.mark.parametrize("name", THINKING)
def test_a_model_may_end_its_thought_itself(name):
    lm, closing = family(name), OPENED.get(name, ("", "\n</think>\n\n"))[1]
    run = lm.chat(QUESTION, think=True, sampler=[saying(lm, f"Easy.{closing}Four")])
    assert (run.thinking, run.answer, run.outputs[0].finish_reason) == ("Easy.", "Four", "eos")
    assert run.outputs[0].complete is None


@pytest.mark.parametrize("constraint", [None, ONE, wb.Regex("a*")])
def test_a_thought_that_max_tokens_cuts_short_is_not_complete(constraint):
    lm = family("Qwen3.5")
    sampler = [saying(lm, "aaaaaaaaaa")]
    run = lm.chat(QUESTION, constraint=constraint, think=50, max_tokens=4, sampler=sampler)
    assert (run.thinking, run.answer, run.outputs[0].complete) == ("aaaa", "", False)
    if constraint:
        with pytest.raises(wb.ConstraintError, match=r"'length'.*thought was not over"):
            _ = run.value


def test_the_default_max_tokens_leaves_room_for_the_answer():
    lm = family("Qwen3.5")
    letters = wb.LogitBias({lm.vocab.encode("a")[0]: 100})
    run = lm.chat(QUESTION, constraint=ONE, think=200, sampler=[letters])
    assert (run.thinking, run.value) == ("a" * 200, {"a": 1})


@pytest.mark.parametrize("name", ["Qwen3", "Qwen3.5", "Gemma 4", "GLM 4.7"])
def test_think_uses_the_templates_own_switch(name):
    lm = family(name)
    assert lm.chat(QUESTION, think=False, max_tokens=0).prompt.tokens == whole(
        lm, QUESTION, enable_thinking=False
    )
    on = whole(lm, QUESTION, enable_thinking=True)
    assert lm.chat(QUESTION, think=True, max_tokens=0).prompt.tokens[: len(on)] == on


def test_think_false_closes_a_thought_that_has_no_switch():
    lm = family("DeepSeek R1")
    assert shown(lm, lm.sequence(QUESTION, think=False).tokens).endswith(AT_ONCE["DeepSeek R1"])


def test_stop_rules_read_the_answer_alone():
    lm = family("Qwen3.5")
    options = {"think": 40, "stop": ".", "sampler": [saying(lm, "A. B.\n</think>\n\nC. D")]}
    run = lm.chat(QUESTION, **options)
    assert (run.thinking, run.answer) == ("A. B.", "C")
    pieces = list(lm.stream(QUESTION, **options))
    assert "".join(pieces) == run.text
    assert pieces[:2] == ["A", "."]


def test_a_thought_that_a_script_has_closed_is_not_opened_again():
    async def main(seq):
        seq.append("Mine.")
        assert seq.in_thought
        seq.close_thought()
        assert not seq.in_thought
        await seq.gen()

    lm = family("Qwen3.5")
    run = lm.run(tiny.script(main), QUESTION, constraint=ONE, think=9)
    assert (run.text, run.thinking, run.value) == ('Mine.\n</think>\n\n{"a": 1}', "Mine.", {"a": 1})


def test_gen_opens_a_thought_that_only_the_template_had_closed():
    async def main(seq):
        await seq.gen(think=3, constraint=ONE)

    lm = family("Qwen3.5")
    run = lm.run(tiny.script(main), QUESTION, think=False, seed=0)
    assert everything(lm, run).count("<think>") == everything(lm, run).count("</think>") == 1
    assert run.thinking
    assert run.value == {"a": 1}


def test_a_budget_counts_the_whole_thought_over_several_gens():
    async def main(seq):
        for _ in range(4):
            await seq.gen(max_tokens=2)

    lm = family("Qwen3.5")
    letters = wb.LogitBias({lm.vocab.encode("a")[0]: 100})
    assert lm.run(tiny.script(main), QUESTION, think=3, sampler=[letters]).thinking == "aaa"


def test_a_controller_can_go_back_into_the_thought():
    lm = family("Qwen3.5")
    steps = [wb.Splice("ab</think>\n\n1"), wb.Splice("c", backtrack=4), *[wb.Sample()] * 20]
    letters = wb.LogitBias({lm.vocab.encode("d")[0]: 100})
    run = lm.run(
        tiny.playing(*steps), QUESTION, think=5, constraint=DIGITS, sampler=[letters], seed=0
    )
    assert (run.thinking, run.outputs[0].complete) == ("abcdd", True)


@pytest.mark.parametrize("name", THINKING)
def test_a_thinking_budget_takes_the_models_own_markers(name):
    lm, (opening, closing) = family(name), OPENED.get(name, ("<think>\n", "\n</think>\n\n"))
    letters = wb.LogitBias({lm.vocab.encode("a")[0]: 100})
    budget = controllers.ThinkingBudget(3, opening=None, closing=None)
    run = lm.run(budget, QUESTION, constraint=ONE, sampler=[letters])
    assert everything(lm, run).endswith(f'{opening}aaa{closing}{{"a": 1}}')
    assert everything(lm, run).count(opening) == 1
    assert (run.thinking, run.value) == ("aaa", {"a": 1})


def test_a_run_with_a_thought_is_branched_and_explained_after_loading(tmp_path):
    lm = family("gpt-oss")
    lm.chat(QUESTION, constraint=DIGITS, think=4, seed=0).save(tmp_path / "a.run")
    run = wb.Run.load(tmp_path / "a.run")
    first, *_, last = (record for record in run.records if record.kind == "sampled")
    assert run.value == run.answer
    assert "refuses" in str(run.attach(lm).why(last, "a"))
    branched = run.branch(first, "Z")
    assert (branched.thinking[0], branched.outputs[0].complete) == ("Z", True)


def test_the_truth_is_that_of_the_prompt_which_a_run_has():
    lm, choices = family("Qwen3.5"), wb.Choices(["a", "b"])
    closed = lm.chat(QUESTION, constraint=choices).prompt.tokens
    truths = [wb.enumerate_truth(lm, prompt, choices).masked for prompt in (QUESTION, closed)]
    assert truths[0] == pytest.approx(truths[1])


def test_a_conversation_keeps_thought_and_answer_apart():
    lm = family("Qwen3.5")
    chat = lm.conversation("Be brief.", think=20)
    chat.say("2+2?", sampler=[saying(lm, "Easy.\n</think>\n\n4")])
    assert chat.messages[-1] == said("assistant", "4", reasoning_content="Easy.")
    expected = whole(lm, [*chat.messages, said("user", "And?")])
    assert chat.say("And?", max_tokens=1).prompt.tokens == expected
