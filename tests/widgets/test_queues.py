"""Queues, preemptions and shifted KV, as the views report them."""

import gc
import json

import pytest
import tiny

import workbench as wb
from workbench.widgets import kv, kv_picture
from workbench.widgets.details import Details
from workbench.widgets.snapshot import snapshot_html


def squeezed(*, swap=True):
    """A model stepped by hand, in which an urgent run has just pushed another out."""
    lm = tiny.quiet_lm(tiny.tiny_model(), kv_tokens=24)
    lm.background, lm.engine.policy = False, wb.Policy(swap=swap)
    options = {"max_tokens": 6, "ignore_eos": True, "seed": 0}
    low = lm.submit(list(range(10, 24)), **options)
    lm.step()
    lm.submit(list(range(30, 44)), priority=1, **options)
    lm.step()
    return lm, low


def poll(view):
    view._on_message(view, {"poll": "page"}, [])
    return view._busy


@pytest.mark.parametrize(
    ("swap", "sizes", "cause"), [(True, [1, 0, 1], "swapped"), (False, [1, 1, 0], "preempted")]
)
def test_the_picture_has_the_queues_and_names_who_was_preempted(swap, sizes, cause):
    lm, _ = squeezed(swap=swap)
    picture = wb.KVView(lm)._picture
    json.dumps(picture, allow_nan=False)
    assert [queue["size"] for queue in picture["queues"]] == sizes
    urgent, low = (run for queue in picture["queues"] for run in queue["runs"])
    assert (urgent["priority"], urgent["preemptions"], low["preemptions"]) == ("1", 0, 1)
    eviction = picture["evictions"][0]
    assert (eviction["cause"], eviction["owner"], eviction["tokens"]) == (cause, low["name"], 14)
    assert picture["swapped"] == 14 * swap


def test_a_long_queue_is_counted_and_not_listed():
    lm = tiny.uniform()
    lm.background = False
    for _ in range(50):
        lm.submit("a")
    waiting = wb.KVView(lm)._picture["queues"][1]
    assert (waiting["size"], len(waiting["runs"])) == (50, kv_picture.RUNS_SHOWN)


@pytest.mark.parametrize(("swap", "fate"), [(True, "swapped out"), (False, "dropped")])
@pytest.mark.slow
def test_the_step_that_was_preempted_says_so(swap, fate):
    lm, low = squeezed(swap=swap)
    lm.background = True
    run = low.result()
    first, second = (Details(run).of(record)["queue"] for record in run.records[14:16])
    assert first == []
    assert f"preempted: 14 tokens {fate}" in second
    assert ("14 tokens swapped in" in second) == swap
    assert f"waited {run.step_records[1].queue.waited_steps} steps" in second
    assert json.loads(run.inspect()._first)["runs"][0]["preempted"] == [1]
    (marks,) = run.figure("latency").axes[0].lines
    assert list(marks.get_xdata()) == [1]


def test_following_ends_when_nothing_moves_and_wakes_when_it_does(monkeypatch):
    lm, _ = squeezed()
    view = wb.KVView(lm, follow=True)
    before = view._picture
    assert poll(view)
    monkeypatch.setattr(kv, "QUIET_SECONDS", 0)
    assert not poll(view)
    view._wake()
    assert not view._busy
    lm.step()
    view._wake()
    assert view._busy
    poll(view)
    assert view._picture["used"] == before["used"] + 1
    with pytest.raises(wb.InputError, match="follow"):
        view.follow = "yes"


@pytest.mark.slow
def test_a_closed_or_dropped_model_gives_a_message():
    lm = tiny.uniform()
    view, inspector = wb.KVView(lm), lm.generate("a", max_tokens=2).inspect()
    answers = []
    inspector.send = answers.append
    lm.close()
    view.refresh()
    inspector._on_message(inspector, {"id": 1, "kind": "kv", "run": 0}, [])
    for message in (view._picture["problem"], wb.KVView(lm)._picture["problem"]):
        assert message == answers[0]["error"]
        assert "has been closed" in message
    del lm, inspector
    gc.collect()
    view.refresh()
    assert "dropped" in view._picture["problem"]


def test_a_run_on_shifted_kv_is_called_approximate():
    lm = tiny.quiet_lm(tiny.tiny_model())
    chat = lm.conversation()
    chat.say("Hello", max_tokens=2)
    exact = chat.say("there", max_tokens=2)
    chat.drop_oldest(shift=True)
    shifted = chat.say("you", max_tokens=2)
    for run, expected in ((exact, False), (shifted, True)):
        assert ("Approximate" in snapshot_html(run)) == expected
        assert bool(json.loads(run.inspect()._first)["runs"][0]["approximate"]) == expected
