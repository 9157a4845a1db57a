"""The steering lab's scene, and steered runs in the other views."""

import hooked
import pytest
from hooked import UP, fresh_lm, model_of
from lab_scenes import scene_of, send

import workbench as wb
from workbench.widgets.kv_picture import kv_picture

STEERING, PROMPT = wb.Steering({0: UP}), [5, 6, 7]


def test_the_lab_has_the_odds_and_the_texts_of_its_scale():
    lm, options = fresh_lm(), {"max_tokens": 12, "seed": 3, "sampler": [wb.TopK(20)]}
    lab = wb.SteeringLab(lm, PROMPT, STEERING, **options)
    scene = send(lab, "scale", scale=-0.5)
    assert (lab.scale, lab.steering, lm.last_run) == (-0.5, -0.5 * STEERING, None)
    for name, added in (("plain", []), ("steered", [{}, {}, {0: -0.5 * UP}])):
        odds = hooked.run(model_of("llama"), PROMPT, added).logprobs[-1].exp()
        shown = {row["id"]: row[name] for row in scene["rows"]}
        assert set(odds.topk(6).indices.tolist()) <= shown.keys()
        assert list(shown.values()) == pytest.approx(odds[list(shown)].tolist(), rel=2e-3)
    runs = [lm.generate(PROMPT, steering=own, **options) for own in (None, lab.steering)]
    assert [run.text for run in lab.runs] == [run.text for run in runs]
    assert runs[0].text != runs[1].text
    for text, run in zip(scene["texts"], runs, strict=True):
        assert (text["same"] + text["apart"]).count("e") == run.text.count("e")
    assert scene["texts"][0]["same"] == scene["texts"][1]["same"]
    lab.scale = 0
    assert [text["apart"] for text in scene_of(lab)["texts"]] == ["", ""]


def test_a_scale_that_fails_is_reported_and_the_lab_goes_on():
    lab = wb.SteeringLab(fresh_lm(), PROMPT, STEERING, max_tokens=2)
    scene = send(lab, "scale", scale=1e39)
    assert (scene["scale"], "too large" in scene["problem"]) == (1, True)
    assert send(lab, "scale", scale=2)["problem"] == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steering": {0: UP}}, "takes a wb.Steering"),
        ({"steering": wb.Steering({5: UP})}, "no layer 5"),
        ({"steering": STEERING, "max_scale": 0}, "above 0"),
        ({"steering": STEERING, "scale": "big"}, "scale must be"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(wb.InputError, match=message):
        wb.SteeringLab(fresh_lm(), PROMPT, **arguments)


def test_the_diff_lab_blames_the_steering():
    lm = fresh_lm()
    plain, steered = (
        lm.generate(PROMPT, steering=own, seed=0, max_tokens=20) for own in (None, STEERING)
    )
    lab = wb.DiffLab(plain, steered)
    assert lab.divergence.cause == "steering"
    assert [row[:2] for row in lab._comparison["settings"]] == [["steering", "none"]]


def test_the_kv_view_finds_a_steered_branch():
    lm = fresh_lm()
    run = lm.generate(PROMPT, steering=STEERING, max_tokens=4, ignore_eos=True)
    rows = kv_picture(lm.engine, run)["rows"]
    assert [(row["name"], row["cached"]) for row in rows] == [("branch 0", 6)]
