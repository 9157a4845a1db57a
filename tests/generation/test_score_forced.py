import math

import pytest
import tiny

import workbench as wb

CHOICE = wb.Choices([" red, or blue", " the cat sat"])


async def appending(seq):
    first = await seq.gen(constraint=CHOICE)
    assert not math.isnan(sum(first.output.logprobs))
    for fork in seq.fork(2):
        fork.append(" on the mat")
    seq.append(" on the log")


@pytest.mark.parametrize(
    ("program", "options"),
    [
        (None, {"constraint": CHOICE, "n": 3}),
        (None, {"constraint": CHOICE, "max_tokens": 2, "trace": False}),
        (tiny.playing(wb.Fork(2), wb.Sample(), wb.Splice(" the dog")), {}),
        (tiny.script(appending), {}),
    ],
)
def test_every_forced_token_has_the_models_logprob(llama, program, options):
    model, lm = llama
    options = {"seed": 0, "score_forced": True} | options
    run = lm.run(program, "Answer:", **options) if program else lm.generate("Answer:", **options)
    for output in run.outputs:
        tokens = [*run.prompt.tokens, *output.tokens]
        expected = tiny.cold(model, tokens)[range(len(tokens) - 1), tokens[1:]]
        tiny.assert_close(output.logprobs, expected[-len(output.tokens) :])


def test_it_changes_no_token_and_costs_one_pass_at_most(llama):
    lm = llama[1]
    plain, scored = (
        lm.generate("Answer:", constraint=CHOICE, seed=0, score_forced=flag)
        for flag in (False, True)
    )
    assert math.isnan(plain.outputs[0].logprobs[-1])
    assert plain.outputs[0].tokens == scored.outputs[0].tokens
    assert len(scored.step_records) <= len(plain.step_records) + 1
    assert scored.steps.logprob.iloc[-1] == scored.outputs[0].logprobs[-1]
    other = next(text for text in CHOICE.options if text != scored.text)
    branched = scored.branch(len(scored.prompt.tokens), other[:2])
    assert branched.text == other
    assert not math.isnan(sum(branched.outputs[0].logprobs))
