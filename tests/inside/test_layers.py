"""`layers=` in runs: the hidden states in the odds, and the lens in the trace."""

import hooked
import pytest
import tiny
import torch
from hooked import UP, fresh_lm, model_of

import workbench as wb
from workbench.engine import activations

STEERED = {0: UP}
PROMPT = [5, 6, 7]
OPTIONS = {"ignore_eos": True, "seed": 0}
MODEL = model_of("llama")


class Reading(wb.Controller):
    needs_odds = True

    def step(self, seq):
        seq.variables[len(seq)] = seq.odds.hidden(-2), seq.odds.lens(0), seq.odds.lens(-1)
        return wb.Sample()


@pytest.mark.parametrize("trace", [True, False])
def test_odds_have_the_layers_from_the_pass_that_is_made_anyway_and_from_a_warm_cache(trace):
    lm, steering = fresh_lm(), wb.Steering(STEERED)
    options = {"max_tokens": 3, "steering": steering, "trace": trace, **OPTIONS}
    lm.generate(PROMPT, **options)  # the KV and the logits are then cached, but no hidden state
    runs = [one.run(Reading(), PROMPT, layers=[1, 0], **options) for one in (lm, lm, fresh_lm())]
    assert [run.usage.forward_passes for run in runs] == [4, 0, 4]
    for run in runs:
        tokens, added = PROMPT + run.outputs[0].tokens, [{}, {}] + [STEERED] * 4
        expected, early = hooked.run(MODEL, tokens, added), hooked.lens(MODEL, tokens, 0, added)
        for length, (hidden, first, last) in run.variables.items():
            tiny.assert_close(hidden, expected.hidden[0, length - 1])
            tiny.assert_close(first, early[length - 1])
            tiny.assert_close(last, expected.logprobs[length - 1])


@pytest.mark.parametrize(
    ("layers", "message"), [(None, r"layers=\[-2\]"), ([1], r"layer -2 was not read.*layers=\[1\]")]
)
def test_a_layer_that_was_not_named_is_refused(layers, message):
    with pytest.raises(wb.InputError, match=message):
        fresh_lm().run(Reading(), PROMPT, layers=layers)


@pytest.mark.parametrize("rows_at_a_time", [3, 64])
def test_the_trace_has_the_lens_of_drawn_taken_and_forced_tokens(rows_at_a_time, monkeypatch):
    monkeypatch.setattr(activations, "_LENS_ROWS", rows_at_a_time)

    async def main(seq):
        seq.append([8, 9])
        await seq.gen(max_tokens=2)
        writer = seq.writer(layers=[1])
        await writer.look(ahead=[10])
        writer.take(10)
        torch.testing.assert_close((odds := await writer.look()).lens(1), odds.model)
        writer.draw()
        seq.keep([writer])
        seq.append(11)

    run = fresh_lm().run(tiny.script(main), PROMPT, layers=[0], score_forced=True, **OPTIONS)
    layers = [[one.layer for one in record.lens] for record in run.records]
    assert layers == [[]] * 3 + [[0]] * 4 + [[0, 1]] * 2 + [[0]]
    tokens = [record.token for record in run.records]
    for record in run.records:
        for one in record.lens:
            best = hooked.lens(MODEL, tokens, one.layer)[record.position - 1].max(0)
            assert (one.token, one.logprob) == pytest.approx(
                (int(best[1]), float(best[0])), abs=1e-4
            )
            assert run.steps.lens[record.id][one.layer] == (one.text, one.logprob)


def test_forks_share_the_lens_of_their_common_tokens(monkeypatch):
    async def main(seq):
        seq.append([8, 9])
        await wb.gather(*(fork.gen(max_tokens=1) for fork in seq.fork(5)))

    lm, sizes = fresh_lm(), []
    lens = lm.engine.lens
    monkeypatch.setattr(lm.engine, "lens", lambda rows: sizes.append(len(rows)) or lens(rows))
    run = lm.run(tiny.script(main), PROMPT, layers="all", **OPTIONS)
    assert sizes == [3 * 2]
    assert [len(record.lens) for record in run.records[3:]] == [2] * 7


def test_the_lens_takes_more_rows_than_the_model_has_positions():
    lm = tiny.quiet_lm(model := tiny.tiny_model("gpt2", n_positions=14), runner="packed")
    run = lm.generate(PROMPT, n=12, max_tokens=2, layers="all", **OPTIONS)
    path = run.path(run.outputs[-1].last_record)
    expected = hooked.lens(model, [record.token for record in path], 0)[-2].max()
    assert path[-1].lens[0].logprob == pytest.approx(float(expected), abs=1e-4)


def test_the_lens_is_never_a_changed_models_head_on_an_old_state():
    model = tiny.tiny_model()

    async def main(seq):
        writer = seq.writer(layers=[0])
        old = await writer.look()
        writer.draw()
        with torch.no_grad():
            for weight in model.parameters():  # as a training step does
                weight.mul_(1.2)
        tiny.assert_close((await writer.look()).lens(0), hooked.lens(model, seq.tokens, 0)[-1])
        old.lens(0)

    with (
        pytest.warns(wb.WorkbenchWarning, match="has changed while"),
        pytest.raises(wb.ModelError, match="has changed since these odds"),
    ):
        tiny.quiet_lm(model).run(tiny.script(main), PROMPT, trace=False, **OPTIONS)


def test_reading_changes_no_token_and_adds_no_pass():
    plain, read = (
        fresh_lm().generate(PROMPT, n=3, max_tokens=5, layers=layers, **OPTIONS)
        for layers in (None, "all")
    )
    assert [one.tokens for one in read.outputs] == [one.tokens for one in plain.outputs]
    assert read.usage.computed_tokens == plain.usage.computed_tokens
    assert [one.layer for one in read.records[-1].lens] == [0, 1]
