"""Steering in runs: how long it lasts, and what the trace has."""

import random

import families
import hooked
import pytest
import tiny
from hooked import DOWN, UP, fresh_lm, model_of

import controllers
import workbench as wb
from workbench.runtime import tasks

A, B = {0: UP}, {1: DOWN}
ONE, OTHER = wb.Steering(A), wb.Steering(B)
PROMPT = [5, 6, 7]
OPTIONS = {"ignore_eos": True, "seed": 0}
MODEL = model_of("llama")


def assert_steered(run, added, output=0):
    """The output's logprobs and its records are those of `added`, which has an entry a draw."""
    output = run.outputs[output]
    hooked.assert_output(MODEL, PROMPT, output, [{}, {}, *added])
    expected = [wb.Steering(own) if own else None for own in [{}, {}, {}, *added]]
    assert [record.steering for record in run.path(output.last_record)] == expected


def test_the_option_steers_from_the_prompts_last_token():
    run = fresh_lm().generate(PROMPT, steering=ONE, max_tokens=3, n=2, **OPTIONS)
    assert_steered(run, [A] * 3, output=1)
    assert run.settings["steering"] == ONE
    assert list(run.steps.steering.notna()) == [False] * 3 + [True] * 6


def test_in_a_sum_each_part_keeps_its_own_reach():
    both = wb.Steering(A, prompt=True) + OTHER
    run = fresh_lm().generate(PROMPT, steering=both, max_tokens=2, **OPTIONS)
    hooked.assert_output(MODEL, PROMPT, run.outputs[0], [A, A, A | B, A | B])
    assert [record.steering for record in run.records] == [None, ONE, ONE, *[ONE + OTHER] * 2]


def test_a_run_that_asks_for_neither_has_no_trace_of_them():
    run = fresh_lm().generate(PROMPT, max_tokens=2, steering=None, layers=None)
    assert not {"steering", "layers", "lens"} & {*run.settings, *run.steps.columns}


def test_a_steered_sequence_is_a_prompt():
    lm = fresh_lm()
    (seq := lm.sequence(PROMPT[:2], steering=ONE)).append(7)
    for option, last in ((None, A), (OTHER, B)):
        output = lm.generate(seq, steering=option, max_tokens=2, **OPTIONS).outputs[0]
        hooked.assert_output(MODEL, PROMPT, output, [{}, A, last, last])
    assert lm.sequence(seq).node is seq.node
    empty = lm.sequence([5])
    empty.rewind(1)
    empty.steer(ONE)
    tiny.assert_close(empty.logprobs(), hooked.run(MODEL, [1], [A]).logprobs[0])


def test_a_samples_steering_lasts_one_draw_and_no_backtrack_brings_it_back():
    once, plain = wb.Sample(steering=OTHER), wb.Sample()
    actions = [
        once,
        plain,
        once,
        wb.Splice(backtrack=1),
        plain,
        wb.Sample(steering=wb.Steering({})),
    ]
    assert_steered(fresh_lm().run(tiny.playing(*actions), PROMPT, **OPTIONS), [B, {}, {}, {}])
    run = fresh_lm().run(tiny.playing(*actions), PROMPT, steering=ONE, **OPTIONS)
    assert_steered(run, [B, A, A, {}])


def test_steering_after_a_look_costs_one_more_pass():
    class Late(wb.Controller):
        needs_odds = True

        def step(self, seq):
            return wb.Sample(steering=ONE if len(seq.generated) == 1 else None)

    run = fresh_lm().run(Late(), PROMPT, max_tokens=3, **OPTIONS)
    assert_steered(run, [{}, A, {}])
    assert run.usage.forward_passes == 4 + 1  # the last look, and the steered token's second
    assert run.usage.unshared_tokens == run.usage.computed_tokens


def test_the_option_of_a_gen_a_writer_or_an_inner_program_ends_with_it():
    async def inner(seq):
        (fork := seq.fork()).append(9)
        seq.keep([fork])

    async def main(seq):
        start = seq.label()
        await seq.gen(max_tokens=1, steering=OTHER)
        seq.rewind(start)
        await seq.gen(max_tokens=1)
        await seq.gen(max_tokens=1, steering=None)
        writer = seq.writer(steering=OTHER)
        await writer.look()
        writer.draw()
        seq.keep([writer])
        await seq.gen(max_tokens=1)
        await seq.run(tiny.playing(wb.Sample()), steering=OTHER)
        await seq.run(tiny.script(inner), steering=OTHER)
        await seq.gen(max_tokens=1)

    run = fresh_lm().run(tiny.script(main), PROMPT, steering=ONE, **OPTIONS)
    assert_steered(run, [A, {}, B, A, B, B, A])


