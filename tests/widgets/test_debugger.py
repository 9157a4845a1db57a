"""The debugger from Python. The oracle is the same call run straight through."""

import _thread
import random
import threading

import pytest
import tiny

import workbench as wb


@pytest.fixture
def lm():
    return tiny.uniform()


def counting(calls):
    async def main(seq):
        for index in range(3):
            seq.variables[seq.branch] = seq.effect(lambda: calls.append(index) or index)  # noqa: B023
            print(index)
            seq.append("a")
            await seq.gen(max_tokens=2)
            seq.rewind(1)
        seq.effect(lambda: calls.append("end"))

    return tiny.script(main)


def state(run):
    return [output.text for output in run.outputs], dict(run.variables), len(run.printed)


def test_any_walk_meets_the_same_states_and_has_each_effect_once(lm, capsys):
    straight, calls, rng = [], [], random.Random(0)
    expected = lm.run(counting(straight), "a", n=2, seed=0)
    capsys.readouterr()
    debugger = lm.debug(counting(calls), "a", n=2, seed=0)
    position, seen = 0, {}
    for _ in range(80):
        if rng.random() < 0.6:
            position += debugger.state != "ended"
            debugger.step()
        else:
            position = max(0, position - 1)
            debugger.back()
        assert seen.setdefault(position, state(debugger.run)) == state(debugger.run)
    assert (len(seen), seen[7]) == (8, state(expected))
    assert (calls, capsys.readouterr().out) == (straight, "")


def test_going_over_old_ground_runs_no_model():
    lm = tiny.quiet_lm(tiny.tiny_model())
    debugger = lm.debug("the cat", seed=0)
    for _ in range(4):
        debugger.step()
    before, timings = debugger.run.steps, debugger.run.timings
    lm.engine.evict()
    for command in (debugger.back, debugger.back, debugger.step, debugger.step):
        command()
    assert lm.engine.tree.used == 0
    assert debugger.run.steps.equals(before)
    assert debugger.run.timings.equals(timings)


@pytest.mark.parametrize("breakpoint", ["step.text == 'c'", lambda step: step.text == "c"])
def test_a_breakpoint_pauses_on_each_token_that_satisfies_it(lm, breakpoint):
    text = lm.generate("c", seed=1, max_tokens=30).text
    debugger = lm.debug("c", seed=1, max_tokens=30, breakpoint=breakpoint)
    for index in [i for i, letter in enumerate(text) if letter == "c"]:
        debugger.resume()
        assert (debugger.wait().text, debugger.record.text) == (text[: index + 1], "c")
    debugger.resume()
    assert (debugger.wait().text, debugger.state) == (text, "ended")
    assert not any(thread.name == "widget worker" for thread in threading.enumerate())


def test_a_breakpoint_that_raises_pauses_the_run(lm):
    debugger = lm.debug("a", max_tokens=3, breakpoint="step.nothing")
    debugger.resume()
    with pytest.raises(wb.InputError, match="the breakpoint raised AttributeError"):
        debugger.wait()
    debugger.breakpoint = None
    debugger.resume()
    assert len(debugger.wait().text) == 3


def test_one_can_step_back_from_an_error_and_from_a_stop(lm):
    failing = tiny.controller(lambda seq: wb.Sample() if len(seq.generated) < 2 else 1 / 0)
    debugger = lm.debug(failing, "a")
    debugger.resume()
    with pytest.raises(wb.ControllerError, match="ZeroDivisionError"):
        debugger.wait()
    assert (debugger.state, len(debugger.run.text)) == ("ended", 2)
    debugger.back()
    debugger.stop()
    assert (debugger.run.outputs[0].finish_reason, debugger.run.error) == ("cancelled", None)
    debugger.back()
    assert (debugger.state, len(debugger.run.text), debugger.run.paused) == ("paused", 2, True)


def test_branching_goes_back_to_that_step_and_pauses(lm):
    run = lm.generate("a", seed=0, max_tokens=6, constraint=wb.Regex("[abc]+"))
    debugger = lm.debug("a", seed=0, max_tokens=6, constraint=wb.Regex("[abc]+"))
    debugger.resume()
    debugger.wait()
    debugger.selected = 3
    with pytest.raises(wb.InputError, match="refuses 'd'"):
        debugger.branch("d")
    debugger.selected = 3
    other = "a" if run.text[2] != "a" else "b"
    assert debugger.branch(other).text == run.text[:2] + other
    debugger.back()
    debugger.resume()
    assert debugger.wait().text == run.branch(3, other).text
    debugger.selected = 1
    assert debugger.branch("cabc").text == "cabc"


