import math

import numpy as np
import pytest
import tiny
import torch
import transformers

import workbench as wb

LOGITS = torch.tensor([0.05, 0.5, 0.15, 0.3]).log()


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        ([], [5, 50, 15, 30]),
        ([wb.Greedy()], [0, 1, 0, 0]),
        ([wb.Temperature(0)], [0, 1, 0, 0]),
        ([wb.Temperature(1e-45)], [0, 1, 0, 0]),
        ([wb.Temperature(0.5)], [25, 2500, 225, 900]),
        ([wb.TopK(2)], [0, 50, 0, 30]),
        ([wb.TopK(99)], [5, 50, 15, 30]),
        ([wb.TopP(0)], [0, 1, 0, 0]),
        ([wb.TopP(0.81)], [0, 50, 15, 30]),
        ([wb.TopP(1)], [5, 50, 15, 30]),
        ([wb.MinP(0)], [5, 50, 15, 30]),
        ([wb.MinP(0.29)], [0, 50, 15, 30]),
        ([wb.MinP(0.29), wb.Temperature(0.5)], [0, 2500, 225, 900]),
        ([wb.Temperature(0.5), wb.MinP(0.29)], [0, 2500, 0, 900]),
    ],
)
def test_distributions_worked_by_hand(sampler, weights):
    tiny.assert_close(wb.distribution(sampler, LOGITS), torch.tensor(weights) / sum(weights), 1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (wb.Temperature(0.7), transformers.TemperatureLogitsWarper(0.7)),
        (wb.TopK(40), transformers.TopKLogitsWarper(40)),
        (wb.TopP(0.3), transformers.TopPLogitsWarper(0.3)),
        (wb.TopP(0.95), transformers.TopPLogitsWarper(0.95)),
        (wb.MinP(0.05), transformers.MinPLogitsWarper(0.05)),
    ],
)
def test_stages_match_transformers(ours, theirs):
    generator = torch.Generator().manual_seed(0)
    for scale in (0.1, 1, 3, 10) * 5:
        logits = torch.randn(2000, generator=generator) * scale - 20
        logits[::9] = -math.inf
        found, expected = wb.distribution([ours], logits), theirs(None, logits[None])[0].softmax(-1)
        tiny.assert_close(found, expected, 1e-5)


def test_the_mask_comes_before_the_stages():
    names = [f"<{i}>" for i in range(600)]
    lm = wb.toy(names, lambda text: {name: 0.99**i for i, name in enumerate(names)})
    for stage in (wb.TopK(2), wb.TopP(0.9)):
        only = tiny.playing(wb.Sample(lm.vocab.only([499, 500]), sampler=[stage]))
        run = lm.run(only, n=40, seed=0)
        assert {output.text for output in run.outputs} == {"<499>", "<500>"}
        drawn = sum(math.exp(c.sampled_logprob) for c in run.records[-1].candidates)
        assert drawn == pytest.approx(1)


def test_no_token_left_is_a_dead_end_that_keeps_the_text():
    lm = tiny.uniform()
    only_a = lm.vocab.only([0])
    for last in (
        wb.Sample(lm.vocab.only([])),
        wb.Sample(lm.vocab.eos),
        wb.Sample(only_a, bias={0: -math.inf}),
        wb.Sample(only_a, sampler=[lambda logits, context: logits - math.inf, wb.Greedy()]),
    ):
        output = lm.run(tiny.playing(wb.Splice("cd"), last)).outputs[0]
        assert (output.text, output.finish_reason) == ("cd", "dead_end")


def test_one_very_unlikely_legal_token_is_drawn():
    lm = tiny.uniform()
    action = wb.Sample(lm.vocab.only([2]), bias={2: -1e4}, sampler=[wb.Temperature(0.01)])
    run = lm.run(tiny.playing(action))
    assert (run.text, run.records[-1].sampled_logprob) == ("c", 0)


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        (lambda logits, context: logits * math.nan, "returned NaN"),
        (lambda logits, context: logits.abs() * math.inf, r"returned \+inf"),
        (lambda logits, context: logits[:2], r"shape \(6,\), not torch.float32 of shape \(2,\)"),
        (lambda logits, context: logits > 0, "not torch.bool"),
        (lambda logits, context: None, "not None"),
        (lambda logits, context: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_bad_stage_is_named_and_the_engine_goes_on(stage, cause):
    lm = tiny.uniform()
    with pytest.raises(wb.SamplerError, match=f"<lambda>.*{cause}"):
        lm.run(tiny.playing(wb.Splice("ab"), wb.Sample(sampler=[stage])))
    assert (lm.last_run.text, lm.last_run.outputs[0].finish_reason) == ("ab", "error")
    assert len(lm.generate(max_tokens=3).text) == 3


def test_a_stage_may_write_in_place_without_touching_what_others_see():
    def only_d(logits, context):
        logits[:3] = -math.inf
        return logits

    lm = tiny.uniform()
    run = lm.generate("a", sampler=only_d, max_tokens=2)
    assert run.text == "dd"
    assert run.outputs[0].logprobs == pytest.approx([math.log(0.25)] * 2)
    assert lm.sequence("a").logprobs()[0] == pytest.approx(math.log(0.25))


def test_a_stage_sees_the_history_and_has_seeded_randomness():
    def seen(seed):
        calls = []

        def spy(logits, context):
            calls.append((context.history, context.generated, context.rng.random()))
            return logits.numpy()

        tokens = (
            tiny.uniform().generate("cd", sampler=spy, max_tokens=2, seed=seed).outputs[0].tokens
        )
        assert [call[:2] for call in calls] == [([2, 3], []), ([2, 3, tokens[0]], tokens[:1])]
        return [call[2] for call in calls]

    assert seen(0) == seen(0)
    assert len({*seen(0), *seen(1)}) == 4


class Cycle(wb.StatefulStage):
    """Allows token 0, then 1, then 2, and so on."""

    def start(self):
        return 0

    def __call__(self, logits, context):
        return logits.masked_fill(torch.arange(len(logits)) != context.state, -math.inf)

    def advance(self, state, token, logits):
        return token + 1


def test_a_stages_state_follows_forks_and_backtracking():
    draw = wb.Sample()
    actions = draw, draw, wb.Fork([wb.Splice("a"), wb.Splice(backtrack=1)]), draw
    run = tiny.uniform().run(tiny.playing(*actions), sampler=[Cycle()])
    assert [output.text for output in run.outputs] == ["abac", "ab"]


def test_a_stage_that_is_made_for_each_draw_keeps_its_state():
    fresh = tiny.controller(lambda seq: wb.Sample(sampler=[Cycle()]))
    assert tiny.uniform().run(fresh, max_tokens=4).text == "abcd"


@pytest.mark.parametrize(
    "make",
    [
        lambda: wb.Temperature(-1),
        lambda: wb.Temperature(math.nan),
        lambda: wb.Temperature("hot"),
        lambda: wb.TopK(0),
        lambda: wb.TopK(2.5),
        lambda: wb.TopP(1.5),
        lambda: wb.MinP(-0.1),
        lambda: wb.distribution([wb.Greedy], LOGITS),
        lambda: wb.distribution("greedy", LOGITS),
        lambda: wb.distribution([], [[0.0, 1.0]]),
        lambda: wb.distribution([], [0.0, math.nan]),
        lambda: wb.distribution([], LOGITS, mask=np.ones(3, dtype=bool)),
    ],
)
def test_bad_parameters_are_refused(make):
    with pytest.raises(wb.InputError):
        make()
