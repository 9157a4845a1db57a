"""Priorities, preemption and swapping, on an engine that is stepped by hand."""

import gc
import time

import pytest
import tiny

import workbench as wb

OPTIONS = {"max_tokens": 12, "seed": 0, "ignore_eos": True}
SHARED = list(range(10, 20))


def by_hand(lm, **policy):
    lm.background, lm.engine.policy = False, wb.Policy(**policy)
    return lm


def finishing_order(lm, handles):
    order = []
    while True:
        more = lm.step()
        lm.engine.check()
        order += [name for name, handle in handles.items() if handle.done and name not in order]
        if not more:
            return order


def test_a_new_request_joins_the_running_batch_at_the_next_step():
    lm = by_hand(tiny.uniform())
    first = lm.submit("a", **OPTIONS)
    lm.step()
    second, steps = lm.submit("b", **OPTIONS), lm.engine.steps
    lm.step()
    assert [len(h.run.outputs[0].tokens) for h in (first, second)] == [2, 1]
    assert lm.engine.steps == steps + 1
    assert second.result().timings["running"][0] == 2


def test_the_token_budget_goes_to_the_highest_priority_then_the_earliest():
    lm = by_hand(tiny.uniform(step_tokens=1))
    priorities = {"a": 0, "b": 5, "c": -1, "d": 0}
    handles = {name: lm.submit(name, priority=p, **OPTIONS) for name, p in priorities.items()}
    assert finishing_order(lm, handles) == ["b", "a", "d", "c"]
    assert handles["a"].result().timings["waited_steps"].sum() == 12


@pytest.mark.parametrize(
    ("swap", "swap_tokens", "state"),
    [(True, None, "swapped"), (False, None, "waiting"), (True, 0, "waiting")],
)
@pytest.mark.slow
def test_the_lowest_priority_is_preempted_and_comes_back_to_its_prefix(swap, swap_tokens, state):
    model = tiny.tiny_model()
    lm = by_hand(tiny.quiet_lm(model, kv_tokens=30, swap_tokens=swap_tokens), swap=swap)
    prompts = {"low": [*SHARED, 30], "high": [*SHARED, *range(40, 46)]}
    low = lm.submit(prompts["low"], **OPTIONS)
    for _ in range(8):
        lm.step()
    high = lm.submit(prompts["high"], priority=1, **OPTIONS)
    while not lm.engine.sharing().evictions:
        lm.step()
    sharing = lm.engine.sharing()
    assert [(entry.state, entry.preemptions) for entry in sharing.queue] == [
        ("running", 0),
        (state, 1),
    ]
    assert (low.state, sharing.evictions[-1].owner) == (state, sharing.queue[1].name)
    assert finishing_order(lm, {"low": low, "high": high}) == ["high", "low"]

    totals, swapped = low.result().timings.sum(), state == "swapped"
    lost = totals["preempted_tokens"]
    assert 0 < lost < len(SHARED) + 2
    assert totals["swapped_tokens"] == totals["restored_tokens"] == lost * swapped
    assert low.result().usage.computed_tokens == 11 + 11 + lost * (not swapped)
    assert high.result().timings["preempted_tokens"].sum() == 0
    for handle, prompt in zip((low, high), prompts.values(), strict=True):
        output = handle.result().outputs[0]
        expected = tiny.cold(model, prompt + output.tokens)[len(prompt) - 1 : -1]
        tiny.assert_close(output.logprobs, expected[range(12), output.tokens])


def test_unused_prefixes_go_before_anyone_is_preempted():
    lm = by_hand(tiny.uniform(kv_tokens=30))
    lm.generate("d" * 20, max_tokens=1)
    handles = [lm.submit(prompt, **OPTIONS) for prompt in "ab"]
    assert all(h.result().timings["preempted_tokens"].sum() == 0 for h in handles)
    assert {eviction.cause for eviction in lm.engine.sharing().evictions} == {"full"}


def test_runs_that_do_not_fit_together_do_not_thrash():
    lm = by_hand(tiny.uniform(kv_tokens=40), swap=False)
    handles = [lm.submit(f"{a}{b}" * 8, **OPTIONS) for a in "abcd" for b in "abcd"]
    assert (
        sum(h.result().usage.computed_tokens for h in handles) < 2 * 16 * 28
    )  # taking turns: 9 times


