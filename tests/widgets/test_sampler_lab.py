"""The sampler lab, by the scenes that it sends to the browser."""

import collections
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
import tiny
import torch
from lab_scenes import scene_of, send

import workbench as wb
from workbench.widgets.labs import sliders

WEIGHTS = {"a": 0.5, "b": 0.3, "c": 0.15, "d": 0.05}


@dataclass(frozen=True)
class Boost:
    token: int
    amount: float = 1
    name: str = "boost"

    def __call__(self, logits, context):
        logits[self.token] += self.amount
        return logits


class Cooling(wb.StatefulStage):
    def __init__(self, rate):
        self._rate = rate

    def start(self):
        return 4.0

    def __call__(self, logits, context):
        return logits / context.state

    def advance(self, state, token, logits):
        return state * self._rate


def fates(scene):
    names = [level["name"] for level in scene["levels"]]
    rows = scene["bars"]["rows"]
    return {row["label"]: row["removed_at"] and names[row["removed_at"]] for row in rows}


class TestSamplerLab:
    @pytest.fixture
    def lm(self):
        return wb.toy(list(WEIGHTS), lambda _: WEIGHTS)

    def test_every_order_agrees_with_distribution_and_generate(self):
        weights = {f"t{i} ": 1 / (1 + i * 7 % 50) for i in range(50)}
        lm = wb.toy(list(weights), lambda _: weights)
        logits = lm.sequence("").logprobs()
        for stages in itertools.permutations([wb.Temperature(2), wb.TopP(0.8), wb.MinP(0.1)]):
            lab = wb.SamplerLab(lm, "", stages)
            scene, expected = scene_of(lab), wb.distribution(stages, logits)
            tiny.assert_close(lab.probabilities, expected)
            for row in scene["bars"]["rows"]:
                assert row["drawn"] == pytest.approx(float(expected[row["id"]]), abs=1e-3)
            bars = [*scene["bars"]["rows"], scene["bars"]["rest"]]
            assert sum(bar["drawn"] for bar in bars) == pytest.approx(1, abs=1e-3)
            last = scene["levels"][-1]
            assert last["size"] == expected.count_nonzero()
            assert last["entropy"] == pytest.approx(
                torch.special.entr(expected).sum().item(), abs=1e-3
            )
            kept = [part["ranks"] for part in scene["curve"] if part["removed_at"] is None]
            assert kept[-1][1] - 1 == last["size"]
            run = lm.generate("", sampler=lab.sampler, seed=0, max_tokens=1)
            assert [scene["winner"]["id"]] == run.outputs[0].tokens

    def test_stages_are_turned_moved_switched_removed_and_added(self, lm):
        lab = wb.SamplerLab(lm, "a", [wb.TopK(3), wb.MinP(0.2), wb.Temperature(1)])
        scene = send(lab, "turn", slot=2, field="t", value=0.5)
        assert fates(scene) == {"a": None, "b": None, "c": None, "d": "TopK"}
        assert scene["levels"][2]["kept"] == 0.95
        scene = send(lab, "move", slot=2, by=-1)
        assert fates(scene) == {"a": None, "b": None, "c": "MinP", "d": "TopK"}
        assert fates(send(lab, "switch", slot=0, on=False))["d"] == "MinP"
        send(lab, "remove", slot=1)
        send(lab, "turn", slot=1, field="p", value=0.5)
        send(lab, "add", entry=scene["menu"].index("Greedy"))
        assert lab.sampler == [wb.Temperature(0.5), wb.Greedy()]
        send(lab, "reset")
        assert lab.sampler == [wb.TopK(3), wb.MinP(0.2), wb.Temperature(1)]

    @pytest.mark.parametrize(("value", "problem"), [(0, "at least 1"), (2.5, "an integer")])
    def test_a_refused_value_leaves_the_stage_as_it_was(self, lm, value, problem):
        lab = wb.SamplerLab(lm, "a", wb.TopK(3))
        assert problem in send(lab, "turn", slot=0, field="k", value=value)["stages"][0]["problem"]
        assert lab.sampler == [wb.TopK(3)]
        stage = send(lab, "turn", slot=0, field="k", value=500)["stages"][0]
        assert (stage["problem"], stage["knobs"][0]["high"]) == (None, 500)

    def test_the_users_stages_get_sliders_for_their_numbers(self, lm):
        class Forgetful:
            def __init__(self, scale):
                self.inverse = 1 / scale

            def __call__(self, logits, context):
                return logits * self.inverse

        own = [Boost(3), Cooling(np.float32(0.5)), Forgetful(2), lambda logits, context: logits]
        lab = wb.SamplerLab(lm, "a", own)
        scene = send(lab, "turn", slot=0, field="amount", value=1.5)
        fields = [[knob["field"] for knob in stage["knobs"]] for stage in scene["stages"]]
        assert fields == [["token", "amount"], ["rate"], [], []]
        assert lab.sampler == [Boost(3, 1.5), *own[1:]]
        assert scene["menu"][-4:] == ["Boost", "Cooling", "Forgetful", "<lambda>"]

    def test_every_offered_stage_works_at_both_ends_of_its_sliders(self, lm):
        for stage, _ in sliders.MENU:
            for field, span in sliders.ranges(stage).items():
                for end in (span.low, span.high):
                    scene = send(
                        wb.SamplerLab(lm, "a", stage), "turn", slot=0, field=field, value=end
                    )
                    assert scene["failure"] is scene["stages"][0]["problem"] is None

    def test_a_stage_that_fails_or_leaves_nothing_is_named(self, lm):
        scene = scene_of(wb.SamplerLab(lm, "a", [wb.TopK(2), Boost(99), wb.Greedy()]))
        assert scene["failure"]["slot"] == 1
        assert "IndexError" in scene["failure"]["problem"]
        assert scene["levels"][-1]["size"] == 2
        lab = wb.SamplerLab(lm, "a", [wb.TopK(1), Boost(0, -math.inf), wb.Greedy()])
        assert (lab._scene["winner"], fates(scene_of(lab))["a"]) == (None, "Boost")
        assert lab.probabilities.sum() == 0

    def test_a_token_can_be_looked_up(self, lm):
        lab = wb.SamplerLab(lm, "a")
        last = send(lab, "query", query="<eos>")["bars"]["rows"][-1]
        assert (last["label"], last["asked"], last["removed_at"]) == ("<eos>", True, 0)
        assert "no such token" in send(lab, "query", query="z")["remark"]

    def test_a_runs_step_has_its_mask_its_noise_and_its_stages_memory(self, lm):
        run = lm.generate("a", sampler=[Cooling(0.5)], constraint=wb.Regex("[b-d]{4}"), seed=3)
        drawn = [record for record in run.records if record.kind == "sampled"]
        for count, record in enumerate(drawn):
            lab = wb.SamplerLab(run, record.id)
            scene = send(lab, "turn", slot=0, field="rate", value=0.9)
            assert (scene["winner"]["id"], fates(scene)["a"]) == (record.token, "mask")
            expected = torch.tensor([0, 0.3, 0.15, 0.05, 0, 0]) ** (2**count / 4)
            tiny.assert_close(lab.probabilities, expected / expected.sum())
        assert wb.SamplerLab(run)._scene["winner"]["id"] == drawn[0].token


