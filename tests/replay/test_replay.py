"""Branching a run. The oracle is a fresh run in which a mask leaves the changed draw no choice."""

import contextlib
import gc
import itertools
import json
import math
import random

import pytest
import tiny

import workbench as wb
from controllers import BalancedBrackets


def wordy():
    def predict(text):
        rng = random.Random(text)
        return {token: rng.random() + 0.05 for token in "abc()"}

    return wb.toy("abc()", predict)


def draws(run, branch=None):
    return [r for r in run.records if r.draw is not None and branch in (None, r.branch)]


def summary(run):
    return [(o.branch, o.tokens, o.finish_reason) for o in run.outputs], run.variables


class Restless(wb.Controller):
    """Keeps state, forks, backtracks and shares variables. `pin` fixes one draw."""

    def __init__(self, pin=None):
        self.pin, self.asked, self.draws, self.seen = pin, 0, {}, []

    def step(self, seq):
        self.asked += 1
        self.seen.append(seq.generated_text[-1:])
        if self.asked > 14:
            seq.variables[seq.branch] = "".join(self.seen), len(seq.variables)
            return wb.Stop()
        if self.asked == 4:
            return wb.Fork(2)
        if self.seen[-2:] == ["a", "b"]:
            return wb.Splice("(" * int(seq.rng.integers(1, 3)), backtrack=1)
        count = self.draws[seq.branch] = self.draws.get(seq.branch, -1) + 1
        if self.pin and self.pin[:2] == (seq.branch, count):
            return wb.Sample(seq.vocab.only([self.pin[2]]))
        return wb.Sample(seq.vocab.where(bytes.isalpha))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_every_branch_point_gives_what_a_fresh_run_with_that_token_gives(seed):
    lm = wordy()
    run = lm.run(Restless(), "a", n=2, seed=seed)
    for record, token in zip(draws(run), itertools.cycle([0, 1, 2]), strict=False):
        expected = lm.run(Restless((record.branch, record.draw, token)), "a", n=2, seed=seed)
        branched = run.branch(record, token)
        assert summary(branched) == summary(expected)
        assert branched.steps.logprob.equals(expected.steps.logprob)
        assert (branched.records[record.id].kind, branched.origin) == ("chosen", run)


def test_a_branch_that_reads_the_changed_ones_variable_is_run_anew():
    class Echo(wb.Controller):
        def step(self, seq):
            if seq.branch == (0,):
                if seq.generated:
                    seq.variables["first"] = seq.generated_text
                return wb.Stop() if seq.generated else wb.Sample(seq.vocab.only([0, 1]))
            if "first" not in seq.variables:
                return wb.Wait("first")
            return wb.Stop() if seq.generated else wb.Splice(seq.variables["first"] * 2)

    lm = wordy()
    run = lm.run(Echo(), "c", n=2, seed=0)
    for text in "ab":
        assert [o.text for o in run.branch(draws(run)[0], text).outputs] == [text, text * 2]


def test_a_branch_of_a_branch_keeps_the_first_change():
    lm = wordy()
    run = lm.generate("a", max_tokens=6, sampler=[wb.Greedy()])
    other = next(text for text in "abc" if text != run.text[1])
    twice = run.branch(2, other).branch(5, ")")
    assert (twice.text[0], twice.text[1], twice.text[4]) == (run.text[0], other, ")")
    assert list(twice.steps.query("kind == 'chosen'").index) == [2, 5]


@pytest.mark.slow
def test_the_prefix_and_the_other_branches_take_no_forward_pass():
    model = tiny.tiny_model()
    lm = tiny.quiet_lm(model)
    run = lm.generate("the cat", n=3, max_tokens=20, seed=0, ignore_eos=True)
    branched = run.branch(draws(run, (1,))[15], " cat")
    assert (branched.usage.forward_passes, branched.usage.computed_tokens) == (4, 4)
    assert branched.usage.kv_reused > 0.9
    assert [branched.outputs[i].tokens for i in (0, 2)] == [run.outputs[i].tokens for i in (0, 2)]
    for output in branched.outputs:
        tokens = run.prompt.tokens + output.tokens
        cold = tiny.cold(model, tokens)[len(run.prompt.tokens) - 1 : -1]
        tiny.assert_close(output.logprobs, cold[range(20), output.tokens])


def test_a_run_can_be_branched_after_its_kv_was_evicted():
    lm = tiny.quiet_lm(tiny.tiny_model())
    run = lm.generate("the cat", max_tokens=8, seed=0, ignore_eos=True)
    warm = run.branch(draws(run)[4], " cat")
    lm.engine.evict()
    assert run.branch(draws(run)[4], " cat").outputs[0].tokens == warm.outputs[0].tokens


@pytest.mark.parametrize("schedule", ["eager", "overlapped", "optimistic"])
def test_a_constraint_goes_on_from_the_new_token(schedule):
    lm, regex = wordy(), wb.Regex(r"c(a\(a\)|b\(bb\))[ab]")
    run = lm.generate("a", constraint=regex, seed=0, mask_schedule=schedule)
    first, last = draws(run)
    assert run.branch(first, "a").text[:-1] == "ca(a)"
    assert run.branch(first, "b").text[:-1] == "cb(bb)"
    assert run.branch(last, "a").text == run.text[:-1] + "a"
    with pytest.raises(wb.InputError, match=r"cannot go on.*refuses 'c'.*Expected"):
        run.branch(first, "c")


