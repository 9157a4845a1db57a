"""Runs in the background, from many threads and coroutines."""

import asyncio
import gc
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import jupyter_client.manager
import pytest
import tiny

import workbench as wb

OPTIONS = {"max_tokens": 10, "seed": 0}
ENDLESS = {"max_tokens": 16_000, "trace": False}


def alone(prompt, **options):
    return tiny.uniform().generate(prompt, **OPTIONS | options).text


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def no_threads():
    return not any(thread.name == "workbench" for thread in threading.enumerate())


@pytest.fixture(params=[True, False], ids=["background", "by hand"])
def lm(request):
    with tiny.uniform() as lm:
        lm.background = request.param
        yield lm
    until(no_threads)


@pytest.mark.slow
def test_waiting_and_streaming(lm):
    handle = lm.submit("a", stop="cc", **OPTIONS)
    pieces = list(handle)
    assert "".join(pieces) == handle.result().text == alone("a", stop="cc")
    assert len(pieces) > 1
    assert list(handle) == pieces
    assert (handle.state, lm.handles) == ("done", [])
    backtracks = tiny.playing(wb.Splice("ab"), wb.Sample(), wb.Splice("c", backtrack=3))
    assert list(lm.submit(backtracks, "a")) == ["c"]


@pytest.mark.slow
def test_awaiting_and_streaming_in_coroutines(lm):
    async def streamed(prompt):
        return "".join([piece async for piece in lm.submit(prompt, **OPTIONS)])

    async def main():
        runs = await asyncio.gather(*(lm.submit(prompt, **OPTIONS) for prompt in "ab"))
        texts = await asyncio.gather(*map(streamed, "cd"))
        handle = lm.submit("a", **ENDLESS)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle, 0.02)
        assert (await handle).outputs[0].finish_reason == "cancelled"
        return [run.text for run in runs] + texts

    assert asyncio.run(main()) == [alone(prompt) for prompt in "abcd"]


@pytest.mark.slow
def test_cancelling_keeps_the_partial_run(lm):
    handle, other = lm.submit("a", seed=0, **ENDLESS), lm.submit("b", **OPTIONS)
    next(iter(handle))
    with pytest.raises(wb.WaitError, match="has not ended"):
        handle.result(timeout=0)
    run = handle.cancel()
    assert (handle.state, run.outputs[0].finish_reason) == ("cancelled", "cancelled")
    assert run.text == "".join(handle) == alone("a", max_tokens=len(run.text)) != ""
    assert other.result() is other.cancel()
    assert other.state == "done"


def raising(error):
    def step(seq):
        raise error

    return tiny.controller(step)


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (raising(KeyError("boom")), wb.ControllerError, "KeyError"),
        (raising(SystemExit(3)), wb.ControllerError, "SystemExit"),
        (tiny.playing(wb.Wait("never")), wb.ControllerError, "deadlock"),
        (tiny.controller(lambda seq: wb.Fork(2)), wb.LimitError, "branches"),
        (tiny.playing(wb.Splice("dddd"), wb.Sample()), wb.ModelError, "ZeroDivision"),
    ],
)
@pytest.mark.slow
def test_one_request_fails_alone(program, error, message):
    def predict(text):
        return dict.fromkeys("abcd", 1 / (not text.startswith("adddd")))

    lm = wb.toy("abcd", predict)
    lm.background = False
    before, failing, after = (
        lm.submit(*given, **OPTIONS) for given in (["b"], [program, "a"], ["c"])
    )
    lm.background = True
    for use in (failing.result, lambda: list(failing)):
        with pytest.raises(error, match=message):
            use()
    assert failing.state == "failed"
    assert [before.result().text, after.result().text] == [alone("b"), alone("c")]
    lm.engine.check()


@pytest.mark.slow
def test_a_program_that_blocks_or_spins_holds_up_nobody_and_can_be_cancelled():
    gate = threading.Event()

    def spin(seq):
        while True:
            pass

    with tiny.uniform() as lm:
        blocked = lm.submit(tiny.controller(lambda seq: gate.wait() and wb.Stop()))
        spinning = lm.submit(tiny.controller(spin))
        assert lm.submit("a", **OPTIONS).result(60).text == alone("a")
        spinning.cancel()
        assert spinning.result(60).outputs[0].finish_reason == "cancelled"
        gate.set()
        assert blocked.result(60).outputs[0].finish_reason == "stop"
    until(no_threads)


