"""The compiled draws on long rows, against the stages' own code and NumPy's sums."""

import functools

import numpy as np
import pytest
import tiny
import torch

import workbench as wb
from workbench.sampling import fused, noise
from workbench.sampling.chain import SamplerChain
from workbench.sampling.levels import LEVEL_OF
from workbench.sampling.prediction import Prediction
from workbench.sampling.summary import plain_summary

pytestmark = pytest.mark.slow

SIZE = 5003
HISTORY = np.random.default_rng(0).integers(SIZE, size=3000).tolist()
STAGES = [
    wb.Greedy(),
    *map(wb.Temperature, [0, 0.3, 0.8, 1, 5]),
    *map(wb.RepetitionPenalty, [0.5, 1.3]),
    wb.FrequencyPenalty(0.7, include_prompt=False),
    wb.FrequencyPenalty(-0.2),
    wb.PresencePenalty(2, window=900),
    *map(wb.TopK, [1, 7, 400, 10**20]),
    *map(wb.TopP, [0, 0.3, 0.9, 0.99, 1]),
    *map(wb.Typical, [0, 0.2, 0.9, 1]),
    *map(wb.MinP, [0, 0.001, 0.2, 1]),
    *map(wb.Epsilon, [0, 1e-4, 0.9]),
    *map(wb.Eta, [0, 1e-3]),
]


def drops_even_tokens(logits, context):
    logits[::2] = -torch.inf
    return logits


def random_draw(rng):
    logits = rng.normal(size=SIZE) * rng.choice([0.1, 1, 3, 30]) + rng.choice([0, -100])
    logits[rng.integers(SIZE, size=3)] += rng.choice([0, 8])
    if rng.random() < 0.3:  # ties, as a model in bfloat16 gives
        logits = logits.round(1)
    logits[rng.random(SIZE) < rng.choice([0, 0, 0.5, 0.998])] = -np.inf
    mask = rng.random(SIZE) < rng.choice([0.002, 0.5, 1]) if rng.random() < 0.5 else None
    own = [[], [], [drops_even_tokens], [wb.TopK(900), wb.PresencePenalty(2)]][rng.integers(4)]
    stages = [STAGES[i] for i in rng.integers(len(STAGES), size=rng.integers(4))]
    chain = SamplerChain(Prediction(logits.astype(np.float32)), mask)
    run(chain, own)
    return fused.FusedDraw(chain, stages, int(rng.integers(2**64, dtype=np.uint64)), HISTORY, 500)


def run(chain, stages):
    chain.run(stages, tokens=HISTORY, start=500, vocab=None, key=0)


def test_every_compiled_stage_is_tried():
    assert set(map(type, STAGES)) == set(LEVEL_OF)


@pytest.mark.parametrize("seed", range(8))
def test_a_batch_of_draws_gives_what_the_stages_give(seed):
    rng = np.random.default_rng(seed)
    draws, undecided = [random_draw(rng) for _ in range(100)], 0
    for (chain, stages, key, *_), found in zip(draws, fused.draw_all(draws), strict=True):
        run(chain, stages)
        if chain.is_empty or found is None:
            assert found is None
            undecided += not chain.is_empty
            continue
        expected = plain_summary(chain, noise.draw(chain.final.logits, key))
        for summary in (found, fused.summarize(chain, expected.token)):
            assert summary[:6] == pytest.approx(expected[:6], abs=1e-4), stages
            np.testing.assert_allclose(summary.stages, expected.stages, atol=1e-4)
            for name in expected.candidates.dtype.names:
                one, other = summary.candidates[name], expected.candidates[name]
                np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-4, err_msg=name)
    assert undecided <= 3


def test_a_draw_is_the_same_alone_in_a_batch_and_on_one_thread():
    rng, threads = np.random.default_rng(0), torch.get_num_threads()
    draws = [random_draw(rng) for _ in range(20)]
    together, alone = fused.draw_all(draws), [fused.draw_all([draw])[0] for draw in draws]
    torch.set_num_threads(1)
    try:
        on_one = fused.draw_all(draws)
    finally:
        torch.set_num_threads(threads)
    assert repr(together) == repr(alone) == repr(on_one)


@functools.cache
def long_toy():
    tokens = [f"{number} " for number in range(SIZE)]
    return wb.toy(tokens, lambda text: {"1 ": 0.6, "2 ": 0.3, "3 ": 0.07, "4 ": 0.03})


@functools.cache
def long_lm():
    """Most of its ids are padding, so every draw has a mask."""
    return tiny.quiet_lm(tiny.tiny_model(vocab_size=SIZE))


def both_ways(monkeypatch, call):
    batches, draw_all = [], fused.draw_all
    monkeypatch.setattr(fused, "draw_all", lambda all: batches.append(len(all)) or draw_all(all))
    quick = call()
    monkeypatch.setattr(fused, "SHORT_ROW", SIZE + 1)
    return quick, call(), max(batches)


@pytest.mark.parametrize("p", [0.6, 0.9, 0.97])
def test_a_top_p_that_a_sum_just_meets_is_decided_by_the_stage(p, monkeypatch):
    call = functools.partial(long_toy().generate, sampler=wb.TopP(p), n=4, max_tokens=9, seed=0)
    quick, plain, _ = both_ways(monkeypatch, call)
    assert quick.outputs == plain.outputs


