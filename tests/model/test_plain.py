"""The fallback runners' caches: what they go on from, and how much they keep."""

import pytest
import tiny
import torch

import workbench as wb
from workbench.model import kept_caches

OPTIONS = {"ignore_eos": True, "seed": 0}
KINDS = ["bloom", "mamba", "lfm2", "rwkv"]


def plain(kind, runner="plain", **options):
    model = tiny.tiny_model(kind)
    return model, tiny.quiet_lm(model, runner=runner, **options)


def in_lockstep(lm, count, steps):
    """The tokens computed for `count` prompts of 10 tokens that take turns."""
    lm.background = False
    handles = [lm.submit([10 + i] * 10, max_tokens=steps, **OPTIONS) for i in range(count)]
    return sum(handle.result().usage.computed_tokens for handle in handles)


@pytest.mark.parametrize("kind", KINDS)
def test_it_decodes_from_its_cache_and_counts_what_it_runs(kind):
    lm = plain(kind, step_tokens=4)[1]
    usage = lm.generate([5] * 10, max_tokens=6, **OPTIONS).usage
    assert (usage.computed_tokens, usage.recomputed_tokens) == (15, 0)
    usage = lm.generate([5] * 10 + [6, 7], max_tokens=1).usage
    assert (usage.computed_tokens, usage.cached_tokens, usage.recomputed_tokens) == (12, 0, 10)


@pytest.mark.parametrize("runner", ["plain", "stepwise"])
@pytest.mark.parametrize("kind", KINDS)
def test_forced_text_goes_on_from_the_cache(kind, runner):
    model, lm = plain(kind, runner, step_tokens=8)
    program = tiny.playing(wb.Sample(), wb.Splice(list(range(20, 40))), wb.Sample())
    run = lm.run(program, [5] * 10, **OPTIONS)
    assert (run.usage.computed_tokens, run.usage.recomputed_tokens) == (31, 0)
    tokens = run.outputs[0].tokens
    expected = tiny.cold(model, [5] * 10 + tokens)[9:][range(22), tokens]
    tiny.assert_close(run.outputs[0].logprobs, expected)


@pytest.mark.parametrize(("kind", "computed"), [("bloom", 70), ("mamba", 73)])
def test_a_long_text_is_not_fed_token_by_token(kind, computed):
    model, lm = plain(kind)
    lm.sequence([5, 6, 7]).logprobs()
    tokens = list(range(5, 78))
    assert lm.generate(tokens, max_tokens=1).usage.computed_tokens == computed
    tiny.assert_close(lm.sequence(tokens).logprobs(), tiny.cold(model, tokens)[-1])


@pytest.mark.slow
@pytest.mark.parametrize(("runner", "count"), [("plain", 40), ("stepwise", 260)])
def test_many_sequences_keep_their_caches(runner, count):
    assert in_lockstep(plain("bloom", runner)[1], count, 3) == count * 12


def test_with_too_little_memory_only_some_sequences_start_again():
    size = kept_caches._bytes_in(tiny.tiny_model("rwkv")(torch.tensor([[5]])).state)
    lm = plain("rwkv", state_bytes=6 * size)[1]
    assert in_lockstep(lm, 8, 4) == 8 * 13 + 2 * (10 + 11 + 12)
    assert len(lm.engine.runner._caches._caches) == 6
    lm.engine.evict()
    assert len(lm.engine.runner._caches._caches) == 0


def test_a_state_that_adds_too_little_for_the_probe_is_kept_all_the_same():
    torch.manual_seed(0)
    model = type(large := tiny.tiny_model("mamba"))(large.config).eval()
    seq = tiny.quiet_lm(model, runner="plain").sequence(list(range(10, 50)))
    seq.logprobs()
    seq.append([5, 6, 7])
    tiny.assert_close(seq.logprobs(), tiny.cold(model, seq.tokens)[-1], 3e-6)


def test_a_lone_sequence_keeps_a_cache_that_is_over_the_budget():
    assert in_lockstep(plain("bloom", state_bytes=1)[1], 1, 6) == 15