@pytest.mark.slow
def test_a_program_can_wait_for_another_run_but_not_for_its_own(lm):
    async def outer(seq):
        seq.append(lm.submit("b", **OPTIONS).result().text + lm.generate("c", **OPTIONS).text)

    assert lm.submit(tiny.script(outer), "a").result(60).text == alone("b") + alone("c")
    background, lm.background = lm.background, False
    handle = lm.submit(tiny.controller(lambda seq: handle.result()))
    lm.background = background
    with pytest.raises(wb.InputError, match="its own run"):
        handle.result(60)


def test_no_thread_is_left_when_idle():
    lm = tiny.uniform()
    lm.submit("a", **OPTIONS).result()
    until(no_threads)
    assert lm.submit("b", **OPTIONS).result(60).text == alone("b")


@pytest.mark.slow
def test_threads_share_passes():
    """A pass waits for the threads that the last one served."""
    model = tiny.tiny_model()
    model.model.norm.register_forward_hook(lambda *_: time.sleep(0.1))
    lm, options = tiny.quiet_lm(model), {"ignore_eos": True, **OPTIONS}
    with ThreadPoolExecutor(4) as pool:
        handle = lm.submit([9], **options)
        list(pool.map(lambda token: lm.generate([token], **options), range(10, 14)))
    handle.result()
    assert lm.engine.steps < 2 * 10


@pytest.mark.slow
def test_a_sweep_a_handle_and_a_call_share_a_small_pool():
    lm, given = tiny.uniform(kv_tokens=24, step_tokens=5), {"x": None}
    with ThreadPoolExecutor(1) as pool:
        sweep = pool.submit(
            wb.sweep, lm, list("abcd"), given, seeds=range(8), max_tokens=10, progress=False
        )
        for seed in range(10):
            handle = lm.submit("ab", max_tokens=10, seed=seed)
            assert lm.generate("cd", max_tokens=10, seed=seed).text == alone("cd", seed=seed)
            assert handle.result().text == alone("ab", seed=seed)
    assert all(r.text == alone(r.prompt, seed=r.seed) for r in sweep.result().table.itertuples())
    lm.engine.check()


@pytest.mark.real
def test_24_requests_from_8_threads_on_a_small_pool():
    lm = wb.load("distilbert/distilgpt2", kv_tokens=160, device="cpu")
    prompts = list(wb.load_dataset("open_ended")["prompt"][:24])

    def options(index):
        return {"max_tokens": 10, "seed": index, "sampler": [wb.TopP(0.9)], "priority": index % 3}

    def three(thread):
        first, second = (lm.submit(prompts[i], **options(i)) for i in (thread, thread + 8))
        third = lm.generate(prompts[thread + 16], **options(thread + 16))
        return first.result(), second.result(), third

    with ThreadPoolExecutor(8) as pool:
        runs = [run for row in zip(*pool.map(three, range(8)), strict=True) for run in row]
    lm.engine.check()
    assert sum(run.timings["preempted_tokens"].sum() for run in runs) > 0
    for index, run in enumerate(runs):
        lm.engine.evict()
        assert run.text == lm.generate(prompts[index], **options(index)).text


@pytest.mark.slow
def test_closing_frees_the_model_and_keeps_the_runs():
    with tiny.quiet_lm(tiny.tiny_model(max_position_embeddings=20_000)) as lm:
        runner, sequence = weakref.ref(lm.engine.runner), lm.sequence([5, 6])
        run, handle = lm.generate([5], **OPTIONS), lm.submit([6], ignore_eos=True, **ENDLESS)
        next(iter(handle))
        lm.background = False
        request = lm.sequence([7, 8]).request()
    assert runner() is None
    assert handle.state == "cancelled"
    assert len(run.steps) > 1
    assert request.done
    for use in (lm.generate, lm.submit, lm.sequence, sequence.logprobs, lambda: run.branch(1, 9)):
        with pytest.raises(wb.ModelError, match="closed"):
            use()
    lm.close()


@pytest.mark.slow
def test_what_is_dropped_is_freed():
    lm = tiny.uniform()
    handle = lm.submit(tiny.playing(wb.Fork(3), wb.Sample()), "ab")
    chat = lm.sequence("abcdabcd")
    chat.drop(1, 3, shift=True)
    lm.generate(chat, max_tokens=2)
    held = [weakref.ref(one) for one in (handle, handle.result(), chat)]
    del handle, chat
    until(no_threads)
    lm.engine.evict()
    gc.collect()
    assert [one() for one in held] == [None] * 3
    assert lm.engine.tree.nodes() == []
    engine = weakref.ref(lm.engine)
    del lm
    gc.collect()
    assert engine() is None