def test_a_cell_can_use_the_model_while_the_debugger_runs():
    lm = tiny.quiet_lm(tiny.tiny_model())
    options = {"seed": 0, "max_tokens": 60, "ignore_eos": True}
    debugger = lm.debug("the cat", **options)
    debugger.resume()
    beside = lm.generate("the dog", **options)
    assert debugger.wait().text == lm.generate("the cat", **options).text
    assert beside.text == lm.generate("the dog", **options).text
    lm.engine.check()


def test_a_run_that_has_not_begun_can_be_read_and_saved(lm, tmp_path):
    run = lm.debug("ab").run
    run.save(tmp_path / "a.run")
    assert wb.Run.load(tmp_path / "a.run").steps.text.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["a"], {"trace": False}, "trace=False"),
        (["a"], {"breakpoint": 3}, "a breakpoint is a function"),
        (["a"], {"breakpoint": "step."}, "no expression"),
        ([wb.Controller, "a"], {}, "not the class"),
        (["a", "b"], {}, "expected a wb.Controller"),
    ],
)
def test_bad_arguments_are_named(lm, arguments, options, message):
    with pytest.raises(wb.InputError, match=message):
        lm.debug(*arguments, **options)


def test_a_choice_in_one_branch_and_a_step_back_repeat_no_effect_of_another(lm):
    calls = []

    async def main(seq):
        await seq.gen(max_tokens=4)
        seq.effect(lambda: calls.append(seq.branch))

    debugger = lm.debug(tiny.script(main), "a", n=2, breakpoint="step.mask_size < 0")
    debugger.resume()
    debugger.wait()
    debugger.selected = 3
    debugger.branch("a")
    for command in (debugger.step, debugger.back, debugger.back, debugger.resume, debugger.wait):
        command()
    assert (calls, debugger.state) == ([(0,), (1,), (0,)], "ended")


def test_a_breakpoint_on_a_mask_passes_over_forced_tokens(lm):
    debugger = lm.debug("a", constraint=wb.Regex("abc[ab]d"), breakpoint="step.mask_size < 3")
    debugger.resume()
    assert len(debugger.wait().text) == 4


def spinning(lm):
    """A debugger whose controller has begun to spin, after two tokens."""
    stuck = threading.Event()

    def step(seq):
        while len(seq.generated) == 2:
            stuck.set()
        return wb.Sample()

    debugger = lm.debug(tiny.controller(step), "a")
    debugger.resume()
    assert stuck.wait(60)
    return debugger


@pytest.mark.parametrize("by_button", [False, True])
@pytest.mark.slow
def test_stop_ends_a_controller_that_spins(lm, by_button):
    debugger = spinning(lm)
    if by_button:
        debugger._respond({"kind": "command", "name": "stop"})
    else:
        debugger.stop()
    run = debugger.wait()
    assert (debugger.state, len(run.text)) == ("ended", 2)
    assert (run.outputs[0].finish_reason, run.error) == ("cancelled", None)
    debugger.back()
    debugger.back()
    debugger.step()
    assert (debugger.state, debugger.run.text) == ("paused", run.text)
    lm.engine.check()


@pytest.mark.slow
def test_close_ends_a_controller_that_spins(lm):
    debugger = spinning(lm)
    worker = debugger._worker.thread
    debugger.close()
    worker.join(60)
    assert not worker.is_alive()


@pytest.mark.slow
def test_stop_ends_a_breakpoint_that_spins(lm):
    stuck = threading.Event()

    def spin(record):
        while True:
            stuck.set()

    debugger = lm.debug("a", breakpoint=spin)
    debugger.resume()
    assert stuck.wait(60)
    debugger.stop()
    assert (debugger.state, len(debugger.run.text)) == ("ended", 1)


@pytest.mark.slow
def test_stop_ends_a_clean_up_that_spins(lm):
    async def main(seq):
        try:
            await seq.gen()
        finally:
            while True:
                pass

    debugger = lm.debug(tiny.script(main), "a")
    debugger.step()
    debugger.stop()
    assert (debugger.state, len(debugger.run.text)) == ("ended", 1)


def test_an_interrupt_that_wakes_no_wait_still_ends_one(lm):
    """That is how a kernel on Windows is interrupted."""
    released, in_time = threading.Event(), []

    async def main(seq):
        await seq.gen(max_tokens=1)
        threading.Timer(0.2, _thread.interrupt_main).start()
        in_time.append(released.wait(20))

    debugger = lm.debug(tiny.script(main), "a")
    debugger.resume()
    with pytest.raises(KeyboardInterrupt):
        debugger.wait()
    released.set()
    debugger.wait()
    assert in_time == [True]
