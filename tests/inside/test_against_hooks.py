"""Steering, hidden states and the lens, on every runner, against hooks on a cold pass."""

import random

import hooked
import pytest
import tiny
import torch
from hooked import DOWN, UP, fresh_lm, model_of

import workbench as wb
from workbench.engine import cache

CLOSE = 1e-3


def close(found, expected):
    tiny.assert_close(found, expected, CLOSE * max(1, float(expected.abs().max()) / 10))


def wander(model, lm, seed, steps):
    """Fork, rewind, steer, append, evict and read at random, and compare every answer."""
    rng, width, last = random.Random(seed), lm.hidden_size, lm.num_layers - 1
    up, down = UP[:width], DOWN[:width]
    choices = [{}, {0: up}, {0: down}, {last: up}, {0: up, 1: down}]
    live = [(lm.sequence([5, 6, 7]), [{}] * 3)]
    for _ in range(steps):
        seq, added = rng.choice(live)
        seq, added = seq.fork(), added[: len(added) - rng.randrange(min(3, len(added)))]
        seq.rewind(len(seq) - len(added))
        if rng.random() < 0.6:
            vectors, whole = rng.choice(choices), rng.random() < 0.15
            seq.steer(wb.Steering(vectors, prompt=whole) if vectors else None)
            added = [vectors] * len(added) if whole and vectors else [*added[:-1], vectors]
        seq.append(more := rng.choices([8, 9], k=rng.randrange(4 if len(added) < 12 else 1)))
        live.append((seq, added := added + added[-1:] * len(more)))
        if rng.random() < 0.2:
            lm.engine.evict(rng.randrange(9))
        layer, expected = rng.randrange(-last - 1, last + 1), hooked.run(model, seq.tokens, added)
        for question in rng.sample(range(5), 2):
            if question == 0:
                close(seq.logprobs(), expected.logprobs[-1])
            elif question == 1:
                close(seq.hidden(layer), expected.hidden[layer, -1])
            elif question == 2:
                close(seq.hidden(layer, all_tokens=True), expected.hidden[layer])
            elif question == 3:
                close(seq.hidden(-1, all_tokens=True, norm=True), expected.normed)
            else:
                close(seq.logprobs(layer=layer), hooked.lens(model, seq.tokens, layer, added)[-1])
    lm.engine.check()


@pytest.mark.parametrize(
    ("kind", "runner"),
    [
        *(("llama", runner) for runner in ("fused", "packed", "plain", "stepwise")),
        ("gpt2", "fused"),
        ("lfm2", "packed"),
    ],
)
@pytest.mark.parametrize("kv_tokens", [16, 500])
@pytest.mark.slow
def test_every_runner_under_forks_rewinds_and_eviction(kind, runner, kv_tokens):
    lm = fresh_lm(kind, runner=runner, kv_tokens=kv_tokens, step_tokens=5)
    wander(model_of(kind), lm, seed=kv_tokens, steps=60)
    assert lm.engine.runner.kind == runner
    assert lm.engine.sharing().evicted > 0


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
@pytest.mark.slow
def test_every_architecture(kind):
    wander(model_of(kind), fresh_lm(kind, kv_tokens=24), seed=1, steps=10)


def test_a_short_walk():
    wander(model_of("llama"), fresh_lm(kv_tokens=16, runner="packed"), seed=2, steps=15)


@pytest.mark.slow
def test_a_hybrid_steers_the_rows_that_run_again_from_a_checkpoint():
    size = fresh_lm("qwen3_5_text").engine.runner.bytes_per_checkpoint
    wander(model_of("qwen3_5_text"), fresh_lm("qwen3_5_text", state_bytes=2 * size), 3, steps=30)


@pytest.mark.parametrize("runner", ["fused", "packed", "plain"])
@pytest.mark.slow
def test_steered_and_plain_branches_share_the_prompt_and_the_pass(runner):
    model = tiny.tiny_model(head_dim=16)  # wide enough for the compiled loops on any CPU
    lm = tiny.quiet_lm(model, runner=runner)

    async def main(seq):
        forks = [seq, *seq.fork(7)]
        for scale, fork in enumerate(forks):
            fork.steer(wb.Steering({0: UP, 1: DOWN}, scale=scale / 4))
        await wb.gather(*(fork.gen() for fork in forks))

    prompt = list(range(10, 50))
    options = {"max_tokens": 6, "ignore_eos": True, "seed": 0}
    run = lm.run(tiny.script(main), prompt, **options)
    for scale, output in enumerate(run.outputs):
        added = [{}] * 39 + [{0: UP * scale / 4, 1: DOWN * scale / 4}] * 6
        hooked.assert_output(model, prompt, output, added)
    assert run.usage.forward_passes == 6
    assert runner == "plain" or run.usage.computed_tokens == 39 + 8 * 6
    assert runner != "fused" or lm.engine.runner.compiled


def test_a_users_hook_on_the_block_acts_first_and_keeps_what_it_saw():
    model, seen = tiny.tiny_model(), []
    model.model.layers[0].register_forward_hook(lambda _, __, out: seen.append(2 * out) or seen[-1])
    lm = tiny.quiet_lm(model)
    hidden = lm.sequence([5, 6], steering=wb.Steering({0: UP})).hidden(0)
    close(hidden, seen[-1][0, -1] + UP)
    close(hidden, hooked.run(model, [5, 6], [{}, {0: UP}]).hidden[0, -1])
    lm.sequence([5, 6]).logprobs(layer=0)
    assert lm.engine.changes == 0