def test_a_failed_gen_takes_its_steering_with_it():
    async def main(seq):
        with pytest.raises(wb.SamplerError):
            await seq.gen(steering=ONE, sampler=[lambda logits, context: 1 / 0])
        await seq.gen(max_tokens=1)

    assert_steered(fresh_lm().run(tiny.script(main), PROMPT, **OPTIONS), [{}])


def test_healing_and_a_rewind_into_the_prompt_keep_the_steering():
    async def healed(seq):
        seq.steer(ONE)
        await seq.gen(heal=True)

    lm, options = fresh_lm(), {"max_tokens": 2, **OPTIONS}
    back = tiny.playing(wb.Splice(backtrack=2), wb.Sample())
    for run in (
        lm.generate("the cat sa", heal=True, steering=ONE, **options),
        lm.run(tiny.script(healed), "the cat sa", **options),
        lm.run(back, "the cat sa", steering=ONE, **options),
    ):
        path = run.path(run.outputs[0].last_record)
        first = next(record for record in path if record.kind != "prompt")
        assert first.position < len(run.prompt.tokens)
        added = [{}] * (first.position - 1) + [A]
        expected = hooked.run(MODEL, [r.token for r in path[: first.position]], added).logprobs
        assert first.logprob == pytest.approx(float(expected[-1, first.token]), abs=1e-4)


def test_scores_and_the_truth_are_steered():
    lm = fresh_lm()
    rows = hooked.run(MODEL, [*PROMPT, 8], [{}, {}, A, A]).logprobs
    expected = float(rows[2, 8] + rows[3, 9])
    assert lm.score(PROMPT, [[8, 9]], steering=ONE) == pytest.approx([expected], abs=1e-4)
    truth = wb.enumerate_truth(lm, lm.sequence(PROMPT, steering=ONE), wb.Choices(["a"]))
    (token,) = lm.vocab.encode("a")
    rows = hooked.run(MODEL, [*PROMPT, token], [{}, {}, A, A]).logprobs
    assert truth.log_evidence == pytest.approx(float(rows[2, token] + rows[3, 2]), abs=1e-4)


def test_an_opened_sequence_has_its_openers_steering_only_on_its_model():
    other = fresh_lm("mamba")

    async def main(seq):
        seq.steer(OTHER)
        own, foreign = seq.open(PROMPT), seq.open(PROMPT, lm=other)
        await foreign.gen(max_tokens=1)
        seq.variables["steering"] = own.steering, foreign.steering

    run = fresh_lm().run(tiny.script(main), PROMPT, steering=ONE, layers=[0])
    assert run.variables["steering"] == (OTHER, None)


@pytest.mark.parametrize("steering", [ONE, wb.Steering(A, prompt=True)], ids=["last", "prompt"])
def test_guidance_against_its_own_prompt_changes_nothing_however_it_is_steered(steering):
    lm, options = fresh_lm(), {"max_tokens": 12, "sampler": [wb.Greedy()], **OPTIONS}
    guidance = controllers.Guidance(9, negative=PROMPT)

    async def by_option(seq):
        await seq.run(guidance, steering=steering)

    async def by_call(seq):
        seq.steer(steering)
        await seq.run(guidance)

    expected = lm.generate(PROMPT, steering=steering, **options).text
    assert lm.run(guidance, PROMPT, steering=steering, **options).text == expected
    for main in (by_option, by_call):
        assert lm.run(tiny.script(main), PROMPT, **options).text == expected


def test_what_an_inner_script_steers_and_reads_ends_with_its_call():
    async def inner(seq):
        seq.append(8)
        await seq.logprobs()
        await seq.gen(max_tokens=1, layers=[0])
        await seq.open(PROMPT, lm=other).gen(max_tokens=1)
        seq.steer(None)

    async def main(seq):
        seq.steer(ONE)
        await seq.run(tiny.script(inner), steering=OTHER, layers=[1])
        await seq.gen(max_tokens=1)

    other = tiny.quiet_lm(tiny.tiny_model(num_hidden_layers=1))
    run = fresh_lm().run(tiny.script(main), PROMPT, **OPTIONS)
    assert_steered(run, [B, B, A])
    path = run.path(run.outputs[0].last_record)[3:]
    assert [[one.layer for one in record.lens] for record in path] == [[1], [0, 1], []]


