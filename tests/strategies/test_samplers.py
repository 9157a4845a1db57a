"""Each sampling strategy reaches its target. Each test is one that the naive sampler fails."""

import math
import statistics

import pytest
import tiny
import torch
from scipy.stats import chisquare
from worlds import (
    BITS,
    TANGLE,
    bits,
    by_text,
    masked_paths,
    odds_after,
    paths,
    tangled,
    valid_paths,
)

import workbench as wb
from controllers import (
    SMC,
    ASAp,
    BestOfN,
    ContrastiveDecoding,
    Guidance,
    PowerSampling,
    RejectionSampling,
    SpeculativeDecoding,
    StochasticBeam,
    awrs,
)

REGEX = wb.Regex(TANGLE)


def check(strategy, expected, naive=None, lm=None, samples=400, **options):
    lm = lm or tangled()
    wb.assert_distribution(lm, strategy, expected, samples=samples, **options)
    with pytest.raises(wb.DistributionError):
        wb.assert_distribution(lm, naive, expected, samples=samples, fast_forward=False, **options)


FAITHFUL = {
    "rejection": RejectionSampling(batch=4),
    "smc": SMC(16),
    "awrs": SMC(16, proposal=awrs, threshold=1),
    "asap": ASAp(rounds=12, batch=3),
}


@pytest.mark.parametrize("name", FAITHFUL)
@pytest.mark.slow
def test_the_true_conditional_is_reached_and_masking_misses_it(name):
    check(FAITHFUL[name], by_text(valid_paths()), constraint=REGEX, samples=200)


@pytest.mark.parametrize("strategy", [SMC(24), ASAp(rounds=3, batch=4)], ids=["smc", "asap"])
@pytest.mark.slow
def test_tokens_that_leave_no_choice_are_weighed(strategy):
    truth = wb.enumerate_truth(bits(), "", wb.Regex(BITS))
    found = wb.distance_from_truth(truth, {"it": strategy}, samples=100, max_tokens=5)
    assert found.shares["it"]["00000"] < 0.14
    assert found.table.no_answer["it"] == 0


@pytest.mark.parametrize("options", [{}, {"proposal": awrs}], ids=["masked", "awrs"])
@pytest.mark.slow
def test_smcs_evidence_is_unbiased_even_with_two_particles(options):
    run = tangled().run(
        SMC(2, threshold=1, **options), n=1200, constraint=REGEX, seed=0, trace=False
    )
    found = {o.branch[0]: math.exp(o.annotations["log_evidence"]) for o in run.outputs}
    error = statistics.stdev(found.values()) / math.sqrt(len(found))
    assert abs(statistics.fmean(found.values()) - sum(valid_paths().values())) < 3.5 * error


@pytest.mark.slow
def test_smc_follows_a_potential_whatever_it_says_on_the_way():
    def potential(text, finished):
        return 1.5 * text.count("b") if finished else -0.5 * len(text)

    tilted = {p: w * math.exp(1.5 * "".join(p).count("b")) for p, w in paths(2).items()}
    check(SMC(24, potential), by_text(tilted), max_tokens=2, samples=300)


@pytest.mark.slow
def test_the_stages_shape_the_model_before_it_is_conditioned():
    def sharp(text):
        return by_text({(token + "|",): p**2 for token, p in odds_after(text).items()})

    def chance(path):
        return math.prod(sharp("".join(path[:i]))[t + "|"] for i, t in enumerate(path))

    expected = by_text({path: chance(path) for path in valid_paths()})
    check(RejectionSampling(batch=2), expected, constraint=REGEX, sampler=[wb.Temperature(0.5)])


@pytest.mark.slow
def test_awrs_draws_from_the_mask_and_estimates_what_it_keeps_without_making_it(monkeypatch):
    odds = {"a": 0.05, "b": 0.15, "c": 0.4, "d": 0.3, "e": 0.1}
    lm, estimates = wb.toy("abcde", lambda _: odds), []

    async def main(seq):
        writer = seq.writer(constraint=wb.Regex("[ab]c"))
        estimates.append(math.exp(awrs(writer, await writer.look())))

    monkeypatch.delattr(wb.ConstraintState, "mask")
    wb.assert_distribution(lm, tiny.script(main), {"a": 0.25, "b": 0.75})
    assert statistics.fmean(estimates) == pytest.approx(0.2, abs=0.012)


@pytest.mark.parametrize("constraint", [None, REGEX])
@pytest.mark.slow
def test_power_sampling_is_not_a_low_temperature(constraint):
    weights = valid_paths() if constraint else paths(3)
    expected = by_text({path: p**2 for path, p in weights.items()})
    strategy, longest = PowerSampling(2, steps=25, block=3), 5 if constraint else 3
    options = {"constraint": constraint, "max_tokens": longest}
    check(strategy, expected, naive=[wb.Temperature(0.5)], samples=300, **options)


