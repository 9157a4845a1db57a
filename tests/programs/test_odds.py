"""Controllers that see the odds. The oracles are transformers, and the same run without them."""

import math

import pytest
import tiny
import torch

import workbench as wb


def seeing(step):
    controller = tiny.controller(step)
    type(controller).needs_odds = True
    return controller


def test_the_odds_are_the_models_after_every_kind_of_action(llama):
    model, lm = llama
    seen = []
    actions = [wb.Sample(), wb.Splice(" the cat"), wb.Fork(2), wb.Sample(), wb.Splice([9], 2)]

    class Watching(wb.Controller):
        needs_odds, done = True, 0

        def step(self, seq):
            seen.append((seq.tokens, seq.odds))
            self.done += 1
            return [*actions, wb.Sample(), wb.Stop()][self.done - 1]

    lm.run(Watching(), "a dog", seed=0, ignore_eos=True, sampler=[wb.Temperature(2)])
    assert len(seen) == 3 + 2 * 4
    for tokens, odds in seen:
        cold = tiny.cold(model, tokens)[-1]
        tiny.assert_close(odds.model, cold)
        tiny.assert_close(odds.drawn, (cold / 2).log_softmax(-1))
        assert odds.entropy == pytest.approx(float(-(cold.exp() * cold).sum()), abs=1e-4)
        best = cold.exp().topk(5)
        assert [token for token, _ in odds.top(5)] == best.indices.tolist()
        assert [p for _, p in odds.top(5)] == pytest.approx(best.values.tolist(), abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sampler": [wb.XTC(0.5, 0.001), wb.Mirostat2()], "stop": "e"},
        {"constraint": wb.Regex("[a-z] on the mat, [a-z] sat on the log [a-z]")},
        {"constraint": wb.Regex("[a-z]{5}"), "mask_schedule": "optimistic"},
    ],
)
def test_seeing_changes_no_token_and_needs_one_more_pass_in_all(options):
    options = {"n": 6, "max_tokens": 24, "seed": 1, "ignore_eos": True} | options
    model = tiny.tiny_model()
    plain = tiny.quiet_lm(model).generate("the cat", **options)
    seen = tiny.quiet_lm(model).run(seeing(lambda seq: wb.Sample()), "the cat", **options)
    for ours, theirs in zip(seen.outputs, plain.outputs, strict=True):
        assert (ours.tokens, ours.finish_reason) == (theirs.tokens, theirs.finish_reason)
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
    assert seen.usage.forward_passes <= plain.usage.forward_passes + 1


def test_the_draw_uses_the_odds_that_were_shown():
    def step(seq):
        seq.variables[seq.branch] = seq.variables.get(seq.branch, seq.odds.drawn)
        return wb.Sample()

    lm = wb.toy("abcd", lambda _: {"a": 4, "b": 3, "c": 2, "d": 1})
    options = {"sampler": [wb.XTC(0.5, 0.2)], "constraint": wb.Regex("[abd]+"), "max_tokens": 1}
    run = lm.run(seeing(step), "a", n=30, seed=0, **options)
    for record in (run.records[output.last_record] for output in run.outputs):
        shown = float(run.variables[record.branch][record.token])
        assert shown == pytest.approx(record.sampled_logprob, abs=1e-6)
    assert len({tuple(drawn.tolist()) for drawn in run.variables.values()}) == 2


def test_top_orders_equals_by_id_and_leaves_out_the_impossible():
    def step(seq):
        seq.variables["odds"] = seq.odds
        return wb.Stop()

    odds = wb.toy("abcd", lambda _: {"d": 1, "b": 2, "c": 1}).run(seeing(step)).variables["odds"]
    assert odds.top(0) == []
    assert [token for token, _ in odds.top(2)] == [1, 2]
    assert dict(odds.top(99)) == pytest.approx({1: 0.5, 2: 0.25, 3: 0.25})
    assert odds.entropy == pytest.approx(1.5 * math.log(2))
    assert torch.equal(odds.model, odds.logprobs)
    with pytest.raises(wb.InputError, match="k must be an integer"):
        odds.top(-1)


def test_a_run_that_acts_on_the_odds_can_be_branched():
    def step(seq):
        return wb.Splice("c") if seq.odds.entropy > 1 else wb.Sample()

    lm = wb.toy("abc", lambda text: dict.fromkeys("abc" if text.endswith("b") else "ab", 1))
    run = lm.run(seeing(step), "a", max_tokens=3, sampler=[wb.Greedy()])
    assert (run.text, run.branch(1, "b").text, run.branch(2, "b").text) == ("aaa", "bca", "abc")


def test_without_needs_odds_the_error_says_what_to_write():
    async def main(seq):
        return seq.odds

    for program in (tiny.controller(lambda seq: seq.odds), tiny.script(main)):
        with pytest.raises(wb.ControllerError, match="needs_odds = True"):
            tiny.uniform().run(program)


def test_the_constraint_of_the_last_action_is_no_part_of_the_odds():
    def step(seq):
        seq.variables[len(seq.generated)] = seq.odds.mask.tolist(), seq.odds.drawn.tolist()
        return wb.Sample(constraint=None if seq.generated else wb.Regex("[ab]"))

    shown = tiny.uniform().run(seeing(step), "a", max_tokens=2).variables
    assert shown[0] == shown[1] == shown[2]
