"""What the inspector sends to the browser."""

import json
import math

import numpy as np
import pytest

import workbench as wb
from workbench.trace.records import PHASES, StepRecord
from workbench.widgets import Inspector, inspector
from workbench.widgets.details import Details
from workbench.widgets.outline import CROWDED_DEPTH, Outline
from workbench.widgets.payload import run_payload


@pytest.fixture
def lm():
    return wb.toy(["a", "b", "c", "d"], lambda _: {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1})


def scripted(main):
    return type("Scripted", (wb.Script,), {"main": staticmethod(main)})()


def drawing(run):
    return [
        ("".join(run.records[i].text for i in row.tokens), row.depth, row.joint, row.passing)
        for row in Outline(run).rows()
    ]


def test_dropped_text_hangs_off_the_trunk_and_forks_fan_out(lm):
    async def main(seq):
        seq.append("bb")
        seq.rewind(2)
        seq.append("c")
        other = seq.fork()
        seq.append("aa")
        other.append("dd")

    assert drawing(lm.run(scripted(main), "a")) == [
        ("a", 0, "root", ()),
        ("bb", 1, "elbow", (0,)),
        ("c", 0, "straight", ()),
        ("aa", 1, "elbow", (0,)),
        ("dd", 1, "elbow", ()),
    ]


def test_an_opened_sequence_is_a_root_of_its_own(lm):
    async def main(seq):
        seq.open("dd").append("c")

    assert drawing(lm.run(scripted(main), "a")) == [("a", 0, "root", ()), ("ddc", 0, "root", ())]


def test_the_text_reads_on_past_an_eos_that_the_script_ignored():
    async def main(seq):
        await seq.gen()
        seq.append("b")

    run = wb.toy(["a", "b"], lambda _: {"<eos>": 1}).run(scripted(main), "a")
    assert [text for text, *_ in drawing(run)] == ["a", "<eos>", "b"]
    assert run.records[Outline(run).successor(0)].text == "b"


def test_a_long_chain_of_forks_stays_shallow(lm):
    async def main(seq):
        for _ in range(200):
            seq.fork().append("b")
            seq.append("a")

    run = lm.run(scripted(main), "a")
    rows = Outline(run).rows()
    assert max(row.depth for row in rows) == CROWDED_DEPTH + 1
    assert sorted(i for row in rows for i in row.tokens) == list(range(len(run.records)))
    assert sum(len(row.ends) for row in rows) == 201


def test_a_thousand_branches_that_wrote_nothing_share_one_ending(lm):
    (row,) = run_payload(lm.generate("a", n=1000, max_tokens=0))["rows"]
    assert row["ends"] == [{"branch": "1,000 branches", "reason": "length"}]


def test_the_prompt_and_the_middle_of_a_long_text_are_folded(lm):
    (row,) = run_payload(lm.generate("a" * 50, max_tokens=100))["rows"]
    assert [(fold["start"], fold["end"]) for fold in row["folds"]] == [(0, 44), (86, 138)]


def test_a_split_character_reads_as_itself_and_is_coloured_by_all_its_tokens():
    halves = {b"\xf0\x9f": 0.5, b"\x98\x80": 0.5}
    lm = wb.toy(["a", *halves], lambda _: halves)

    async def main(seq):
        seq.append([1, 2])
        await seq.logprobs()

    tokens = run_payload(lm.run(scripted(main), "a"))["tokens"]
    assert tokens["label"] == ["a", r"\xf0\x9f", r"\x98\x80"]
    assert tokens["piece"] == ["a", "", "😀"]
    assert tokens["colour"] == [None, "rgba(240,130,20,0.06)", "rgba(240,130,20,0.12)"]


def test_a_long_prefill_does_not_set_the_latency_axis(lm):
    run = lm.generate("a", max_tokens=4)
    run.step_records = [
        StepRecord(1, 1, 1, 0, {**dict.fromkeys(PHASES, 0.0), "forward": seconds})
        for seconds in (2.0, 0.031, 0.030, 0.042)
    ]
    latency = run_payload(run)["latency"]
    assert latency["ceiling"] == 45
    assert sum(latency["steps"][0]) == 2000


