"""Why a token was removed, what the controller did, and what it said of its branches."""

import math

import numpy as np
import pytest
import tiny
import torch

import workbench as wb
from workbench.trace.verdict import Verdicts

ODDS = {"a": 0.4, "b": 0.3, "c": 0.15, "d": 0.1, "<eos>": 0.05}


@pytest.fixture
def lm():
    return wb.toy("abcde", lambda _: ODDS)


def test_each_verdict_names_what_removed_the_token(lm):
    sample = wb.Sample(~lm.vocab.where(b"a".__eq__), constraint=wb.Regex("[a-d]"))
    run = lm.run(tiny.playing(sample), "a", sampler=[wb.TopK(2), wb.MinP(0.6)])
    found = {text: run.why(1, text) for text in [*"abcd", "<eos>"]}
    assert {text: (v.removed_by, v.can_branch) for text, v in found.items()} == {
        "a": ("controller", False),
        "b": (None, True),
        "c": ("MinP(p=0.6)", True),
        "d": ("TopK(k=2)", True),
        "<eos>": ("constraint", False),
    }
    assert str(found["b"]) == "'b' was drawn, with 30.0% under the model and 100.0% in the draw."
    assert str(found["d"]) == (
        "TopK(k=2) removed 'd', which had 18.2% before this stage. "
        "The least of the 2 that it kept had 27.3%."
    )
    assert "33.3% before this stage. The one token that it kept had 66.7%" in str(found["c"])
    assert "the text is not complete. Expected" in str(found["<eos>"])
    assert "no probability" in str(lm.generate("a", max_tokens=1, seed=1).why(1, "e"))


@pytest.mark.parametrize("schedule", ["eager", "optimistic"])
@pytest.mark.slow
def test_any_token_gets_the_verdict_that_the_stages_give_one_by_one(schedule):
    model = tiny.tiny_model()
    lm, regex = tiny.quiet_lm(model), wb.Regex("[a-z ]+")
    stages = [wb.Temperature(0.7), wb.TopK(40), wb.TopP(0.8)][: 3 if schedule == "eager" else 1]
    options = {"constraint": regex, "sampler": stages, "mask_schedule": schedule}
    run = lm.generate("the", max_tokens=2, seed=0, **options)
    record = run.records[-1]
    logits = tiny.cold(model, run.prompt.tokens + run.outputs[0].tokens[:1])[-1]
    mask = regex.start(lm.vocab).advance(run.outputs[0].tokens[0]).mask()
    left = [wb.distribution(stages[: n + 1], logits, mask=mask) > 0 for n in range(len(stages))]
    seen = set()
    for token in range(0, len(lm.vocab), 3):
        culprits = (repr(s) for s, kept in zip(stages, left, strict=True) if not kept[token])
        verdict = run.why(record, token)
        assert verdict.removed_by == (next(culprits, None) if mask[token] else "constraint")
        assert verdict.probability == pytest.approx(math.exp(logits[token]), rel=1e-3)
        seen.add(verdict.removed_by)
    assert len(seen) == len(stages) + 1


@pytest.mark.parametrize("heal", [False, True])
@pytest.mark.slow
def test_a_refusal_is_worded_as_the_live_state_words_it(heal):
    lm = tiny.quiet_lm(tiny.tiny_model())
    grammar = wb.Grammar('start: ("at" | "é" | " the") ~ 6 "." NUMBER\nNUMBER: /[0-9]{3}/')
    run = lm.generate("the c", constraint=grammar, heal=heal, seed=0)
    judge, checked = Verdicts(run.records), 0
    for record in run.records:
        if record.constraint:
            written = run.outputs[0].data[: record.constrained_bytes]
            state = grammar.start(lm.vocab).feed(written)
            for candidate in record.candidates or ():
                live, verdict = state.explain(candidate.token), judge.of(record, candidate)
                assert (verdict.removed_by == "constraint") == (not live.allowed)
                if live.offset is not None:
                    assert verdict.sentence.endswith(live.sentence.split(" is refused: ", 1)[1])
                    checked += 1
    assert checked > 20