def test_a_stages_memory_is_brought_back():
    class NeverAgain(wb.StatefulStage):
        def start(self):
            return ()

        def __call__(self, logits, context):
            logits[list(context.state)] = -float("inf")
            return logits

        def advance(self, state, token, logits):
            return (*state, token)

    lm = wordy()
    run = lm.generate("a", sampler=[NeverAgain()], max_tokens=5, seed=0)
    assert sorted(run.branch(draws(run)[2], run.text[4]).text) == sorted("abc()")


def test_a_users_recognizer_goes_on_from_its_state():
    lm = wb.toy("a()", lambda _: {"a": 1, "(": 1, ")": 3, "<eos>": 1})
    run = lm.generate("a", constraint=BalancedBrackets(), seed=3, max_tokens=500)
    for record in draws(run):
        text = run.branch(record, "(").text
        assert text.count("(") == text.count(")") > 0


def test_a_healed_draw_can_be_changed():
    lm = wb.toy(["x", ":", "://", ":)"], lambda text: {"://": 5, ":)": 1, ":": 1, "x": 1})
    run = lm.generate("x:", heal=True, max_tokens=1, sampler=[wb.Greedy()])
    assert (run.text, run.branch(draws(run)[0], ":)").text) == ("//", ")")
    with pytest.raises(wb.InputError, match="must write ':' again"):
        run.branch(draws(run)[0], "x")


def test_a_select_can_be_overruled_and_stays_so():
    async def main(seq):
        seq.variables["picked"] = await seq.select(["ab", "ca"])
        await seq.gen(max_tokens=2)

    lm = wordy()
    run = lm.run(tiny.script(main), "a", seed=0)
    other = "ab" if run.variables["picked"] == "ca" else "ca"
    branched = run.branch(1, other).branch(3, "(")
    assert (branched.variables["picked"], branched.text[:3]) == (other, other + "(")
    with pytest.raises(wb.InputError, match="not one of the options"):
        run.branch(1, "c")


def test_effects_and_prints_happen_again_only_after_the_change(capsys):
    calls = []

    def tool(name):
        calls.append(name)
        if name.endswith("fails"):
            raise KeyError(name)
        return [len(calls)]

    async def main(seq):
        name = str(seq.branch[0])
        print(name, "starts")
        result = seq.effect(lambda: seq.effect(lambda: tool(name + " early")))
        seq.append("a" * result.pop())
        with pytest.raises(KeyError):
            seq.effect(lambda: tool(name + " fails"))
        await seq.gen(max_tokens=2)
        print(name, seq.effect(lambda: tool(name + " late")))

    lm = wordy()
    run = lm.run(tiny.script(main), "a", n=2, seed=0)
    capsys.readouterr()
    branched = run.branch(draws(run, (1,))[0], ")")
    assert calls[6:] == ["1 late"]
    assert capsys.readouterr().out == "1 [7]\n"
    assert branched.outputs[1].text.startswith("aaa)")
    assert [event.text for event in branched.printed][:3] == [e.text for e in run.printed][:3]


OUTSIDE = {
    "text": (lambda seq, again: wb.Splice("ab"[again]), "it wrote 'b'"),
    "mask": (lambda seq, again: wb.Sample(seq.vocab.only(range(5 + again))), "allows 6 tokens"),
    "stage": (lambda seq, again: wb.Sample(sampler=[wb.TopK(9 + again)]), "its stages are"),
    "end": (lambda seq, again: wb.Stop() if again else wb.Sample(), "it ended before"),
    "effect": (lambda seq, again: (again and seq.effect(int)) or wb.Sample(), "an effect"),
}


@pytest.mark.parametrize(("first", "message"), OUTSIDE.values(), ids=OUTSIDE)
def test_a_replay_that_diverges_raises(first, message):
    again, lm = [], wordy()
    fickle = tiny.controller(lambda seq: wb.Sample() if seq.generated else first(seq, len(again)))
    run = lm.run(fickle, "a", max_tokens=3, seed=0)
    again.append(True)
    with pytest.raises(wb.ReplayError, match=message):
        run.branch(3, "a")


def test_a_script_cannot_hide_a_divergence():
    text = ["a"]

    async def main(seq):
        with contextlib.suppress(Exception):
            seq.append(text[0])
        await seq.gen(max_tokens=1)

    lm = wordy()
    run = lm.run(tiny.script(main), "a")
    text[0] = "b"
    with pytest.raises(wb.ReplayError):
        run.branch(2, "a")


def test_a_later_change_to_the_controller_does_not_reach_the_replay():
    lm, controller = wordy(), Restless()
    run = lm.run(controller, "a", seed=0)
    controller.asked = 99
    first = draws(run)[0]
    assert summary(run.branch(first, first.token)) == summary(run)