@pytest.mark.slow
def test_python_ends_cleanly_while_a_run_goes_on():
    code = (
        "import tiny; lm = tiny.quiet_lm(tiny.tiny_model(max_position_embeddings=99999))\n"
        "next(iter(lm.submit([5], max_tokens=90000, ignore_eos=True)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tiny.HERE, capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("limit", "program"),
    [
        ("steps", tiny.controller(lambda seq: wb.Sample())),
        ("trace_records", tiny.controller(lambda seq: wb.Sample())),
        ("printed_characters", tiny.controller(lambda seq: print("x") or wb.Sample())),
    ],
)
def test_a_limit_ends_a_run_and_can_be_raised(limit, program):
    lm = tiny.uniform()
    with pytest.raises(wb.LimitError, match=f"Limits\\({limit}="):
        lm.run(program, max_tokens=40, limits=wb.Limits(**{limit: 20}))
    assert 0 < len(lm.last_run.text) <= 20
    assert len(lm.run(program, max_tokens=40, limits=wb.Limits(**{limit: 200})).text) == 40


def test_bad_input_is_refused_at_once():
    lm = tiny.uniform()
    for options in ({"priority": "high"}, {"priority": float("nan")}, {"max_token": 1}):
        with pytest.raises(wb.InputError):
            lm.submit("a", **options)
    with pytest.raises(wb.InputError, match="background = False"):
        lm.step()


@pytest.mark.notebook
def test_a_real_kernel_is_interrupted_and_goes_on():
    manager, client = jupyter_client.manager.start_new_kernel(cwd=str(tiny.HERE))

    def run(code, interrupt=False):
        def hear(message):
            if interrupt and message["content"].get("text", "").startswith("going"):
                manager.interrupt_kernel()

        content = client.execute_interactive(code, output_hook=hear, timeout=120)["content"]
        return content.get("ename") and f"{content['ename']}{content['evalue']}"

    try:
        assert not run(
            "import tiny, workbench as wb\n"
            "model = tiny.tiny_model(max_position_embeddings=99999)\n"
            "lm, fresh = tiny.quiet_lm(model), tiny.quiet_lm(model)\n"
            "options = dict(seed=0, ignore_eos=True)\n"
            "def tell(logits, context):\n"
            "    if len(context.generated) == 20: print('going', flush=True)\n"
            "    return logits\n"
            "def agrees(run, prompt):\n"
            "    alone = fresh.generate(prompt, max_tokens=15, **options)\n"
            "    return run.outputs[0].tokens[:15] == alone.outputs[0].tokens\n"
            "other = lm.submit([7], max_tokens=90000, **options)"
        )
        for _ in range(3):
            endless = "lm.generate([5, 6], max_tokens=90000, sampler=tell, **options)"
            assert run(endless, interrupt=True) == "KeyboardInterrupt"
            assert not run(
                "assert lm.last_run.outputs[0].finish_reason == 'cancelled'\n"
                "assert agrees(lm.last_run, [5, 6]); lm.engine.check()\n"
                "assert agrees(lm.generate([5, 8], max_tokens=15, **options), [5, 8])"
            )
        assert (
            run("print('going', flush=True); other.result()", interrupt=True) == "KeyboardInterrupt"
        )
        assert not run("assert not other.done; assert agrees(other.cancel(), [7])")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_a_spinning_program_is_cancelled_with_its_task_and_nobody_need_wait_for_the_rest():
    def spin(seq):
        while True:
            pass

    async def impatient(handle):
        await asyncio.wait_for(handle, 0.05)

    with tiny.uniform() as lm:
        spinning, other = lm.submit(tiny.controller(spin)), lm.submit("a", **OPTIONS)
        with pytest.raises(TimeoutError):
            asyncio.run(impatient(spinning))
        until(lambda: not lm.handles)
    assert (spinning.state, other.run.text) == ("cancelled", alone("a"))


@pytest.mark.slow
def test_a_spinning_program_is_cancelled_also_after_the_thread_is_turned_off():
    begun = threading.Event()

    def spin(seq):
        while True:
            begun.set()

    lm = tiny.uniform()
    handle = lm.submit(tiny.controller(spin))
    begun.wait(60)
    lm.background = False
    assert handle.state == "running"
    handle.cancel()
    until(lambda: handle.state == "cancelled")
