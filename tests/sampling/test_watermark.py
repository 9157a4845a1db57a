import itertools
import math
import random
import statistics

import pytest
import tiny
import torch
import transformers

import workbench as wb

NAMES = [f"<{i}>" for i in range(198)]  # with EOS and BOS, 200


@pytest.mark.parametrize("options", [(2.0, 0.25, 15485863), (0.7, 0.5, 2**62 + 11)])
def test_the_stage_matches_transformers(options):
    bias, fraction, key = options
    theirs = transformers.WatermarkLogitsProcessor(333, "cpu", fraction, bias, key)
    generator = torch.Generator().manual_seed(0)
    for previous in (0, 1, 50, 332):
        logits = torch.randn(333, generator=generator)
        logits[::7] = -math.inf
        expected = theirs(torch.tensor([[9, previous]]), logits[None])[0].softmax(-1)
        found = wb.distribution(wb.Watermark(*options), logits, [9, previous])
        tiny.assert_close(found, expected, 1e-6)


def test_the_detector_matches_transformers():
    config = transformers.GPT2Config(vocab_size=200, bos_token_id=199, eos_token_id=198)
    theirs = transformers.WatermarkDetector(config, "cpu", transformers.WatermarkingConfig())
    tokens = random.Random(0).choices(range(12), k=150)
    expected = theirs(torch.tensor([tokens]), return_dict=True)
    found = wb.Watermark().detect(tokens, 200, ignore_repeats=False)
    assert (found.scored, found.green) == (149, expected.num_green_tokens[0])
    assert found.z == pytest.approx(expected.z_score[0])


def test_the_p_value_is_the_binomial_tail_at_the_lists_true_share():
    tokens = random.Random(0).choices(range(10), k=30)
    found = wb.Watermark().detect(tokens, 10)  # 2 of 10 tokens are green, not a quarter
    n, k = found.scored, found.green
    assert n == len(set(itertools.pairwise(tokens)))
    tail = sum(math.comb(n, i) * 0.2**i * 0.8 ** (n - i) for i in range(k, n + 1))
    assert (found.p_value, found.z) == pytest.approx((tail, (k - 0.2 * n) / math.sqrt(0.16 * n)))


@pytest.mark.slow
def test_unmarked_text_is_flagged_at_the_stated_rate():
    rng = random.Random(0)
    found = [wb.Watermark().detect(rng.choices(range(200), k=60), 200) for _ in range(400)]
    assert 0.01 < statistics.fmean(own.p_value < 0.05 for own in found) < 0.07
    assert statistics.fmean(own.z for own in found) == pytest.approx(0, abs=0.15)
    assert statistics.stdev(own.z for own in found) == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_marked_text_is_found_from_tokens_or_text_and_only_with_the_key():
    lm, mark = tiny.uniform(NAMES), wb.Watermark()
    outputs = lm.generate(sampler=mark, n=12, max_tokens=60, seed=0, trace=False).outputs
    found = [mark.detect(output.tokens, len(lm.vocab)) for output in outputs]
    assert found == [mark.detect(output.text, lm.vocab) for output in outputs]
    assert max(own.p_value for own in found) < 1e-4
    share = sum(own.green for own in found) / sum(own.scored for own in found)
    assert share == pytest.approx(math.e**2 / (math.e**2 + 3), abs=0.05)
    assert min(wb.Watermark(key=7).detect(own.tokens, lm.vocab).p_value for own in outputs) > 1e-3


def test_a_repeated_pair_is_evidence_once():
    mark = wb.Watermark()
    token = next(t for t in range(200) if mark.detect([t, t], 200).green)
    once = mark.detect([token] * 30, 200)
    assert (once.marks[:3], once.scored) == ((None, True, None), 1)
    assert once.p_value == pytest.approx(0.25)
    assert mark.detect([token] * 30, 200, ignore_repeats=False).p_value == pytest.approx(0.25**29)


@pytest.mark.parametrize("tokens", [[], [3]])
def test_a_text_too_short_to_score_is_no_evidence(tokens):
    found = wb.Watermark().detect(tokens, 200)
    assert (found.scored, found.z, found.p_value) == (0, 0, 1)


@pytest.mark.parametrize(
    ("text", "vocab"),
    [("text", 200), ([200], 200), ([-1], 200), ([0, 0], 1), ([1], "gpt2"), (5, 9)],
)
def test_bad_input_to_the_detector_is_refused(text, vocab):
    with pytest.raises(wb.InputError):
        wb.Watermark().detect(text, vocab)