@pytest.mark.slow
def test_a_stochastic_beam_samples_without_replacement():
    first, second = masked_paths(), {}
    for path, p in first.items():
        second[path] = sum(q * p / (1 - q) for other, q in first.items() if other != path)

    lm = tangled()
    wb.assert_distribution(lm, StochasticBeam(3), by_text(first), samples=500, constraint=REGEX)
    run = lm.run(StochasticBeam(3), n=800, constraint=REGEX, seed=0, trace=False)
    trios = [run.outputs[index : index + 3] for index in range(0, 2400, 3)]
    assert all(len({tuple(output.tokens) for output in trio}) == 3 for trio in trios)
    seen = [sum(trio[1].text == text for trio in trios) for text in by_text(first)]
    fits = [chisquare(seen, [800 * p for p in by_text(law).values()]) for law in (second, first)]
    assert fits[0].pvalue > 0.001 > fits[1].pvalue


@pytest.mark.slow
def test_best_of_n_has_the_distribution_of_a_maximum():
    lm = wb.toy("abc", lambda _: {"a": 0.5, "b": 0.3, "c": 0.2})
    expected = {"a": 0.5**3, "b": 0.8**3 - 0.5**3, "c": 1 - 0.8**3}
    check(BestOfN(3, scorer=ord), expected, lm=lm, max_tokens=1)


@pytest.mark.parametrize("constraint", [None, REGEX])
@pytest.mark.parametrize("draft", [True, False], ids=["draft", "lookup"])
@pytest.mark.slow
def test_speculation_leaves_the_distribution_as_it_was(draft, constraint):
    strategy = SpeculativeDecoding(tangled("other") if draft else None, lookahead=2)
    expected = by_text(masked_paths() if constraint else paths(3))
    options = {"constraint": constraint, "max_tokens": 5 if constraint else 3, "samples": 1200}
    wb.assert_distribution(tangled(), strategy, expected, **options)
    with pytest.raises(wb.DistributionError):
        wb.assert_distribution(tangled("other"), None, expected, **options)


@pytest.mark.slow
def test_the_acceptance_rate_is_the_overlap_of_the_two_models():
    lm, draft = (wb.toy("ab", lambda _, p=p: {"a": p, "b": 1 - p}) for p in (0.8, 0.5))
    run = lm.run(SpeculativeDecoding(draft), max_tokens=1000, seed=0, trace=False)
    assert run.outputs[0].annotations["acceptance"] == pytest.approx(0.7, abs=0.05)
    same = lm.run(SpeculativeDecoding(lm, lookahead=4), max_tokens=20)
    assert same.outputs[0].annotations == {"drafted": 16, "accepted": 16, "acceptance": 1}


def mixed(own, other, power, floor=0.0):
    weights = {
        t: p * (p / other[t]) ** power * (p >= floor * max(own.values())) for t, p in own.items()
    }
    return {token: weight / sum(weights.values()) for token, weight in weights.items()}


@pytest.mark.slow
def test_guidance_and_contrast_draw_from_their_formulas():
    guided = paths(2, lambda text: mixed(odds_after(text), odds_after("bb" + text), 1.5))
    check(Guidance(2.5, negative="bb"), by_text(guided), max_tokens=2)
    sharp = paths(2, lambda text: mixed(odds_after(text), odds_after(text, "weak"), 0.8, 0.3))
    check(ContrastiveDecoding(tangled("weak"), alpha=0.3, beta=0.8), by_text(sharp), max_tokens=2)


def test_a_token_that_the_other_context_rules_out_is_no_nan():
    lm = wb.toy("abc", lambda text: {"c": 1} if text.startswith("c") else {"a": 1, "b": 2})
    run = lm.run(Guidance(3, negative="c"), "a", max_tokens=3, sampler=[wb.Greedy()])
    assert run.text == "bbb"
    assert torch.tensor(run.outputs[0].logprobs).isfinite().all()


@pytest.mark.parametrize("name", ["stochastic beam", "awrs", "draft", "lookup"])
@pytest.mark.slow
def test_a_random_stage_tosses_a_new_coin_for_every_token(name):
    lm = wb.toy("ab", lambda _: {"a": 0.7, "b": 0.3})
    strategy = {
        "stochastic beam": StochasticBeam(1),
        "awrs": SMC(2, proposal=awrs),
        "draft": SpeculativeDecoding(lm),
        "lookup": SpeculativeDecoding(),
    }[name]
    expected = by_text(paths(3, lambda _: {"a": 0.35, "b": 0.65}))
    options = {"sampler": [wb.XTC()], "max_tokens": 3, "samples": 600}
    wb.assert_distribution(lm, strategy, expected, "bbbb", **options)


@pytest.mark.parametrize(
    "strategy", [SMC(4), ASAp(2, 1), PowerSampling(1, steps=1)], ids=lambda one: type(one).__name__
)
@pytest.mark.slow
def test_a_stage_with_memory_shapes_the_model_as_it_would_with_no_constraint(strategy):
    odds = {"a": 0.55, "b": 0.25, "c": 0.1, "<eos>": 0.1}
    lm = wb.toy("abc", lambda text: odds if len(text) < 2 else {"<eos>": 1})
    options = {"sampler": [wb.Mirostat2(1.5, 1)], "n": 100, "seed": 0, "trace": False}
    free = {output.text for output in lm.generate(**options).outputs}
    run = lm.run(strategy, constraint=wb.Regex("b[abc]"), **options)
    assert {output.text for output in run.outputs} == {text for text in free if text[:1] == "b"}


def test_power_sampling_makes_all_its_moves_on_a_short_text():
    run = tangled().run(PowerSampling(steps=5, block=64), constraint=REGEX, seed=0)
    assert len(run.pruned) == 10
