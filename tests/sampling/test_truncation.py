import math
import statistics

import pytest
import tiny
import torch
import transformers

import workbench as wb

LOGITS = torch.tensor([0.05, 0.5, 0.15, 0.3]).log()  # entropy 1.1421 nats


def random_rows(size=1000):
    """Flat to peaked, far from zero, with none, some and nearly all of the tokens masked."""
    generator = torch.Generator().manual_seed(0)
    for scale in (0.1, 1, 3, 10) * 2:
        for masked in (0, 0.3, 0.99):
            logits = torch.randn(size, generator=generator) * scale - 20
            logits[1:][torch.rand(size - 1, generator=generator) < masked] = -math.inf
            yield logits


@pytest.mark.parametrize(
    ("stage", "weights"),
    [
        # The surprises lie 1.85, 0.45, 0.76 and 0.06 from the entropy.
        (wb.Typical(0), [0, 0, 0, 30]),
        (wb.Typical(0.25), [0, 0, 0, 30]),
        (wb.Typical(0.6), [0, 50, 0, 30]),
        (wb.Typical(0.9), [0, 50, 15, 30]),
        (wb.Typical(1), [5, 50, 15, 30]),
        (wb.Epsilon(0), [5, 50, 15, 30]),
        (wb.Epsilon(0.15), [0, 50, 15, 30]),
        (wb.Epsilon(0.9), [0, 50, 0, 0]),
        (wb.Eta(0.04), [5, 50, 15, 30]),  # 0.04 is below 0.2 * 0.319
        (wb.Eta(0.2), [0, 50, 15, 30]),  # 0.447 * 0.319 = 0.143
        (wb.PLess(), [0, 50, 0, 0]),  # 0.365
        # From the likeliest down, the tokens hold 30, 62, 87 and 100 % of the entropy.
        (wb.TopH(0), [0, 50, 0, 0]),
        (wb.TopH(0.65), [0, 50, 0, 30]),
        (wb.TopH(1), [5, 50, 15, 30]),
        (wb.TopH(1, candidates=3), [0, 50, 15, 30]),
        # The deviation is 0.861, and the logits lie 2.30, 0, 1.20 and 0.51 below the largest.
        (wb.TopNSigma(0), [0, 50, 0, 0]),
        (wb.TopNSigma(1.3), [0, 50, 0, 30]),
        (wb.TopNSigma(1.5), [0, 50, 15, 30]),
        (wb.XTC(1, 0.1), [5, 0, 15, 0]),
        (wb.XTC(1, 0.3), [5, 0, 15, 30]),
        (wb.XTC(1, 0.4), [5, 50, 15, 30]),
        (wb.XTC(1, 0.9), [5, 50, 15, 30]),
        (wb.XTC(1, 0), [5, 0, 0, 0]),
        (wb.XTC(0, 0.1), [5, 50, 15, 30]),
        (wb.DynamicTemperature(0.5, 0), [25, 2500, 225, 900]),
        (wb.DynamicTemperature(0.25, 0.25, exponent=0), [25, 2500, 225, 900]),
        (wb.DynamicTemperature(0, 0), [0, 1, 0, 0]),
    ],
    ids=repr,
)
def test_distributions_worked_by_hand(stage, weights):
    expected = torch.tensor(weights) / sum(weights)
    tiny.assert_close(wb.distribution(stage, LOGITS), expected, 1e-6)
    padded = torch.cat([LOGITS - 30, torch.full([5], -math.inf)])
    tiny.assert_close(wb.distribution(stage, padded)[:4], expected, 1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *((wb.Typical(p), transformers.TypicalLogitsWarper(p)) for p in (0.01, 0.5, 0.95)),
        *((wb.Epsilon(e), transformers.EpsilonLogitsWarper(e)) for e in (3e-4, 0.02, 0.9)),
        *((wb.Eta(e), transformers.EtaLogitsWarper(e)) for e in (3e-4, 0.02, 0.9)),
        *((wb.TopH(h), transformers.TopHLogitsWarper(h)) for h in (0.05, 0.4, 0.9)),
    ],
    ids=lambda stage: repr(stage).split(" object")[0],
)
def test_stages_match_transformers(ours, theirs):
    for logits in random_rows():
        expected = theirs(None, logits[None].clone())[0].softmax(-1)
        tiny.assert_close(wb.distribution(ours, logits), expected, 1e-5)


def naive_p_less(p):
    floor = sum(own**2 for own in p)
    return [own * (own >= floor) for own in p]


def naive_top_n_sigma(p):
    floor = math.log(max(p)) - 1.2 * statistics.pstdev(math.log(own) for own in p if own)
    return [own if own and math.log(own) >= floor else 0 for own in p]


def naive_xtc(p):
    gone = sorted(own for own in p if own >= 0.02)[1:]
    return [0 if own in gone else own for own in p]


def naive_dynamic_temperature(p):
    possible = [own for own in p if own]
    doubt = -sum(own * math.log(own) for own in possible) / math.log(len(possible))
    return [(own / max(p)) ** (1 / (0.3 + 1.4 * doubt**2)) for own in p]


@pytest.mark.parametrize(
    ("stage", "twin"),
    [
        (wb.PLess(), naive_p_less),
        (wb.TopNSigma(1.2), naive_top_n_sigma),
        (wb.XTC(1, 0.02), naive_xtc),
        (wb.DynamicTemperature(1, 0.7, 2), naive_dynamic_temperature),
    ],
)
@pytest.mark.slow
def test_stages_match_their_naive_twins(stage, twin):
    for logits in random_rows():
        weights = torch.tensor(twin(logits.double().softmax(-1).tolist()))
        tiny.assert_close(wb.distribution(stage, logits), weights / weights.sum(), 1e-5)


@pytest.mark.parametrize("stage", [wb.Typical(0.1), wb.PLess(), wb.TopNSigma(1), wb.XTC(1, 0.01)])
@pytest.mark.parametrize("size", [3, 7, 49])
def test_equal_tokens_all_stay(stage, size):
    assert wb.distribution(stage, torch.full([size], -97.3)).count_nonzero() == size


def test_top_h_keeps_the_lower_ids_of_equals():
    assert wb.distribution(wb.TopH(0.5), torch.zeros(300)).nonzero().flatten().tolist() == [
        *range(50)
    ]


def test_dynamic_temperature_does_not_start_below_zero():
    found = wb.distribution(wb.DynamicTemperature(0.5, 1.5), LOGITS)
    tiny.assert_close(found, (LOGITS / (2 * 1.14212 / math.log(4))).softmax(-1))


@pytest.mark.slow
def test_xtc_acts_on_its_share_of_the_draws_and_repeats_with_the_seed():
    lm = wb.toy("ab", lambda text: {"a": 0.8, "b": 0.2})
    texts = [lm.generate(sampler=wb.XTC(0.25), max_tokens=600, seed=1).text for _ in range(2)]
    assert texts[0] == texts[1]
    assert texts[0].count("b") / 600 == pytest.approx(0.25 + 0.75 * 0.2, abs=0.06)
