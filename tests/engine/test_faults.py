"""Whatever goes wrong, and whenever, the partial run is kept and the engine stays right."""

import random
import sys

import pytest
import tiny
from tiny import interrupted_at

import workbench as wb
from workbench.model import pool

PROMPT = list(range(10, 30))
OPTIONS = {"n": 2, "max_tokens": 4, "seed": 0, "ignore_eos": True}


def tokens(run):
    return [output.tokens for output in run.outputs]


@pytest.mark.parametrize("kind", ["llama", "bloom"])
@pytest.mark.slow
def test_an_interrupt_between_two_layers(kind):
    model, countdown = tiny.tiny_model(kind), [-1]

    def interrupt(module, args):
        countdown[0] -= 1
        if not countdown[0]:
            raise KeyboardInterrupt

    layers = model.model.layers if kind == "llama" else model.transformer.h
    layers[1].register_forward_pre_hook(interrupt)
    expected = tokens(tiny.quiet_lm(model).generate(PROMPT, **OPTIONS))
    lm = tiny.quiet_lm(model)
    countdown[0] = 3
    with pytest.raises(KeyboardInterrupt):
        lm.generate(PROMPT, **OPTIONS)
    partial = lm.last_run
    assert [output.finish_reason for output in partial.outputs] == ["cancelled"] * 2
    assert 0 < len(partial.outputs[0].tokens) < 4
    assert partial.outputs[0].tokens == expected[0][: len(partial.outputs[0].tokens)]
    lm.engine.check()
    again = lm.generate(PROMPT, **OPTIONS)
    assert tokens(again) == expected
    assert kind == "bloom" or again.usage.cached_tokens >= len(PROMPT) - 1


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.slow
def test_an_interrupt_at_any_point():
    model = tiny.tiny_model()
    lm = tiny.quiet_lm(model, kv_tokens=24, step_tokens=8)
    expected = tokens(tiny.quiet_lm(model).generate(PROMPT, **OPTIONS))
    points, _ = interrupted_at(0, lambda: lm.generate(PROMPT, **OPTIONS))
    tracebacks, partial_runs = [], 0  # a notebook keeps the traceback, and so the frames, alive
    for point in random.Random(0).sample(range(1, points), 250):
        lm.engine.evict()
        lm.last_run = None
        tracebacks.append(interrupted_at(point, lambda: lm.generate(PROMPT, **OPTIONS)))
        lm.engine.check()
        if lm.last_run:
            partial_runs += 1
            assert len(lm.last_run.steps) >= len(PROMPT)
            assert all(len(o.tokens) == len(o.logprobs) for o in lm.last_run.outputs)
        assert tokens(lm.generate(PROMPT, **OPTIONS)) == expected, point
    assert partial_runs > 200


def test_nan_from_the_model_is_an_error_that_poisons_nothing():
    model = tiny.tiny_model()
    model.model.embed_tokens.weight.data[5] = float("nan")
    lm = tiny.quiet_lm(model)
    waiting = lm.sequence([6, 5]).request()
    with pytest.raises(wb.ModelError, match="NaN"):
        lm.engine.step()
    with pytest.raises(wb.ModelError, match="NaN"):
        waiting.logprobs()
    tiny.assert_close(lm.sequence([6, 7]).logprobs(), tiny.cold(model, [6, 7])[-1])


def test_a_call_from_inside_a_controller_works():
    lm = tiny.uniform()

    def step(seq):
        inner = lm.generate(seq.text + "a", max_tokens=2, seed=0)
        return wb.Splice(inner.text) if len(seq.generated) < 4 else wb.Stop()

    run = lm.run(tiny.controller(step), n=2)
    assert [len(output.text) for output in run.outputs] == [4, 4]
    assert lm.last_run is run


def test_a_call_from_inside_the_forward_pass_is_refused():
    lm = wb.toy("ab", lambda text: lm.score("a", ["b"]) if text == "b" else {"a": 1})
    with pytest.raises(wb.ModelError, match="inside its own forward pass"):
        lm.generate("b")
    assert lm.generate("a", max_tokens=2).text == "aa"


def test_a_pool_that_cannot_grow_is_an_error_and_the_engine_goes_on(monkeypatch):
    model = tiny.tiny_model()
    lm, real = tiny.quiet_lm(model), pool._empty_like

    def scarce(table, rows):
        return real(table, rows if rows <= 40 else 2**50)

    expected = tokens(tiny.quiet_lm(model).generate(PROMPT[:8], **OPTIONS))
    monkeypatch.setattr(pool, "_empty_like", scarce)
    with pytest.raises(wb.ModelError, match="ran out of memory"):
        lm.generate(PROMPT * 3, **OPTIONS)
    lm.engine.check()
    assert tokens(lm.generate(PROMPT[:8], **OPTIONS)) == expected


def test_dropping_nodes_runs_no_python_in_which_an_interrupt_would_be_lost():
    lm = tiny.uniform()
    sequences, calls = [lm.sequence("abcd" * 9)], []
    sys.setprofile(lambda frame, event, arg: event == "call" and calls.append(frame))
    sequences.clear()
    sys.setprofile(None)
    assert (calls, lm.engine.tree.nodes()) == ([], [])


def test_an_interrupted_save_leaves_nothing_queued(tmp_path, monkeypatch):
    lm = tiny.uniform()

    def interrupt(batch):
        raise KeyboardInterrupt

    monkeypatch.setattr(lm.engine.runner, "forward", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lm.save_snapshot(tmp_path / "a", lm.sequence("abcd"))
    assert lm.engine.sharing().queue == []