def test_a_token_banned_by_a_retry_says_so():
    lm = wb.toy("[1,2] ", lambda _: {"1": 9, "2": 1, "[": 1, "]": 1, ",": 1, " ": 1})
    schema = {"type": "array", "items": {"enum": [1, 2]}, "minItems": 2, "uniqueItems": True}
    constraint = wb.JsonSchema(schema | {"maxItems": 2})
    run = lm.generate("1", constraint=constraint, sampler=[wb.Greedy()])
    assert run.value == [1, 2]
    assert run.why(next(r for r in run.records if r.text == "2"), "1").removed_by == "retry"


def test_nothing_was_drawn_at_a_forced_token(lm):
    run = lm.run(tiny.playing(wb.Splice("d"), wb.Sample()), "a")
    assert "gave 'a' 40.0%, but nothing was drawn here, since 'd' was" in str(run.why(1, "a"))
    assert str(run.why(0, "b")) == "Nothing was drawn here, since 'a' is part of the prompt."


def test_each_token_has_the_actions_that_led_to_it(lm):
    only_a = np.arange(len(lm.vocab)) == 0
    actions = wb.Splice("b"), wb.Sample(only_a, sampler=[wb.TopK(1)]), wb.Splice("c", backtrack=1)
    assert lm.run(tiny.playing(*actions), "a").steps.actions.tolist() == [
        (),
        ("Splice('b')",),
        ("Sample(mask=a set of 1 token, sampler=[TopK(k=1)])",),
        ("Splice('c', backtrack=1)", "Stop()"),
    ]


def test_a_scripts_action_goes_to_its_own_sequence_before_a_forks(lm):
    async def main(seq):
        fork = seq.fork()
        await wb.gather(fork.gen(max_tokens=1), seq.gen(ignore_eos=True, max_tokens=1))

    assert lm.run(tiny.script(main), "a").steps.actions.tolist()[1:] == [
        ("gen(max_tokens=1)",),
        ("fork()", "gen(ignore_eos=True, max_tokens=1)"),
    ]


def test_a_pruned_branch_keeps_its_tokens_its_score_and_its_reason(lm):
    async def main(seq):
        seq.annotate(round=1)
        loser = seq.fork()
        loser.append("cc")
        loser.annotate(score=torch.tensor(-2.5))
        loser.prune("too low")
        with pytest.raises(wb.ControllerError, match="was pruned"):
            loser.append("a")
        with pytest.raises(wb.InputError, match="number or a string; tags"):
            seq.annotate(tags=[1])

    run = lm.run(tiny.script(main), "a")
    (lost,) = run.pruned
    assert (lost.text, lost.pruned) == ("cc", "too low")
    assert lost.annotations == {"round": 1, "score": -2.5}
    assert [output.annotations for output in run.outputs] == [{"round": 1}]
    assert run.steps.annotations.tolist() == [{"round": 1}, {}, {"score": -2.5}]
    assert not run.steps.backtracked.any()


def test_a_run_whose_branches_were_all_pruned_has_no_text(lm):
    run = lm.run(tiny.playing(wb.Stop(pruned="hopeless")), "a")
    assert [output.pruned for output in run.pruned] == ["hopeless"]
    with pytest.raises(wb.InputError, match="every branch was pruned"):
        _ = run.text


def test_kv_reuse_is_measured_against_each_branch_run_alone():
    lm = tiny.quiet_lm(tiny.tiny_model())
    options = {"max_tokens": 6, "ignore_eos": True, "seed": 0}
    alone = lm.generate(list(range(10, 30)), **options).usage
    assert (alone.unshared_tokens, alone.kv_reused) == (25, 0)
    run = lm.generate(list(range(40, 60)), n=4, **options)
    prefixes = {tuple(o.tokens[:n]) for o in run.outputs for n in range(1, 6)}
    assert run.usage.kv_reused == pytest.approx(1 - (20 + len(prefixes)) / (4 * 25))