def sometimes_without_a(logits, context):
    logits[0] = -math.inf if context.rng.random() < 0.3 else logits[0]
    return logits


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stages", "tolerance", "how"),
    [
        ([wb.XTC(0.3, 0.15), wb.TopK(2), wb.XTC(0.5, 0.2)], 0.03, "exactly"),
        ([sometimes_without_a, wb.XTC(0.5, 0.15)], 0.06, "estimated from 100 seeds"),
    ],
)
def test_random_stages_give_the_distribution_that_runs_draw_from(stages, tolerance, how):
    lm = wb.toy("abcd", lambda _: {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1})
    lab, options = wb.SamplerLab(lm, "a", stages), {"sampler": stages, "max_tokens": 1, "seed": 0}
    drawn = collections.Counter(o.text for o in lm.generate("a", n=1000, **options).outputs)
    assert lab.probabilities[:4].tolist() == pytest.approx(
        [drawn[x] / 1000 for x in "abcd"], abs=tolerance
    )
    scene = scene_of(lab)
    assert how in scene["remark"]
    assert scene["winner"]["label"] == lm.generate("a", **options).text


def test_a_random_stage_keeps_the_mean_of_what_its_outcomes_keep():
    lm = wb.toy("abcd", lambda _: {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1})
    level = scene_of(wb.SamplerLab(lm, "a", [wb.XTC(0.25, 0.15)]))["levels"][-1]
    assert level["kept"] == pytest.approx(0.75 + 0.25 * (0.2 + 0.1), abs=1e-3)


def test_the_drawn_token_has_a_bar_however_far_down_it_ranks():
    weights = {f"t{i} ": 1 + i / 1000 for i in range(200)}
    scene = scene_of(wb.SamplerLab(wb.toy(list(weights), lambda _: weights), "t0 ", []))
    assert scene["winner"]["id"] < 180
    assert scene["winner"]["id"] in [row["id"] for row in scene["bars"]["rows"]]
