import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
import tiny
import torch
from scipy import stats

import workbench as wb
from workbench.sampling import noise
from workbench.sampling.prediction import Prediction

WEIGHTS = {"a": 0.5, "b": 0.3, "c": 0.15, "d": 0.05}


def texts(run):
    return [output.text for output in run.outputs]


def test_the_noise_is_splitmix64():
    # The generator's published first outputs for the seed 1234567.
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    expected = [-math.log(-math.log(((bits >> 12) + 0.5) / 2**52)) for bits in outputs]
    assert noise.gumbel(1234567, np.arange(3)) == pytest.approx(expected, rel=1e-12)


def test_a_draw_is_the_argmax_over_all_noisy_logits():
    rng = np.random.default_rng(0)
    for key in range(100):
        logits = (rng.normal(size=3000) * rng.choice([0.1, 3, 30])).astype(np.float32)
        logits[rng.random(3000) < rng.random()] = -np.inf
        assert noise.draw(logits, key) == (logits + noise.gumbel(key, np.arange(3000))).argmax()


def test_a_predictions_figures_match_torch():
    rng = np.random.default_rng(0)
    for scale in (0.1, 3, 30):
        logits = (rng.normal(size=500) * scale - 100).astype(np.float32)
        logits[::5] = -np.inf
        found = Prediction(logits)
        expected = torch.distributions.Categorical(logits=torch.tensor(logits).double())
        assert found.entropy == pytest.approx(expected.entropy().item(), abs=1e-5)
        assert found.top(8).tolist() == expected.logits.topk(8).indices.tolist()
        kept = rng.random(500) < 0.5
        assert found.mass(kept) == pytest.approx(expected.probs[kept].sum().item(), abs=1e-6)


@pytest.mark.slow
def test_pairs_of_draws_follow_the_model_and_are_independent():
    lm = wb.toy(WEIGHTS, lambda text: WEIGHTS)
    counts = Counter(texts(lm.generate(n=4000, max_tokens=2, seed=0, trace=False)))
    pairs = list(itertools.product(WEIGHTS, repeat=2))
    expected = [4000 * WEIGHTS[a] * WEIGHTS[b] for a, b in pairs]
    assert stats.chisquare([counts[a + b] for a, b in pairs], expected).pvalue > 0.01


def test_a_seed_gives_the_same_text_whatever_is_beside_it():
    alone = tiny.uniform().generate("ab", seed=3, max_tokens=20).text
    lm = tiny.uniform(kv_tokens=30, step_tokens=3)
    lm.generate("ab", n=3, max_tokens=5)

    async def beside_forks(seq):
        await wb.gather(*(s.gen(max_tokens=20) for s in [*seq.fork(3), seq]))

    assert lm.generate("ab", seed=3, max_tokens=20, n=5).text == alone
    assert lm.run(tiny.script(beside_forks), "ab", seed=3).text == alone
    assert (
        lm.run(tiny.controller(lambda seq: wb.Sample()), "ab", seed=3, max_tokens=20).text == alone
    )
    assert "".join(lm.stream("ab", seed=3, max_tokens=20)) == alone
    assert lm.generate("ab", seed=4, max_tokens=20).text != alone
    assert lm.generate("ba", seed=3, max_tokens=20).text != alone


def test_global_random_state_is_neither_read_nor_advanced():
    model, outputs = tiny.tiny_model(), []
    for global_seed in (1, 2):
        torch.manual_seed(global_seed)
        before = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
        lm = tiny.quiet_lm(model)
        outputs.append(lm.generate("the", seed=3, max_tokens=8).outputs[0].tokens)
        lm.generate("the", max_tokens=2)
        assert torch.equal(before[0], torch.get_rng_state())
        assert before[1] == random.getstate()
        assert (before[2] == np.random.get_state()[1]).all()
    assert outputs[0] == outputs[1]


def test_forks_differ_from_each_other_and_repeat():
    forking = tiny.playing(wb.Sample(), wb.Fork(8), *[wb.Sample()] * 12)
    first, again = (texts(tiny.uniform().run(forking, seed=0)) for _ in range(2))
    assert first == again
    assert len(set(first)) == 8


def test_a_fresh_seed_is_recorded():
    lm = tiny.uniform()
    first, second = lm.generate(max_tokens=30), lm.generate(max_tokens=30)
    assert first.text != second.text
    assert lm.generate(max_tokens=30, seed=first.seed).text == first.text


def test_a_retry_gets_fresh_noise():
    run = tiny.uniform().run(tiny.playing(*[wb.Sample(), wb.Splice(backtrack=1)] * 30), seed=0)
    assert set(run.steps.query("kind == 'sampled'").text) == set("abcd")


def test_two_samplers_agree_until_one_removes_the_winner():
    lm = wb.toy(WEIGHTS, lambda text: WEIGHTS)
    free, cut = (
        texts(lm.generate(n=10, max_tokens=40, seed=1, sampler=s)) for s in ([], wb.TopK(3))
    )
    assert "d" in "".join(free)
    for a, b in zip("".join(free), "".join(cut), strict=True):
        assert (a == b) == (a != "d")


def test_a_controllers_rng_is_seeded_and_differs_by_branch():
    class Rolls(wb.Controller):
        def step(self, seq):
            seq.variables[str(seq.branch)] = seq.rng.random()
            return wb.Fork(3) if len(seq.branch) == 1 else wb.Stop()

    first, again, other = (tiny.uniform().run(Rolls(), seed=s).variables for s in (0, 0, 1))
    assert first == again
    assert len({*first.values(), *other.values()}) == 8


@pytest.mark.parametrize("spread", [0.01, 1, 3, 1e6])
@pytest.mark.parametrize("left", [3, 5000, 30_000])
@pytest.mark.slow
def test_long_rows_give_what_the_plain_sums_give(spread, left):
    rng, size = np.random.default_rng(left), 30_001
    for key in range(12):
        logits = (rng.normal(size=size) * spread).astype(np.float32)
        logits[rng.integers(size)] += 10  # it competes with a long tail, far below it
        logits[rng.permutation(size)[left:]] = -np.inf
        naive = logits.astype(float) + noise.gumbel(key, np.arange(size))
        assert noise.draw(logits, key) == naive.argmax()
        found = Prediction(logits)
        expected = torch.distributions.Categorical(logits=torch.tensor(logits).double())
        assert found.entropy == pytest.approx(expected.entropy().item(), abs=1e-4)
        assert set(found.top(8)) == set(np.argsort(-logits)[: min(8, left)])
        kept = rng.random(size) < rng.choice([0.1, 0.9])
        assert found.mass(kept) == pytest.approx(expected.probs[kept].sum().item(), abs=1e-5)
        order = np.argsort(-logits, kind="stable")
        count = (expected.probs.numpy()[order].cumsum() < 0.9).sum() + 1
        nucleus = wb.TopP(0.9)(torch.tensor(logits), None) > -np.inf
        assert abs(int(nucleus.sum()) - count) <= 1
        assert nucleus[order[: count - 1]].all()