def test_the_stepwise_runner_reads_a_long_prompt_as_one_pass_gives_it():
    def last_token(module, inputs, out):
        out[:, -1] += UP

    model, prompt = tiny.tiny_model(), list(range(10, 22))
    model.model.layers[0].mlp.register_forward_hook(last_token)
    seq = tiny.quiet_lm(model, step_tokens=5).sequence(prompt)
    (short := seq.fork()).rewind(4)
    for one in (short, seq, short):
        close(one.hidden(1, all_tokens=True), hooked.run(model, one.tokens).hidden[1])


def test_one_module_that_is_two_blocks_is_steered_as_each():
    model, twins = tiny.tiny_model(), tiny.tiny_model()
    model.model.layers[1] = model.model.layers[0]
    twins.model.layers[1].load_state_dict(twins.model.layers[0].state_dict())
    seq = tiny.quiet_lm(model, runner="packed").sequence([5, 6], steering=wb.Steering({0: UP}))
    close(seq.hidden(1), hooked.run(twins, [5, 6], [{}, {0: UP}]).hidden[1, -1])


def test_sixteen_bits_give_float32_states():
    seq = fresh_lm(dtype="bfloat16").sequence([5, 6, 7], steering=wb.Steering({0: UP}))
    expected = hooked.run(model_of("llama"), [5, 6, 7], [{}, {}, {0: UP}])
    tiny.assert_close(seq.hidden(0), expected.hidden[0, -1], 0.2)
    tiny.assert_close(seq.logprobs(layer=-1), seq.logprobs(), 0.05)


def test_a_dropped_span_leaves_each_token_its_steering():
    seq = (lm := fresh_lm()).sequence([5, 6, 7], steering=wb.Steering({0: UP}))
    seq.append([8, 9])
    seq.steer(wb.Steering({1: DOWN}))
    (shifted := seq.fork()).drop(0, 1, shift=True)
    seq.drop(0, 1)
    added = [{}, {0: UP}, {0: UP}, {1: DOWN}]
    close(seq.logprobs(), hooked.run(model_of("llama"), [6, 7, 8, 9], added).logprobs[-1])
    whole = wb.Steering({0: DOWN}, prompt=True)  # so that none of the shifted KV is valid
    output = lm.generate(shifted, steering=whole, max_tokens=1, ignore_eos=True).outputs[0]
    hooked.assert_output(model_of("llama"), [6, 7, 8, 9], output, [{0: DOWN}] * 4)
    shifted.steer(whole)
    expected = hooked.run(model_of("llama"), [6, 7, 8, 9], [{0: DOWN}] * 4)
    close(shifted.logprobs(), expected.logprobs[-1])
    assert not shifted.approximate


def test_a_loop_over_the_layers_takes_one_pass_and_its_results_are_copies():
    seq = (lm := fresh_lm()).sequence([5, 6, 7])
    seq.hidden(0).zero_()
    assert seq.hidden(0).any()
    seq.hidden(1), seq.logprobs(layer=0), seq.logprobs()
    assert lm.engine.steps == 1


def test_hidden_states_are_kept_within_a_budget_and_only_if_asked_for(monkeypatch):
    lm = fresh_lm()
    lm.generate([5, 6], max_tokens=3, steering=wb.Steering({0: UP}))
    assert not lm.engine._cache._hidden
    monkeypatch.setattr(cache, "_HIDDEN_BYTES", 3000)
    found = lm.sequence(tokens := list(range(10, 40))).hidden(1, all_tokens=True)
    close(found, hooked.run(model_of("llama"), tokens).hidden[1])
    assert len(lm.engine._cache._hidden) == 4
    lm.engine.evict()
    assert not lm.engine._cache._hidden


def test_a_changed_model_gives_its_new_hidden_states():
    model = tiny.tiny_model()
    (seq := tiny.quiet_lm(model).sequence([5, 6], steering=wb.Steering({0: UP}))).hidden(1)
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight.mul_(2)
    close(seq.hidden(1), hooked.run(model, [5, 6], [{}, {0: UP}]).hidden[1, -1])


@pytest.mark.parametrize("runner", ["packed", "plain"])
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_point_leaves_no_steering_behind(runner):
    lm, model = fresh_lm(runner=runner), model_of("llama")
    plain, steered = (hooked.run(model, [5, 6], [{}, own]) for own in ({}, {0: UP}))

    def interrupted(point):
        lm.engine.evict()
        seq = lm.sequence([5, 6], steering=wb.Steering({0: UP}))
        points = tiny.interrupted_at(point, lambda: seq.logprobs(layer=0))[0]
        close(lm.sequence([5, 6]).logprobs(), plain.logprobs[-1])
        close(seq.hidden(1), steered.hidden[1, -1])
        return points

    points = interrupted(0)
    assert points > 300
    for point in range(1, points, 2):
        interrupted(point)


@pytest.mark.real
def test_gpt2_finds_mary_at_block_9(gpt2):
    text = "After John and Mary went to the store, John gave a bottle of milk to"
    seq = gpt2.sequence([gpt2.vocab.bos_id, *gpt2.vocab.encode(text)])
    (mary,) = gpt2.vocab.encode(" Mary")
    assert float(seq.logprobs()[mary].exp()) == pytest.approx(0.7007, abs=5e-5)
    assert [n for n in range(12) if seq.logprobs(layer=n).argmax() == mary] == [9, 10, 11]
