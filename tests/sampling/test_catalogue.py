"""What holds for every built-in stage."""

import math

import numpy as np
import pytest
import torch

import workbench as wb
from workbench.sampling import catalogue
from workbench.sampling.stage import stage_name
from workbench.widgets.labs import sliders

STAGES = [
    *(stage for stage, _ in sliders.MENU),
    wb.XTC(0.5, 0.05),
    wb.Mirostat2(2, 1, renormalize=True),
    wb.Temperature(np.float32(0.7)),
    wb.TopK(np.int64(3)),
    wb.RepetitionPenalty(np.float64(1.5), window=np.int32(4), include_prompt=np.False_),
    wb.DRY(2, 1.5, 1, ["b", np.int64(0), [1, 2]], window=100),
    wb.LogitBias({np.int64(0): np.float32(0.3), (1, 2): -math.inf}),
]
each_stage = pytest.mark.parametrize("stage", STAGES, ids=repr)


def toy():
    return wb.toy(
        "abcdef", lambda text: {c: 1 + (len(text) + i) % 6 for i, c in enumerate("abcdef")}
    )


def test_every_stage_is_exported_stored_and_on_the_labs_menu():
    classes = {own for name in catalogue.__all__ if isinstance(own := getattr(wb, name), type)}
    assert classes - set(catalogue.STORED) == {wb.ProcessorStage}
    offered = {type(stage) for stage, _ in sliders.MENU}
    assert classes - offered == {wb.ProcessorStage, wb.Detection, wb.LogitBias}


@each_stage
@pytest.mark.slow
def test_a_saved_run_has_the_stage_again_and_can_be_branched(stage, tmp_path):
    lm = toy()
    run = lm.generate("abab", sampler=stage, max_tokens=10, seed=0)
    run.save(tmp_path / "a.run")
    loaded = wb.Run.load(tmp_path / "a.run")
    loaded.attach(lm)
    (again,) = loaded.settings["sampler"]
    assert (again, hash(again), stage_name(again)) == (stage, hash(stage), repr(stage))
    at = len(run.records) - 6
    assert loaded.branch(at, run.records[at].token).text == run.text
    other = (run.records[at].token + 1) % 6
    assert loaded.branch(at, other).text == run.branch(at, other).text != run.text


@each_stage
def test_one_possible_token_is_left_whatever_the_history(stage):
    for history in ([], [1], [0, 1, 0, 1]):
        logits = [-math.inf] * 5 + [-1e4]
        assert wb.distribution(stage, logits, history).tolist() == [0] * 5 + [1]


@pytest.mark.parametrize(
    "stage", [own for own in STAGES if getattr(own, "commutes_with_mask", False)], ids=repr
)
@pytest.mark.slow
def test_a_stage_that_claims_to_commute_draws_the_same_optimistically(stage):
    options = {"sampler": stage, "constraint": wb.Regex("[a-d]{12}"), "seed": 0, "n": 3}
    runs = [toy().generate(mask_schedule=own, **options) for own in ("eager", "optimistic")]
    assert [own.text for own in runs[0].outputs] == [own.text for own in runs[1].outputs]


def test_a_name_leaves_out_defaults_and_stays_short_and_distinct():
    assert repr(wb.DRY(base=2, window=64)) == "DRY(multiplier=0.8, base=2, window=64)"
    assert repr(wb.LogitBias({" a": 1})) == "LogitBias({' a': 1.0})"
    names = {repr(wb.LogitBias(dict.fromkeys(range(size), 1))) for size in (50, 51)}
    assert [len(name) for name in names] == [60, 60]


@pytest.mark.parametrize(
    "make",
    [
        lambda: wb.Typical(1.1),
        lambda: wb.Epsilon(-0.1),
        lambda: wb.Eta("small"),
        lambda: wb.TopH(0.4, 0),
        lambda: wb.TopNSigma(math.inf),
        lambda: wb.DynamicTemperature(delta=-1),
        lambda: wb.XTC(threshold=2),
        lambda: wb.Mirostat1(candidates=1),
        lambda: wb.Mirostat2(-1),
        lambda: wb.Mirostat2(renormalize="yes"),
        lambda: wb.RepetitionPenalty(0),
        lambda: wb.RepetitionPenalty(1.1, window=0),
        lambda: wb.FrequencyPenalty(math.nan),
        lambda: wb.PresencePenalty(True),
        lambda: wb.NoRepeatNGram(0),
        lambda: wb.DRY(base=0.5),
        lambda: wb.DRY(breakers="\n"),
        lambda: wb.DRY(breakers=[""]),
        lambda: wb.DRY(breakers=[[]]),
        lambda: wb.DRY(breakers=[-1]),
        lambda: wb.LogitBias([1.0, 2.0]),
        lambda: wb.LogitBias({1: math.inf}),
        lambda: wb.LogitBias({1: math.nan}),
        lambda: wb.LogitBias({-1: 1}),
        lambda: wb.LogitBias({(): 1}),
        lambda: wb.Watermark(fraction=1),
        lambda: wb.Watermark(key=0),
        lambda: wb.ProcessorStage(3),
        lambda: wb.distribution([], torch.zeros(3), history=[3]),
        lambda: wb.distribution([], torch.zeros(3), history="ab"),
    ],
)
def test_bad_parameters_are_refused(make):
    with pytest.raises(wb.InputError):
        make()
