import math
import statistics

import pytest
import tiny
import torch

import workbench as wb

NAMES = [f"<{i}>" for i in range(300)]
ZIPF = {name: (i + 1) ** -1.1 for i, name in enumerate(NAMES)}
HALVES = {"a": 1 / 2, "b": 1 / 4, "c": 1 / 8, "d": 1 / 16, "e": 1 / 16}
KINDS = [wb.Mirostat1, wb.Mirostat2]


def bits(output):
    return -statistics.fmean(output.logprobs) / math.log(2)


def shaped(stage, logits, mu):
    return stage(logits.clone(), wb.StageContext([], 0, None, 0, mu))


def test_a_step_of_mirostat_2_worked_by_hand():
    logits = torch.tensor(list(HALVES.values())).log() + 7
    stage = wb.Mirostat2(1.25, 0.5)
    assert stage.start() == 2.5
    kept = shaped(stage, logits, 2.5)
    tiny.assert_close(kept.softmax(-1), torch.tensor([2 / 3, 1 / 3, 0, 0, 0]))
    assert stage.advance(2.5, 1, kept) == pytest.approx(2.5 - 0.5 * (2 - 1.25), abs=1e-5)
    other = wb.Mirostat2(1.25, 0.5, renormalize=True)
    expected = 2.5 - 0.5 * (math.log2(3) - 1.25)
    assert other.advance(2.5, 1, shaped(other, logits, 2.5)) == pytest.approx(expected, abs=1e-5)


def naive_k(p, mu):
    p = sorted((own for own in p if own), reverse=True)
    pairs = [(math.log((i + 2) / (i + 1)), math.log(p[i] / p[i + 1])) for i in range(len(p) - 1)]
    s = sum(t * b for t, b in pairs[:99]) / sum(t * t for t, _ in pairs[:99])
    return min(len(p), round(((s - 1) * 2**mu / (1 - len(p) ** (1 - s))) ** (1 / s)) + 1)


@pytest.mark.parametrize("mu", [-3, 1, 4, 7, 12])
def test_mirostat_1_matches_its_naive_twin(mu):
    generator = torch.Generator().manual_seed(0)
    for scale in (0.5, 1, 2, 4):
        for masked in (0, 200, 470):
            logits = torch.randn(500, generator=generator) * scale
            logits[:masked] = -math.inf
            kept = shaped(wb.Mirostat1(), logits, mu).isfinite().nonzero()[:, 0]
            k = naive_k(logits.double().softmax(-1).tolist(), mu)
            assert set(kept.tolist()) == set(logits.topk(k).indices.tolist())


@pytest.mark.parametrize("kind", KINDS)
def test_any_mu_leaves_a_token(kind):
    harmonic = -torch.arange(1.0, 9).log()
    for logits in (harmonic, harmonic * 40, torch.zeros(8)):
        assert shaped(kind(), logits, 1e9).isfinite().all()
        assert shaped(kind(), logits, -1e9)[0].isfinite()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("target", [3, 4.5])
@pytest.mark.slow
def test_the_mean_surprise_reaches_the_target(kind, target):
    lm = wb.toy(NAMES, lambda text: ZIPF)
    run = lm.generate(sampler=kind(target, 0.5), max_tokens=200, seed=0, trace=False)
    assert bits(run.outputs[0]) == pytest.approx(target, abs=0.1)


def mu_after(stage, tokens):
    surprises = [-math.log2(list(HALVES.values())[token]) for token in tokens]
    return stage.start() - stage.learning_rate * sum(own - stage.target for own in surprises)


@pytest.mark.parametrize("kind", KINDS)
def test_mu_follows_forks_and_backtracking(kind):
    seen = []

    class Spy(kind):
        def __call__(self, logits, context):
            seen.append((context.state, mu_after(self, context.generated)))
            return super().__call__(logits, context)

    draws = [wb.Sample()] * 4
    fork = wb.Fork([wb.Sample(), wb.Splice(backtrack=2), wb.Splice(backtrack=4)])
    lm = wb.toy(HALVES, lambda text: HALVES)
    lm.run(tiny.playing(*draws, fork, *draws), sampler=Spy(1.7, 1), seed=0)
    found, expected = zip(*seen, strict=True)
    assert len(found) == 17
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_branch_to_a_removed_token_leaves_mu_as_it_was(kind):
    lm = wb.toy(HALVES, lambda text: HALVES)
    run = lm.generate(sampler=kind(0.5, 1), max_tokens=5, seed=0)
    other = run.branch(run.records[-3], "e")
    chosen, following = other.records[-3:-1]
    assert other.text[2] == "e"
    assert other.revisit(following).memory == other.revisit(chosen).memory


@pytest.mark.real
@pytest.mark.parametrize("kind", KINDS)
def test_gpt2_lands_near_the_target(gpt2, kind):
    run = gpt2.generate("Today is", sampler=kind(3, 1), max_tokens=200, ignore_eos=True, seed=0)
    assert bits(run.outputs[0]) == pytest.approx(3, abs=0.1)
