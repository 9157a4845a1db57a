"""Writers, and `keep`."""

import math

import pytest
import tiny
import torch

import workbench as wb
from controllers import PowerSampling, RejectionSampling


@pytest.fixture
def lm():
    return wb.toy("abc", lambda _: {"a": 0.4, "b": 0.3, "c": 0.2, "<eos>": 0.1})


class Tiring(wb.StatefulStage):
    def start(self):
        return ()

    def __call__(self, logits, context):
        logits[list(context.state[-1:])] -= 3
        return logits

    def advance(self, state, token, logits):
        return (*state, token)


@pytest.mark.parametrize("options", [{"stop": "ba"}, {"constraint": wb.Regex("[ab]{2,6}c?")}])
def test_drawing_with_a_writer_writes_what_generate_writes(lm, options):
    async def main(seq):
        writer = seq.writer()
        while not writer.finished:
            await writer.look()
            writer.draw()

    options = options | {"n": 40, "seed": 0, "max_tokens": 8, "sampler": [Tiring()]}
    written, generated = lm.run(tiny.script(main), **options), lm.generate(**options)
    assert [(o.text, o.tokens) for o in written.outputs] == [
        (o.text, o.tokens) for o in generated.outputs
    ]


def test_the_odds_are_those_worked_by_hand(lm):
    async def main(seq):
        writer = seq.writer(constraint=wb.Regex("[bc]"), sampler=[wb.TopK(2)], max_tokens=1)
        odds = await writer.look()
        assert odds.model.exp().tolist() == pytest.approx([0.4, 0.3, 0.2, 0.1, 0])
        assert odds.logprobs.exp().tolist() == pytest.approx([4 / 7, 3 / 7, 0, 0, 0])
        assert odds.drawn.exp().tolist() == pytest.approx([0, 0.6, 0.4, 0, 0])
        assert odds.log_kept == pytest.approx(math.log(3 / 7))
        writer.take(2)
        assert (await writer.look()).mask.tolist() == [False, False, False, True, False]
        seq.variables["end"] = writer.draw(), writer.finish_reason, writer.valid

    assert lm.run(tiny.script(main)).variables["end"] == (3, "eos", True)


def test_a_taken_token_reaches_a_stages_memory_and_a_rewind_takes_it_back(lm):
    async def main(seq):
        writer = seq.writer(sampler=[Tiring(), wb.Greedy()])
        await writer.look()
        writer.take(0)
        for _ in range(2):
            await writer.look()
            seq.variables[len(seq.variables)] = writer.draw()
            writer.rewind(0)

    assert lm.run(tiny.script(main)).variables == {0: 1, 1: 0}


def test_a_look_sees_what_was_appended_since_the_last():
    async def main(seq):
        writer = seq.writer()
        await writer.look()
        seq.append("b")
        await writer.look()
        writer.draw()

    alternating = wb.toy("ab", lambda text: {"a" if text.endswith("b") else "b": 1})
    assert alternating.run(tiny.script(main), "a").text == "ba"


def test_keep_orders_the_outputs_and_hands_the_sequence_over(lm):
    async def main(seq):
        forks = seq.fork(3)
        for fork, text in zip(forks, "abc", strict=True):
            fork.append(text)
        seq.keep([forks[2], forks[1]])
        seq.append("c")

    assert [o.text for o in lm.run(tiny.script(main), n=2).outputs] == ["cc", "b", "a"] * 2


def test_pruned_branches_do_not_count_towards_the_limit(lm):
    async def main(seq):
        for _ in range(20):
            seq.fork().prune("no")

    assert len(lm.run(tiny.script(main), limits=wb.Limits(branches=2)).pruned) == 20


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda seq, w: w.take(2), "cannot take token 2.*refused"),
        (lambda seq, w: (w.take(0), w.draw()), r"look\(\)` must come before"),
        (lambda seq, w: (w.take(3), w.draw()), "has finished, by 'eos'"),
        (lambda seq, w: w.rewind(1), "has 0 tokens"),
        (lambda seq, w: (w.prune("no"), w.draw()), "was pruned"),
        (lambda seq, w: (seq.keep([w]), w.draw()), "closed by seq.keep"),
        (lambda seq, w: seq.keep([w, w]), "twice"),
        (lambda seq, w: seq.keep(["a"]), "takes sequences and writers"),
        (lambda seq, w: w.draw(proposal=[1.0]), "must return float logits"),
    ],
)
def test_misuse_is_named(lm, misuse, message):
    async def main(seq):
        writer = seq.writer(constraint=wb.Regex("a*"))
        await writer.look()
        misuse(seq, writer)

    with pytest.raises(wb.WorkbenchError, match=message):
        lm.run(tiny.script(main))


def test_a_fork_draws_from_the_odds_that_it_is_shown(lm):
    async def main(seq):
        writer = seq.writer(sampler=[wb.XTC(0.5, 0.15)])
        await writer.look()
        for fork in writer.fork(40):
            drawn = (await fork.look()).drawn
            seq.variables[fork.branch] = float(drawn[fork.draw()])

    run = lm.run(tiny.script(main), seed=0)
    records = [record for record in run.records if record.draw is not None]
    assert run.variables == pytest.approx({r.branch: r.sampled_logprob for r in records})
    assert (len(records), run.usage.forward_passes) == (40, 1)
    assert len({record.stages[0].size for record in records}) == 2


@pytest.mark.parametrize(("memory_from", "told"), [("logprobs", 0.3), ("drawn", 0.6)])
@pytest.mark.parametrize("reads", ["model", "drawn", "allowed"])
@pytest.mark.parametrize("takes", [True, False])
def test_what_a_stage_is_told_does_not_depend_on_what_was_read(lm, memory_from, told, reads, takes):
    heard = []

    class Listening(Tiring):
        def advance(self, state, token, logits):
            heard.append(float(logits.softmax(-1)[token]))
            return state

    async def main(seq):
        options = {"constraint": wb.Regex("[bc]+"), "sampler": [Listening()]}
        writer = seq.writer(memory_from=memory_from, **options)
        getattr(await writer.look(), reads)
        writer.take(1) if takes else writer.draw(proposal=torch.eye(5)[1].log())

    lm.run(tiny.script(main))
    assert heard == [pytest.approx(told)]


def test_a_finished_writer_says_why_after_its_sequence_has_gone_on(lm):
    async def main(seq):
        writer = seq.writer(max_tokens=0)
        seq.append("a")
        seq.variables["reasons"] = writer.finish_reason, seq.finish_reason
        with pytest.raises(wb.InputError, match="memory_from must be one of"):
            seq.writer(memory_from="model")

    assert lm.run(tiny.script(main)).variables["reasons"] == ("length", None)


def test_trying_forks_in_turn_is_no_stall_but_forking_without_the_model_is():
    hopeless, limits = wb.toy("ab", lambda _: {"b": 1}), wb.Limits(stalled_actions=30)
    search = RejectionSampling(100, batch=1)
    assert len(hopeless.run(search, constraint=wb.Regex("a"), limits=limits).pruned) == 100
    assert (
        hopeless.run(PowerSampling(steps=100), max_tokens=4, limits=limits, seed=0).text == "bbbb"
    )

    async def endless(seq):
        while True:
            seq.fork().prune("no")

    with pytest.raises(wb.LimitError, match="without getting longer"):
        hopeless.run(tiny.script(endless), limits=limits)
