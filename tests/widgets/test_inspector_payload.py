"""What the inspector sends to the browser."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import tiny

import controllers
import workbench as wb
from workbench.widgets import Inspector, clicks, inspector
from workbench.widgets.details import Details
from workbench.widgets.feed import DeltaFeed
from workbench.widgets.run_tree import RunTree


@pytest.fixture
def lm():
    return wb.toy(["a", "b", "c", "d"], lambda _: {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1})


def scripted(main):
    return type("Scripted", (wb.Script,), {"main": staticmethod(main)})()


def whole(run):
    return DeltaFeed(RunTree(run)).delta()


def sent_by(widget):
    """The list to which the widget's messages go from now on."""
    messages = []
    widget.send = messages.append
    return messages


def ask(widget, **question):
    messages = sent_by(widget)
    widget._on_message(widget, {"id": 1, "run": 0, **question}, [])
    return messages[-1]


def test_the_deltas_of_a_run_add_up_to_the_whole(lm):
    async def main(seq):
        for _ in range(6):
            seq.append("d")
            await seq.gen(max_tokens=2)
            seq.annotate(score=len(seq))
            fork = seq.fork()
            seq.rewind(2)
            await fork.gen(max_tokens=1)
            fork.rewind(2)

    debugger = lm.debug(scripted(main), "a", seed=0)
    deltas, messages = [json.loads(debugger._first)], sent_by(debugger)
    while debugger.state != "ended":
        debugger.step()
    columns = {}
    for delta in deltas + [message["delta"] for message in messages]:
        assert len(delta["nodes"]) <= 6
        for name, values in delta["tokens"].items():
            columns.setdefault(name, {}).update(zip(delta["nodes"], values, strict=True))
    found = {name: list(values.values()) for name, values in columns.items()}
    assert found == whole(debugger.run)["tokens"]
    assert any(found["backtracked"])


def test_a_split_character_reads_as_itself():
    halves = {b"\xf0\x9f": 0.5, b"\x98\x80": 0.5}
    lm = wb.toy(["a", *halves], lambda _: halves)

    async def main(seq):
        seq.append([1, 2])
        await seq.logprobs()

    tokens = whole(lm.run(scripted(main), "a"))["tokens"]
    assert tokens["label"] == ["a", r"\xf0\x9f", r"\x98\x80"]
    assert tokens["piece"] == ["a", "", "😀"]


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
    sent = json.loads(state["_first"])
    assert sent["tokens"]["logprob"] == [None, None, 0]
    assert sent["runs"][0]["variables"] == [[r"odd\ud800", "nan"]]
    assert r"lone \ud800" in sent["runs"][0]["error"]


def test_a_run_without_a_trace_has_its_outputs_and_no_selection(lm):
    run = lm.generate("a", n=2, max_tokens=3, trace=False)
    assert [end["text"] for end in whole(run)["runs"][0]["ends"]] == [o.text for o in run.outputs]
    assert run.inspect().selected is None


def test_details_that_did_not_go_with_the_run_are_sent_on_request(lm, monkeypatch):
    monkeypatch.setattr(inspector, "DETAILS_SENT_AHEAD", 2)
    widget = lm.generate("aaa", max_tokens=5).inspect()
    assert (widget.selected, list(json.loads(widget._first)["details"])) == (3, ["3", "4"])
    assert ask(widget, kind="detail", node=7)["answer"]["token"] == widget.run.records[7].token


def test_the_selection_is_shared_with_the_panels_both_ways(lm):
    widget = lm.generate("aaa", max_tokens=5).inspect()
    tree, step, seen = widget.tree, widget.step_panel, []
    widget.observe(lambda change: seen.append(change.new), "selected")
    widget.selected = np.int64(7)
    assert (type(widget.selected), tree._place["node"]) == (int, 7)
    tree._place = {"run": 0, "node": 4, "end": 7}
    assert (widget.record.id, step._place["node"], seen) == (4, 4, [7, 4])


@pytest.mark.parametrize("bad", [-1, 2, 0.5, "1"])
def test_only_a_record_can_be_selected(lm, bad):
    widget = lm.generate("a", max_tokens=1).inspect()
    with pytest.raises(wb.InputError, match="selected"):
        widget.selected = bad
    assert widget.selected == 1


