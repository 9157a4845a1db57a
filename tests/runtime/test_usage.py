"""A program's own `lm` calls count in its usage. The oracle is a count at the runner."""

import contextvars
import gc
import weakref

import pytest
import tiny

import workbench as wb

CALLS = {
    "logprobs": lambda lm, seq: lm.sequence([*seq.tokens, 1]).logprobs(),
    "the draw's own logits": lambda lm, seq: lm.sequence(seq.tokens).logprobs(),
    "score": lambda lm, seq: lm.score(seq.tokens, ["ab", "cdc"]),
    "generate": lambda lm, seq: lm.generate(seq.tokens, max_tokens=3, seed=0),
    "submit": lambda lm, seq: lm.submit(seq.tokens, max_tokens=3, seed=0).result(),
    "two deep": lambda lm, seq: lm.run(calling(lm, CALLS["score"]), seq.tokens, max_tokens=2),
}


def calling(lm, call):
    return tiny.controller(lambda seq: [call(lm, seq), wb.Sample()][1])


def counted(log):
    lm = tiny.uniform()
    forward = lm.engine.runner.forward
    lm.engine.runner.forward = lambda batch: log.append(len(batch.tokens)) or forward(batch)
    return lm


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("same_model", [True, False])
def test_every_pass_and_token_is_counted_once(call, same_model):
    lm = counted(log := [])
    run = lm.run(calling(lm if same_model else counted(log), call), "ab", max_tokens=4, seed=1)
    assert (run.usage.forward_passes, run.usage.computed_tokens) == (len(log), sum(log))
    assert run.timings["forward_passes"].sum() == len(log)


def test_a_stages_calls_count_and_a_later_call_does_not():
    lm = counted(log := [])

    def stage(logits, context):
        return logits + lm.sequence([2, *context.history]).logprobs()

    usage = lm.generate("ab", sampler=[stage], max_tokens=4).usage
    lm.generate("dd", max_tokens=1)
    assert usage.forward_passes == len(log) - 1 == 8


def test_a_sweep_charges_each_strategy_for_its_own_calls():
    lm = tiny.uniform()
    given = {"plain": None, "peeking": calling(lm, CALLS["logprobs"])}
    table = wb.sweep(lm, ["ab"], given, max_tokens=4, progress=False).table
    assert list(table["forward_passes"]) == [4, 4 + 5]
    assert table["model_tokens"][1] > table["model_tokens"][0]


@pytest.mark.slow
def test_a_context_that_outlasts_the_run_keeps_no_model_alive():
    copying = tiny.controller(lambda seq: contexts.append(contextvars.copy_context()) or wb.Stop())
    contexts, later = [], tiny.uniform()
    tiny.uniform().run(copying)
    contexts[0].run(later.generate, max_tokens=2)
    engine = weakref.ref(later.engine)
    del later
    gc.collect()
    assert engine() is None