@pytest.mark.parametrize(
    ("options", "batch"),
    [
        ({}, 5),
        ({"sampler": [wb.Temperature(0.7), wb.TopP(0.8)]}, 5),
        ({"sampler": [wb.RepetitionPenalty(1.5), wb.TopK(9)]}, 5),
        ({"sampler": [wb.DRY(), wb.TopK(9)]}, 1),
        ({"sampler": [wb.TopK(50), wb.Mirostat2(2), wb.Temperature(2)]}, 1),
        ({"sampler": wb.TopK(3), "constraint": wb.Regex("[a-z ]+ yes[a-f]{3}")}, 5),
        ({"constraint": wb.Regex("[^a-k]+"), "mask_schedule": "optimistic"}, 5),
        ({"constraint": wb.Regex("[^a-k]+"), "mask_schedule": "overlapped"}, 1),
        ({"sampler": [lambda logits, _: logits - torch.inf, wb.TopK(3)]}, 1),
    ],
)
def test_a_run_and_its_trace_are_the_same_without_the_compiled_draws(options, batch, monkeypatch):
    call = functools.partial(long_lm().generate, "the", n=5, max_tokens=8, seed=1, **options)
    quick, plain, largest = both_ways(monkeypatch, call)
    assert largest == batch
    assert [o.finish_reason for o in quick.outputs] == [o.finish_reason for o in plain.outputs]
    for one, other in zip(quick.records, plain.records, strict=True):
        for name in ("token", "logprob", "sampled_logprob", "entropy", "mask_size", "mask_kept"):
            assert getattr(one, name) == pytest.approx(getattr(other, name), abs=1e-4, nan_ok=True)
        assert [stage[:2] for stage in one.stages] == [stage[:2] for stage in other.stages]
        fates = [[(c.token, c.removed_at) for c in r.candidates or ()] for r in (one, other)]
        assert fates[0] == fates[1]


def bans_the_likeliest(logits, context):
    """As transformers bans: with the lowest float, which a temperature can overflow."""
    logits[logits.topk(2).indices] = torch.finfo(logits.dtype).min
    return logits


@pytest.mark.parametrize(
    "sampler",
    [
        [wb.LogitBias({13: 1e9}), wb.TopK(5)],
        [wb.Temperature(1e-8), wb.TopK(5), wb.Temperature(1e8)],
        [wb.LogitBias({5: 1e20, 9: 1e20})],
        [lambda logits, _: logits.clamp(max=torch.finfo(logits.dtype).min)],
        [bans_the_likeliest, wb.Temperature(0.7)],
    ],
)
def test_extreme_logits_are_drawn_from_and_recorded_as_without_the_loops(sampler, monkeypatch):
    call = functools.partial(long_lm().generate, "the", sampler=sampler, max_tokens=8, seed=1)
    quick, plain, _ = both_ways(monkeypatch, call)
    assert quick.outputs[0].tokens == plain.outputs[0].tokens
    for one, other in zip(quick.records[-3:], plain.records[-3:], strict=True):
        assert [stage.size for stage in one.stages] == [stage.size for stage in other.stages]
        cutoffs = (record.candidates.table["cutoff"] for record in (one, other))
        np.testing.assert_allclose(*cutoffs, rtol=1e-3)


@pytest.mark.parametrize(
    "stage", [wb.PresencePenalty(-1e39), wb.FrequencyPenalty(-1e39), wb.RepetitionPenalty(1e-50)]
)
def test_a_penalty_beyond_float32_is_left_to_the_stage(stage):
    """It would turn a masked token of the history into NaN."""
    mask = np.arange(SIZE) != 7
    chain = SamplerChain(Prediction(np.zeros(SIZE, np.float32)), mask)
    assert fused.draw_all([fused.FusedDraw(chain, [stage], 0, [7])]) == [None]


def test_equal_stages_keep_their_own_names():
    for stage in map(wb.PresencePenalty, (0, 0.0, -0.0)):
        run = tiny.uniform().generate(sampler=stage, max_tokens=1)
        assert run.records[-1].stages[0].name == repr(stage)


def test_one_round_can_draw_from_models_with_different_vocabularies():
    other = tiny.quiet_lm(tiny.tiny_model(vocab_size=SIZE + 9))

    async def main(seq, together):
        calls = [own.gen(max_tokens=4) for own in (seq, seq.open("a", lm=other), seq.fork())]
        seq.variables["texts"] = await wb.gather(*calls) if together else [await c for c in calls]

    scripts = [tiny.script(functools.partial(main, together=on)) for on in (True, False)]
    one, apart = (long_lm().run(script, "the", seed=0).variables for script in scripts)
    assert one == apart


def test_a_subclass_of_a_compiled_stage_gets_its_row():
    class Last(wb.TopK):
        def __call__(self, logits, context):
            return super().__call__(logits.nan_to_num(neginf=0).neg(), context)

    assert long_toy().generate(sampler=Last(1), max_tokens=2).text == "4 4 "


def test_an_overflow_names_the_stage():
    with pytest.raises(wb.SamplerError, match=r"Temperature\(t=1e-19\) returned \+inf"):
        long_lm().generate("the", sampler=[wb.Temperature(1e-19)] * 3, n=2)


def test_loops_that_disagree_with_numpy_are_dropped_with_a_warning(monkeypatch):
    expected = long_lm().generate("the", max_tokens=5, seed=0).text
    monkeypatch.setattr(fused.load_kernels(), "draw_all", lambda *_: None)
    monkeypatch.setattr(fused, "load_kernels", functools.cache(fused.load_kernels.__wrapped__))
    with pytest.warns(wb.WorkbenchWarning, match="sampling is slower.*disagree"):
        assert long_lm().generate("the", max_tokens=5, seed=0).text == expected