@pytest.mark.parametrize("sizes", [{"step_tokens": 1}, {"kv_tokens": 16, "step_tokens": 2}])
@pytest.mark.slow
def test_nobody_starves_under_a_stream_of_urgent_runs(sizes):
    lm = by_hand(tiny.uniform(**sizes), patience=8, turn=2)
    low, urgent = lm.submit("dddd", priority=-1e9, **OPTIONS), []
    for _ in range(400):
        if len(lm.handles) < 3:
            urgent.append(lm.submit("a", priority=1e9, max_tokens=14, seed=len(urgent)))
        lm.step()
    assert low.done
    assert sum(handle.done for handle in urgent) > 10


def test_a_policy_of_your_own_changes_the_order_and_no_text():
    class LastComeFirst(wb.Policy):
        def order(self, tickets):
            return sorted(tickets, key=lambda ticket: -ticket.number)

    lm = by_hand(tiny.uniform(step_tokens=1))
    lm.engine.policy = LastComeFirst()
    handles = {name: lm.submit(name, **OPTIONS) for name in "abc"}
    assert finishing_order(lm, handles) == ["c", "b", "a"]
    assert all(
        h.result().text == tiny.uniform().generate(n, **OPTIONS).text for n, h in handles.items()
    )


@pytest.mark.parametrize(
    ("order", "message"), [(lambda t: 1 / 0, "ZeroDiv"), (lambda t: [], "each of")]
)
def test_a_broken_policy_is_an_error(order, message):
    lm = tiny.uniform()
    lm.engine.policy.order = order
    with pytest.raises(wb.InputError, match=message):
        lm.generate("a")
    with pytest.raises(wb.InputError, match="instance of"):
        lm.engine.policy = wb.Policy
    lm.engine.policy = wb.Policy()
    assert len(lm.generate("a", **OPTIONS).text) == 12


@pytest.mark.slow
def test_swapped_kv_goes_with_its_run_and_the_queues_are_saved_with_it(tmp_path):
    lm = by_hand(tiny.uniform(kv_tokens=20))
    low = lm.submit("d" * 8, **OPTIONS)
    lm.step()
    lm.submit("a" * 15, priority=1, max_tokens=4)
    lm.step()
    assert lm.engine.sharing().swapped == 8
    low.cancel().save(tmp_path / "a.run")
    assert wb.Run.load(tmp_path / "a.run").timings["swapped_tokens"].sum() == 8
    gc.collect()
    assert lm.engine.sharing().swapped == 0


def test_a_prompt_that_keeps_being_lost_is_served_in_the_end():
    lm = by_hand(tiny.uniform(kv_tokens=100, step_tokens=8), swap=False)
    low = lm.submit("d" * 80, max_tokens=2)
    for index in range(30):
        lm.submit(
            f"{index:06b}".replace("0", "a").replace("1", "b") * 12, max_tokens=2, priority=1
        ).result()
        lm.step()
        lm.step()
    assert low.done


@pytest.mark.slow
def test_a_blocking_call_keeps_its_place_between_two_rounds():
    def slow(logits, context):
        time.sleep(0.005)
        return logits

    with tiny.uniform(kv_tokens=110) as lm:
        others = [
            lm.submit(f"{a}{b}{c}" * 20, **OPTIONS) for a in "abc" for b in "abcd" for c in "abc"
        ]
        run = lm.generate("d" * 60, priority=5, max_tokens=40, sampler=slow)
        assert all(len(other.result().text) == 12 for other in others)
    assert run.usage.computed_tokens < 3 * 100  # evicted as unused in every round: 1,800


def test_a_policy_need_not_call_the_base_constructor():
    class Own(wb.Policy):
        def __init__(self):
            pass

    lm = by_hand(tiny.uniform(kv_tokens=20))
    lm.engine.policy = Own()
    handles = [lm.submit(prompt, **OPTIONS) for prompt in "abc"]
    assert sum(handle.result().timings["swapped_tokens"].sum() for handle in handles) > 0
