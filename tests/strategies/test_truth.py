"""Ground truth, distances from it, and the test of a distribution."""

import itertools
import math

import pytest
import tiny
from worlds import BITS, TANGLE, bits, by_text, masked_paths, tangled, valid_paths

import workbench as wb
from controllers import RejectionSampling


def test_masking_writes_one_text_in_seventeen_half_of_the_time():
    truth = wb.enumerate_truth(bits(), "", wb.Regex(BITS))
    assert truth.conditional == pytest.approx(dict.fromkeys(truth.masked, 1 / 17))
    assert truth.masked["00000"] == pytest.approx(0.5)
    assert math.exp(truth.log_evidence) == pytest.approx(17 * 0.45**5 * 0.1)
    assert (truth.conditional_left_out, truth.masked_left_out, truth.dead_ends) == (0, 0, 0)


@pytest.mark.slow
def test_both_distributions_are_summed_over_tokenizations():
    lm, regex = tangled(), wb.Regex(TANGLE)
    truth = wb.enumerate_truth(lm, "", regex, tolerance=0)
    assert truth.conditional == pytest.approx(by_text(valid_paths()), rel=1e-5)
    assert truth.masked == pytest.approx(by_text(masked_paths()), rel=1e-5)
    wb.assert_distribution(lm, None, truth.masked, constraint=regex, fast_forward=False)


@pytest.mark.parametrize(
    "limit", [{"budget": 4}, {"budget": 12}, {"max_tokens": 2}, {"tolerance": 0.2}]
)
def test_the_bounds_hold_when_the_search_is_cut_short(limit):
    truth = wb.enumerate_truth(tangled(), "", wb.Regex(TANGLE), **limit)
    exact, masked = by_text(valid_paths()), by_text(masked_paths())
    error = sum(abs(p - truth.conditional.get(text, 0)) for text, p in exact.items()) / 2
    assert 0 < error <= truth.conditional_left_out < 1
    assert sum(truth.masked.values()) + truth.masked_left_out == pytest.approx(1)
    assert all(p <= masked[text] + 1e-6 for text, p in truth.masked.items())


def test_dead_ends_and_impossible_texts_are_told_apart():
    lm = wb.toy("abc", lambda text: {"a": 1, "b": 3} if not text else {"a": 1, "<eos>": 1})
    truth = wb.enumerate_truth(lm, "", wb.Choices(["a", "bc"]))
    assert (truth.conditional, truth.dead_ends) == ({"a": 1}, pytest.approx(0.75))
    with pytest.raises(wb.ConstraintError, match="no text that satisfies"):
        wb.enumerate_truth(lm, "", wb.Choices(["c"]))


@pytest.mark.slow
def test_a_real_architecture_agrees_with_transformers():
    model = tiny.tiny_model()
    lm = tiny.quiet_lm(model)
    prompt, vocab = lm.sequence("the").tokens, lm.vocab
    spellings = {"at": [["at"], ["a", "t"]], "q": [["q"]]}
    weights = dict.fromkeys(spellings, 0.0)
    for text, ways in spellings.items():
        for way in ways:
            tokens = [*(vocab.encode(piece)[0] for piece in way), *vocab.eos_ids]
            rows = tiny.cold(model, prompt + tokens)[len(prompt) - 1 : -1]
            weights[text] += math.exp(rows[range(len(tokens)), tokens].sum())
    truth = wb.enumerate_truth(lm, "the", wb.Choices(spellings), tolerance=0)
    assert truth.conditional == pytest.approx(by_text(weights), rel=1e-3)


@pytest.mark.slow
def test_distances_are_those_worked_by_hand(tmp_path):
    truth = wb.enumerate_truth(bits(), "", wb.Regex(BITS))
    strategies = {"greedy $": [wb.Greedy()], "short": {"max_tokens": 2}, "masking": None}
    found = wb.distance_from_truth(truth, strategies, samples=600)
    table = found.table
    assert table.loc["greedy $"].tolist()[:4] == pytest.approx([16 / 17, math.log(17), 0, 5])
    assert table.loc["short", ["total_variation", "no_answer"]].tolist() == [1, 1]
    assert table.total_variation["masking"] == pytest.approx(0.5 - 1 / 17, abs=0.06)
    assert found.noise_floor == pytest.approx(math.sqrt(16 / (2 * math.pi * 600)), rel=0.1)
    found.figure().savefig(tmp_path / "a.png")
    assert found.figure().axes[1].lines[0].get_ydata() == pytest.approx([16 / 17])