def test_tokens_can_be_coloured_by_an_annotation_but_by_no_unknown_name(lm):
    run = lm.run(tiny.controller(lambda seq: seq.annotate(weight=1, tag="x") or wb.Stop()), "a")
    assert run.inspect(colour_by="weight").colour_by == "weight"
    with pytest.raises(wb.InputError, match="'kind', 'weight', not 'tag'"):
        run.inspect(colour_by="tag")


def test_a_branch_adds_only_its_own_tokens_to_the_tree(lm):
    run = lm.generate("a", n=2, max_tokens=4, sampler=[wb.Greedy()])
    widget = run.inspect()
    widget.selected = 3
    messages = sent_by(widget)
    branched = widget.branch("d")
    assert messages[0]["delta"]["tokens"]["label"] == ["d", "a", "a"]
    assert (widget.runs, widget.run, widget.record.text) == ([run, branched], branched, "d")
    widget._place = {"run": 0, "node": 5, "end": 7}
    assert (widget.run, widget.selected) == (run, 5)
    expected = DeltaFeed(widget._run_tree).delta()["tokens"]
    assert json.loads(branched.inspect()._first)["tokens"] == expected


def test_a_typed_text_is_read_as_a_token_or_as_its_first():
    lm = wb.toy(["a", "b", "\n"], lambda _: {"a": 0.5, "b": 0.3, "\n": 0.2})
    widget = lm.generate("a", max_tokens=1, sampler=[wb.Greedy()]).inspect()
    assert ask(widget, kind="why", node=1, token="\\n")["answer"]["token"] == 2
    answer = ask(widget, kind="why", node=1, token="bab")["answer"]
    assert answer["sentence"].startswith("'bab' is 3 tokens. Of the first: Greedy() removed 'b'")
    assert (answer["canBranch"], answer["token"]) == (True, "bab")
    assert "z" in ask(widget, kind="why", node=1, token="z")["error"]


def test_a_page_that_missed_deltas_is_sent_everything(lm):
    widget = lm.generate("a", max_tokens=2, seed=0).inspect()
    widget.branch("d")
    messages = sent_by(widget)
    for version in (1, 0):
        widget._on_message(widget, {"have": version}, [])
    assert [(m["delta"]["reset"], len(m["delta"]["runs"])) for m in messages] == [(True, 2)]


def test_an_action_after_the_last_token_is_told_from_the_one_that_wrote_it(lm):
    run = lm.run(tiny.controller(lambda _: wb.Sample()), "a", max_tokens=2)
    actions = [Details(run).of(record)["actions"] for record in run.records]
    assert actions == [[], ["Sample()"], ["Sample()", "then Sample()"]]


def test_a_token_that_two_runs_drew_under_different_masks_keeps_both_its_stories(lm):
    def step(seq):
        if seq.branch == (0,):
            seq.variables.update({"first": seq.generated} if seq.generated else {})
            return wb.Stop() if seq.generated else wb.Sample(seq.vocab.only([1, 2]))
        if "first" not in seq.variables:
            return wb.Wait("first")
        return wb.Sample(~seq.vocab.only(seq.variables["first"]))

    run = lm.run(tiny.controller(step), "a", n=2, max_tokens=1, sampler=[wb.Greedy()])
    widget = run.branch(1, "c").inspect()
    widget.selected = 2
    rows = ask(widget, kind="detail", node=widget._place["node"])["answer"]["candidates"]
    assert [row["label"] for row in rows if row["fate"] == "masked"] == ["c"]


def test_a_text_can_be_branched_with_where_a_controller_masks_only_its_first_token():
    lm = tiny.uniform(["a", "b", "ab"])
    short = tiny.controller(lambda seq: wb.Sample(seq.vocab.only([0, 1])))
    widget = lm.run(short, "a", max_tokens=4, seed=0).inspect()
    assert ask(widget, kind="why", node=1, token="aba")["answer"]["canBranch"]
    assert not ask(widget, kind="why", node=1, token="ab")["answer"]["canBranch"]


def clicked(widget, node, token):
    reply = ask(widget, kind="branch", node=node, token=token)
    assert reply == {"to": 1, "answer": {}}
    return widget.wait()