@pytest.mark.parametrize("whole", [False, True])
def test_forced_tokens_keep_the_logprobs_of_the_steering_that_they_were_written_under(whole):
    async def main(seq):
        seq.append([8, 9])
        (fork := seq.fork()).steer(wb.Steering(A, prompt=whole))
        fork.append([10, 11])
        await fork.gen(max_tokens=1)
        fork.steer(wb.Steering(B, prompt=whole))
        fork.append(12)

    lm = fresh_lm()
    run = lm.run(tiny.script(main), PROMPT, layers=[0], **OPTIONS)
    plain, steered = run.outputs
    hooked.assert_output(MODEL, PROMPT, plain, [])
    tokens = PROMPT + steered.tokens
    rows = hooked.run(MODEL, tokens, [A if whole else {}] * 4 + [A] * 3).logprobs
    expected = [*plain.logprobs, *rows[range(4, 7), tokens[5:8]].tolist()]
    again = run.branch(run.records[-2], run.records[-2].token).outputs[1]
    recorded = [record.logprob for record in run.records[3:]]
    for found in (steered.logprobs, recorded, again.logprobs):
        assert found[:-1] == pytest.approx(expected, abs=1e-4)


def test_a_sweep_scores_the_last_forced_tokens_under_their_own_steering():
    async def main(seq):
        seq.append([8, 9])
        seq.steer(wb.Steering(A, prompt=True))
        seq.append(10)

    table = wb.sweep(fresh_lm(), [PROMPT], {"forced": tiny.script(main)}).table
    plain, steered = (hooked.run(MODEL, [*PROMPT, 8, 9], [own] * 5).logprobs for own in ({}, A))
    assert table.logprob[0] == pytest.approx(
        float(plain[2, 8] + plain[3, 9] + steered[4, 10]), abs=1e-4
    )


def test_a_thought_that_a_script_closes_is_prompt_and_so_is_not_steered():
    async def main(seq):
        await seq.gen()

    lm, options = (
        families.family("Qwen3.5"),
        {"constraint": wb.Regex("[0-9]"), "steering": ONE, "seed": 0},
    )
    question = [{"role": "user", "content": "Hi"}]
    chat, scripted = lm.chat(question, **options), lm.run(tiny.script(main), question, **options)
    assert len(scripted.prompt.tokens) < len(chat.prompt.tokens)
    assert scripted.outputs[0].logprobs == pytest.approx(chat.outputs[0].logprobs, abs=1e-5)
    assert [r.steering for r in scripted.records] == [r.steering for r in chat.records]


def test_a_long_forced_text_holds_the_hidden_states_of_one_pass_at_a_time(monkeypatch):
    async def main(seq):
        seq.append(range(10, 50))

    held, read = [], tasks.read_top_tokens

    def counting(unread):
        held.append(sum(bool(one._hidden) for _, one in [*seen, *unread]))
        read(unread)
        seen.extend(unread)

    seen = []
    monkeypatch.setattr(tasks, "read_top_tokens", counting)
    run = fresh_lm(step_tokens=8).run(tiny.script(main), PROMPT, layers="all", score_forced=True)
    assert (max(held), sum(held)) == (8, 40)
    assert all(len(record.lens) == 2 for record in run.records[3:])


def test_a_kept_fork_that_was_steered_takes_its_parents_place():
    async def main(seq):
        (fork := seq.fork()).steer(ONE)
        await fork.gen(max_tokens=2)
        seq.keep([fork])

    run = fresh_lm().run(tiny.script(main), PROMPT, **OPTIONS)
    assert_steered(run, [A, A])
    assert run.pruned == []


@pytest.mark.parametrize("runner", ["fused", "packed", "plain", "stepwise"])
@pytest.mark.slow
def test_a_scripts_branches_agree_with_hooks_when_they_run_together_in_a_small_pool(runner):
    async def walk(seq, rng):
        added = [{}] * len(seq)
        for _ in range(12):
            seq.rewind(back := rng.randrange(min(3, len(added))))
            added = added[: len(added) - back]
            if rng.random() < 0.6:
                added[-1] = rng.choice([{}, A, B, A | B])
                seq.steer(wb.Steering(added[-1]))
            seq.append(rng.choices([8, 9], k=rng.randrange(2)))
            await seq.gen(max_tokens=rng.randrange(2))
            added += added[-1:] * (len(seq) - len(added))
            expected, layer = hooked.run(MODEL, seq.tokens, added), rng.randrange(2)
            calls = seq.logprobs(), seq.hidden(layer, all_tokens=True), seq.logprobs(layer)
            logprobs, hidden, lens = await wb.gather(*calls)
            tiny.assert_close(logprobs, expected.logprobs[-1], 1e-3)
            tiny.assert_close(hidden, expected.hidden[layer], 1e-3)
            tiny.assert_close(lens, hooked.lens(MODEL, seq.tokens, layer, added)[-1], 1e-3)

    async def main(seq):
        await wb.gather(*(walk(own, random.Random(i)) for i, own in enumerate(seq.fork(6))))

    lm = fresh_lm(runner=runner, kv_tokens=14, step_tokens=8)
    run = lm.run(tiny.script(main), PROMPT, layers=[0], **OPTIONS)
    assert run.timings.evicted_tokens.sum() > 0