@pytest.mark.slow
def test_the_test_passes_right_samplers_at_its_level_and_names_what_is_wrong():
    lm, expected = wb.toy("ab", lambda _: {"a": 0.7, "b": 0.3}), {"a": 0.7, "b": 0.3}
    options = {"max_tokens": 1, "samples": 100, "level": 0}
    values = [wb.assert_distribution(lm, None, expected, seed=s, **options) for s in range(100)]
    assert 10 <= sum(value < 0.2 for value in values) <= 32
    with pytest.raises(AssertionError, match=r"'[ab]': \d+\.\d%, not [37]0\.0%"):
        wb.assert_distribution(lm, [wb.Temperature(2)], expected, max_tokens=1)
    with pytest.raises(wb.DistributionError, match="'b', which should never happen"):
        wb.assert_distribution(lm, None, {"a": 1}, max_tokens=1)
    with pytest.raises(wb.DistributionError, match="no valid answer"):
        wb.assert_distribution(
            lm, RejectionSampling(1), expected, samples=5, constraint=wb.Regex("a")
        )
    with pytest.raises(wb.InputError, match=r"add up to 0\.7"):
        wb.assert_distribution(lm, None, {"a": 0.7})
    with pytest.raises(wb.InputError, match="too few"):
        wb.assert_distribution(lm, None, expected, samples=4, max_tokens=1)


def test_a_truth_that_was_cut_short_gives_a_warning():
    truth = wb.enumerate_truth(bits(), "", wb.Regex("[01]{1,8}"), budget=10)
    with pytest.warns(wb.WorkbenchWarning, match="larger budget"):
        wb.distance_from_truth(truth, {"masking": None}, samples=5)


@pytest.mark.parametrize(
    "tokens", [(0, 0), (5, 5), (5, 7), (3, 25), (3, 35), (9, 890), (2, 90_000)]
)
@pytest.mark.slow
def test_the_cost_axis_is_legible_and_a_floor_of_zero_is_clear_of_it(tokens):
    truth = wb.enumerate_truth(bits(), "", wb.Regex("0"))
    found = wb.distance_from_truth(truth, {"a": None, "b": None}, samples=2)
    found.table["tokens"], found.table["total_variation"] = tokens, (0.9, 0.7)
    figure = found.figure()
    figure.draw_without_rendering()
    axes = figure.axes[1]
    left, right = axes.get_xlim()
    ticks = [one for one in axes.get_xticklabels(which="both") if one.get_text()]
    boxes = [one.get_window_extent() for one in ticks if left <= one.get_position()[0] <= right]
    assert len(boxes) >= 2
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert axes.transData.transform((1, found.noise_floor))[1] > axes.bbox.y0 + 5


def test_a_printed_truth_says_which_bound_is_which():
    truth = wb.enumerate_truth(tangled(), "", wb.Regex(TANGLE), budget=12)
    assert f"{truth.conditional_left_out:.2g} of the conditional" in str(truth)
    assert f"{truth.masked_left_out:.2g} of the masked" in str(truth)


def test_the_first_line_of_a_misfit_names_the_text_that_is_furthest_off():
    lm = wb.toy("abc", lambda _: {"a": 0.2, "b": 0.2, "c": 0.6})
    with pytest.raises(wb.DistributionError, match=r"^.*do not fit.*'c': .*, not 20\.0%\n"):
        wb.assert_distribution(lm, None, {"a": 0.4, "b": 0.4, "c": 0.2}, samples=200, max_tokens=1)
    for seed in range(6):
        with pytest.raises(wb.DistributionError, match="'c', which should never happen"):
            wb.assert_distribution(lm, None, {"a": 1}, samples=50, seed=seed, max_tokens=1)