class WithoutA(wb.Controller):
    def step(self, seq):
        print("at", len(seq.generated))
        mask = None if seq.generated else ~seq.vocab.where(lambda token: token == b"a")
        return wb.Sample(mask=mask)


def test_details_say_what_the_mask_and_each_stage_did(lm):
    run = lm.run(WithoutA(), "a", max_tokens=2, sampler=[wb.TopK(2)], seed=0)
    detail = Details(run).of(run.records[1])
    assert [(c["label"], c["probabilities"], c["fate"]) for c in detail["candidates"]] == [
        ("a", [0.4, 0, 0], "masked"),
        ("b", [0.3, 0.5, 0.6], None),
        ("c", [0.2, 0.3333, 0.4], None),
        ("d", [0.1, 0.1667, 0], "removed"),
    ]
    assert [c["label"] for c in detail["candidates"] if c["chosen"]] == [run.text[0]]
    assert [(level["size"], level["kept"]) for level in detail["funnel"]] == [
        (6, None),
        (5, 0.6),
        (2, 0.8333),
    ]
    assert detail["printed"] == "at 0\n"


def test_a_mask_is_not_taken_for_the_vocabulary(lm):
    run = lm.run(WithoutA(), "a", max_tokens=1)
    assert [level["size"] for level in Details(run).of(run.records[1])["funnel"]] == [6, 5]


def test_an_optimistic_draw_shows_no_figures_that_were_never_worked_out(lm):
    run = lm.generate("a", constraint=wb.Regex("[a-d]"), mask_schedule="optimistic", seed=0)
    detail = Details(run).of(run.records[1])
    assert (detail["funnel"], len(detail["candidates"][0]["probabilities"])) == ([], 1)
    assert "no mask was made" in detail["note"]


def test_a_forced_token_has_the_models_probabilities_alone(lm):
    async def main(seq):
        seq.append("d")
        await seq.logprobs()

    run = lm.run(scripted(main), "a")
    detail = Details(run).of(run.records[1])
    assert [c["probabilities"] for c in detail["candidates"]] == [[0.4], [0.3], [0.2], [0.1]]
    assert "forced" in detail["note"]


def test_a_failed_run_with_odd_values_is_strict_json():
    async def main(seq):
        seq.variables["odd\ud800"] = math.nan
        seq.append("b")
        await seq.gen(max_tokens=1)
        raise ValueError("lone \ud800")

    lm = wb.toy(["a", "b"], lambda _: {"a": 1})
    with pytest.raises(wb.ControllerError):
        lm.run(scripted(main), "a")
    assert lm.last_run.records[1].logprob == -math.inf
    state = Inspector(lm.last_run).get_state()
    payload = json.loads(json.dumps(state, allow_nan=False, ensure_ascii=False).encode())[
        "_payload"
    ]
    assert payload["tokens"]["logprob"] == [None, None, 0]
    assert payload["variables"] == [[r"odd\ud800", "nan"]]
    assert r"lone \ud800" in payload["error"]


def test_a_run_without_a_trace_has_its_outputs_and_no_selection(lm):
    run = lm.generate("a", n=2, max_tokens=3, trace=False)
    assert [output["text"] for output in run_payload(run)["outputs"]] == [
        output.text for output in run.outputs
    ]
    assert run.inspect().selected is None


def test_selecting_sends_the_details_that_did_not_go_with_the_run(lm, monkeypatch):
    monkeypatch.setattr(inspector, "DETAILS_SENT_AHEAD", 2)
    widget = lm.generate("aaa", max_tokens=5).inspect()
    assert widget.selected == 3
    assert list(widget.get_state()["_payload"]["details"]) == ["3", "4"]
    widget.selected = np.int64(7)
    assert type(widget.selected) is int
    assert widget.get_state()["_selected_detail"]["id"] == 7


@pytest.mark.parametrize("bad", [-1, 2, 0.5, "1"])
def test_only_a_record_can_be_selected(lm, bad):
    widget = lm.generate("a", max_tokens=1).inspect()
    with pytest.raises(wb.InputError, match="selected"):
        widget.selected = bad
    assert widget.selected == 1