@pytest.mark.parametrize(
    ("at", "token", "message"),
    [
        (0, "a", "part of the prompt"),
        (1, "a", "was forced"),
        (9, "a", "none is 9"),
        (-1, "a", "at least 0"),
        (2, "ab", "after 'a', a stop rule or the program ends"),
        (2, "(a", r"at its start, the controller's mask, where\(isalpha\), leaves out '\('"),
        (2, "ax", "cannot spell 'x'"),
        (2, "", "the text is empty"),
        (2, 99, "99"),
        (2, None, "needs the token"),
        (2, "(", r"controller's mask, where\(isalpha\)"),
    ],
)
def test_a_bad_branch_point_is_named(at, token, message):
    lm = wordy()
    run = lm.run(tiny.playing(wb.Splice("a"), wb.Sample(lm.vocab.where(bytes.isalpha))), "a")
    with pytest.raises(wb.InputError, match=message):
        run.branch(at, token)


@pytest.mark.slow
def test_a_run_does_not_keep_its_model_alive_and_can_be_given_another():
    run = wordy().generate("a", max_tokens=2)
    gc.collect()
    with pytest.raises(wb.ReplayError, match=r"run\.attach\(lm\)"):
        run.branch(1, "a")
    lm, other = wordy(), tiny.uniform("abc()")
    assert run.attach(lm).branch(1, "(").text[0] == "("
    with pytest.raises(wb.ReplayError, match="the model gives"):
        run.attach(other).branch(1, "a")


def test_revisiting_gives_the_whole_distribution_and_has_no_effects():
    cleaned = []

    async def main(seq):
        try:
            await seq.gen(max_tokens=3, constraint=wb.Regex("[ab]+"), sampler=[wb.Temperature(2)])
        finally:
            seq.effect(lambda: cleaned.append(1))

    model = tiny.tiny_model()
    lm = tiny.quiet_lm(model)
    run = lm.run(tiny.script(main), "the cat", seed=0)
    record = draws(run)[1]
    draw = run.revisit(record)
    tiny.assert_close(draw.model.logprobs(), tiny.cold(model, list(draw.history))[-1])
    assert draw.funnel().final.logprob(record.token) == pytest.approx(record.sampled_logprob, 1e-4)
    assert (cleaned, lm.last_run) == ([1], run)


def test_a_branch_that_only_stores_a_variable_keeps_its_choice_and_its_effects():
    calls = []

    async def main(seq):
        text = await seq.gen(max_tokens=3)
        seq.variables[seq.branch] = seq.effect(lambda: calls.append(seq.branch) or str(text))

    lm = wordy()
    run = lm.run(tiny.script(main), "a", n=2, seed=0)
    once = run.branch(draws(run, (1,))[2], ")")
    twice = once.branch(draws(once, (0,))[0], "(")
    assert twice.variables == {(0,): twice.text, (1,): run.outputs[1].text[:2] + ")"}
    assert (calls, type(twice.variables)) == ([(0,), (1,), (1,), (0,)], dict)


@pytest.mark.parametrize("read", [len, dict, list, str, bool, json.dumps, lambda v: {**v}])
def test_any_way_of_reading_the_variables_counts(read):
    calls = []

    async def main(seq):
        seq.variables[str(seq.branch)] = await seq.gen(max_tokens=2)
        read(seq.variables)
        seq.effect(lambda: calls.append(seq.branch))

    lm = wordy()
    run = lm.run(tiny.script(main), "a", n=2)
    run.branch(draws(run)[0], "a")
    assert calls == [(0,), (1,)] * 2


@pytest.mark.parametrize(("change", "message"), [(0.5, "its stages give"), (-math.inf, "keeps 4")])
def test_a_stage_that_has_changed_since_is_noticed(change, message):
    boost = [0.0]

    def stage(logits, context):
        logits[0] += boost[0]
        return logits

    lm = wordy()
    run = lm.generate("a", sampler=[stage], max_tokens=3, seed=0)
    boost[0] = change
    with pytest.raises(wb.ReplayError, match=message):
        run.branch(2, "b")
    assert lm.last_run is run


@pytest.mark.parametrize("trace", [True, False])
@pytest.mark.parametrize("use", ["rng", "variables"])
def test_an_effect_cannot_reach_into_the_run(use, trace):
    meddling = tiny.controller(lambda seq: seq.effect(lambda: getattr(seq, use)))
    with pytest.raises(wb.ControllerError, match=f"an effect cannot use seq.{use}"):
        wordy().run(meddling, "a", trace=trace)


def test_a_select_knows_its_options_and_its_model():
    lm, other = wordy(), tiny.uniform("abc()")
    picking = tiny.script(lambda seq: seq.select(["aa", "ab", "a)"]))
    run = lm.run(picking, "a")
    loser = next(option for option in ("aa", "ab") if option != run.text)
    assert run.why(1, loser).can_branch
    assert wb.DiffLab(run, run.branch(1, loser)).divergence.cause == "chosen"
    with pytest.raises(wb.ReplayError, match="a score of"):
        run.attach(other, picking).branch(1, loser)