@pytest.mark.parametrize("program", [None, controllers.BeamSearch(2), controllers.BestOfN(2)])
def test_a_branch_that_grew_in_the_tree_ends_as_one_that_was_added_whole(lm, program, monkeypatch):
    monkeypatch.setattr(inspector.Throttle, "due", lambda _: True)
    options = {"n": 2, "max_tokens": 6, "seed": 0}
    run = lm.run(program, "a", **options) if program else lm.generate("a", **options)
    widget, record = run.inspect(), [one for one in run.records if one.is_choice][3]
    token = (record.token + 1) % 4
    branched, expected = clicked(widget, record.id, token), run.branch(record, token)
    assert [o.text for o in branched.outputs] == [o.text for o in expected.outputs]
    assert (run.branched, widget.record.token, widget.record.kind) == ([branched], token, "chosen")
    assert DeltaFeed(widget._run_tree).delta()["tokens"] == whole(run)["tokens"]
    assert whole(run)["runs"][1]["python"] == [
        "run.branched[0]",
        f"run.branch({record.id}, {'abcd'[token]!r})",
    ]


def test_the_line_of_python_repeats_a_chain_of_clicks_and_gives_a_partial_token_by_id():
    lm = wb.toy(["a", "b", b"\xe9"], lambda _: {"a": 0.5, "b": 0.3, b"\xe9": 0.2})
    run = lm.generate("a", max_tokens=3, sampler=[wb.Greedy()])
    widget = run.inspect()
    widget.branch(1)
    widget.selected = 3
    last = widget.branch(2)
    kept_as, line = whole(run)["runs"][2]["python"]
    assert line == "run.branch(1, 'b').branch(3, 2)"
    assert (eval(kept_as), eval(line).outputs[0].tokens) == (last, last.outputs[0].tokens)
    assert (run.inspect().run, run.inspect().runs) == (run, widget.runs)


def test_candidates_that_are_tried_in_turn_at_one_step_all_come_from_the_first_run():
    lm = wb.toy("abc", lambda _: {"a": 0.5, "b": 0.3, "c": 0.2})
    run = lm.generate("a", max_tokens=3, sampler=[wb.Greedy()])
    widget, texts = run.inspect(), []
    for token in (1, 2, 1, 0, 2):
        place = widget._place
        ask(widget, kind="branch", run=place["run"], node=place["node"], token=token)
        texts.append(widget.wait().text)
    assert texts == ["baa", "caa", "baa", "aaa", "caa"]
    assert [one["python"] for one in whole(run)["runs"][1:]] == [
        ["run.branched[0]", "run.branch(1, 'b')"],
        ["run.branched[1]", "run.branch(1, 'c')"],
    ]


def test_a_run_is_called_by_a_name_that_gives_it(lm, monkeypatch):
    first, listed, unnamed, last = (lm.generate("a", max_tokens=1) for _ in range(4))
    shell = SimpleNamespace(user_ns={"run": first, "lm": lm, "runs": [first, listed], "_": unnamed})
    monkeypatch.setattr(clicks, "kernel_shell", lambda: shell)
    names = [clicks.name_of(run, object()) for run in (first, listed, unnamed, last)]
    assert names == ["run", "runs[1]", "<your run>", "lm.last_run"]


def test_a_clicked_branch_that_fails_is_kept_and_one_that_is_refused_is_not(lm):
    def step(seq):
        return 1 / 0 if "d" in seq.generated_text else wb.Sample(~seq.vocab.only([2]))

    run = lm.run(tiny.controller(step), "a", max_tokens=4, sampler=[wb.Greedy()])
    widget = run.inspect()
    for token, message in [(2, "cannot go on with that token"), (3, "ZeroDivisionError")]:
        with pytest.raises(wb.WorkbenchError, match=message):
            clicked(widget, 2, token)
        assert message in widget._branching["error"]
    assert [(one.text, bool(one.error)) for one in run.branched] == [("ad", True)]


def test_only_a_finished_search_has_a_winner(lm):
    def ranks(run):
        return [(end.get("rank"), end.get("won")) for end in whole(run)["runs"][0]["ends"]]

    scoring = tiny.controller(
        lambda seq: (
            seq.annotate(score=seq.branch[-1] % 2) or (wb.Stop() if seq.branch[1:] else wb.Fork(3))
        )
    )
    assert ranks(lm.run(scoring, "a")) == [(2, False), (1, False), (2, False)]
    assert ranks(lm.run(controllers.BestOfN(2, len), "a", n=2, max_tokens=1)) == [
        *[(1, True)] * 2,
        *[(1, False)] * 2,
    ]
    debugger = lm.debug(controllers.BeamSearch(2), "a")
    for _ in range(3):
        debugger.step()
    assert set(ranks(debugger.run)) == set(ranks(lm.generate("a", n=2))) == {(None, None)}
