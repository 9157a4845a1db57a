import functools
import math
import threading

import numpy as np
import pytest
import tiny
import torch

import workbench as wb


def results(run):
    return [(output.text, output.finish_reason) for output in run.outputs]


def test_masks_in_each_form_and_biases():
    lm = tiny.uniform()
    only = np.arange(6) == 1
    actions = [wb.Sample(mask) for mask in (lm.vocab.only([0]), only, torch.arange(6) == 2)]
    actions += [wb.Sample(bias={3: 50}), wb.Sample(bias=only * 50.0)]
    assert results(lm.run(tiny.playing(*actions))) == [("abcdb", "stop")]


def test_a_mask_may_be_one_array_that_is_rewritten_for_each_branch():
    mask = np.zeros(6, dtype=bool)

    def step(seq):
        mask[:] = np.arange(6) == seq.branch[0]
        return wb.Sample(mask)

    run = tiny.uniform().run(tiny.controller(step), n=3, max_tokens=2)
    assert [output.text for output in run.outputs] == ["aa", "bb", "cc"]


def test_a_sample_uses_the_runs_sampler_unless_it_has_its_own():
    lm = wb.toy("ab", lambda text: {"a": 0.6, "b": 0.4})
    run = lm.run(tiny.playing(wb.Sample(), wb.Sample(sampler=[])), sampler=[wb.Greedy()])
    assert [[stage.name for stage in r.stages] for r in run.records[1:]] == [["Greedy()"], []]


def test_splicing_backtracks_also_into_the_prompt():
    lm = tiny.uniform()
    assert lm.run(tiny.playing(wb.Splice("abc"), wb.Splice([3], backtrack=2)), "aa").text == "ad"
    run = lm.run(tiny.playing(wb.Splice("b"), wb.Splice("cd", backtrack=2)), "aa")
    assert (run.text, run.outputs[0].tokens) == ("cd", [2, 3])
    assert (
        len(lm.run(tiny.playing(wb.Splice(backtrack=2), wb.Sample()), "aa").outputs[0].tokens) == 1
    )


def test_spliced_text_that_spells_a_control_token_stays_text(llama):
    _, lm = llama
    eos = lm.vocab.special("</s>")
    output = lm.run(tiny.playing(wb.Splice("</s>"), wb.Splice(eos), wb.Splice("a")), "a").outputs[0]
    assert (output.text, output.tokens.count(eos)) == ("</s>a", 1)


def test_max_tokens_and_stop_strings_cut_a_splice():
    lm, long = tiny.uniform(), tiny.playing(wb.Splice("abcd"))
    assert results(lm.run(long, max_tokens=3)) == [("abc", "length")]
    assert results(lm.run(long, max_tokens=4)) == [("abcd", "stop")]
    assert results(lm.run(long, stop="bc")) == [("a", "stop")]


def test_a_full_context_ends_one_fork_alone():
    forking = tiny.playing(
        wb.Fork([wb.Splice("b" * 9), wb.Splice("c" * 3), wb.Splice("d")]),
        wb.Sample(bias={0: 50}),
        wb.Sample(bias={0: 50}),
    )
    assert results(tiny.uniform(context_length=6).run(forking, "aa")) == [
        ("bbbb", "context_full"),
        ("ccca", "context_full"),
        ("daa", "stop"),
    ]


def test_forks_copy_the_controller_and_share_what_is_heavy(llama):
    model, lm = llama

    class Tree(wb.Controller):
        def __init__(self):
            self.seen, self.heavy = [], [lm, lm.vocab, lm.vocab.eos]
            self.model, self.tokenizer = model, tiny.TOKENIZER

        def step(self, seq):
            self.seen.append(seq.branch[-1])
            if len(seq.branch) < 3:
                return wb.Fork(2)
            seq.variables[seq.branch] = self
            return wb.Stop()

    original = Tree()
    run = lm.run(original, "the")
    assert [output.branch for output in run.outputs] == [(0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1)]
    for branch, twin in run.variables.items():
        assert twin.seen == list(branch)
        assert twin.model is model
        assert twin.tokenizer is tiny.TOKENIZER
        assert all(a is b for a, b in zip(twin.heavy, original.heavy, strict=True))
    assert original.seen == []


def test_a_class_can_say_how_it_is_copied():
    class Locked(wb.Controller):
        def __init__(self):
            self.lock = threading.Lock()

        def step(self, seq):
            return wb.Fork(2) if len(seq.branch) == 1 else wb.Stop()

    class Sharing(Locked):
        def copy(self):
            return self

    with pytest.raises(wb.ControllerError, match=r"Locked cannot be copied.*override its copy"):
        tiny.uniform().run(Locked())
    assert len(tiny.uniform().run(Sharing()).outputs) == 2


def test_forks_are_one_batch_and_advance_in_fixed_rounds():
    def step(seq):
        seq.variables.setdefault("order", []).append(seq.branch[0])
        return wb.Sample() if len(seq.generated) < 2 else wb.Stop()

    roomy, tight = tiny.uniform(), tiny.uniform(kv_tokens=4, step_tokens=1)
    for lm in (roomy, roomy, tight):
        run = lm.run(tiny.controller(step), "a", n=3, seed=0)
        assert run.variables["order"] == [0, 1, 2] * 3
        assert run.timings.batch_size.tolist()[:2] == [3, 3]


def test_a_deadlock_says_who_waits_for_what():
    lm = tiny.uniform()
    stuck = tiny.playing(wb.Sample(), wb.Fork([wb.Wait("x"), wb.Wait("y", "z"), wb.Stop()]))
    with pytest.raises(
        wb.ControllerError, match=r"0\.0 waits for 'x'; branch 0\.1 waits for 'y', 'z'"
    ):
        lm.run(stuck)
    assert [output.finish_reason for output in lm.last_run.outputs] == ["error", "error", "stop"]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda seq: wb.Fork(2), "more than 5000 branches"),
        (lambda seq: wb.Fork(10**9), "more than 5000 branches"),
        (lambda seq: wb.Fork(1), "without getting longer"),
        (lambda seq: wb.Splice(""), "without getting longer"),
        (lambda seq: wb.Splice("a", backtrack=1), "without getting longer"),
        (lambda seq: wb.Splice(backtrack=1) if seq.generated else wb.Sample(), "without getting"),
    ],
)
@pytest.mark.slow
def test_a_runaway_controller_is_stopped(step, cause):
    lm = tiny.uniform()
    with pytest.raises(wb.LimitError, match=cause):
        lm.run(tiny.controller(step), "a")
    assert lm.last_run.outputs[-1].finish_reason == "error"
    assert len(lm.generate(max_tokens=2).text) == 2


def test_limits_can_be_changed_and_a_growing_branch_is_not_stalled():
    lm, limits = tiny.uniform(), wb.Limits(branches=2, stalled_actions=5)
    growing = tiny.controller(lambda seq: wb.Splice("a"))
    assert results(lm.run(growing, limits=limits)) == [("a" * 128, "length")]
    with pytest.raises(wb.LimitError, match="more than 2"):
        lm.generate(n=3, limits=limits)


def test_an_exception_keeps_its_cause_and_the_partial_trace():
    lm = tiny.uniform()
    failing = tiny.controller(lambda seq: wb.Sample() if len(seq.generated) < 3 else {}["key"])
    with pytest.raises(wb.ControllerError, match=r"Steps\.step raised KeyError: 'key'") as caught:
        lm.run(failing, n=2)
    assert isinstance(caught.value.__cause__, KeyError)
    assert [(len(text), reason) for text, reason in results(lm.last_run)] == [(3, "error")] * 2
    assert (lm.last_run.steps.kind == "sampled").sum() == 6
    assert "KeyError" in lm.last_run.error
    lm.engine.check()


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: None, "must return a Sample"),
        (lambda: wb.Sample, r"write Sample\(\)"),
        (lambda: wb.Sample(np.ones(5, dtype=bool)), "5 entries, but the vocabulary has 6"),
        (lambda: wb.Sample([0, 1]), r"vocab\.only"),
        (lambda: wb.Sample(bias=[1.0]), "6 numbers"),
        (lambda: wb.Sample(bias={0: math.nan}), "NaN"),
        (lambda: wb.Sample(bias={9: 1}), "out of range"),
        (lambda: wb.Splice([6]), "out of range"),
        (lambda: wb.Splice("z"), "cannot spell"),
        (lambda: wb.Splice(backtrack=3), "cannot drop 3 tokens from a sequence of 2"),
        (lambda: wb.Splice(backtrack=-1), "backtrack"),
        (lambda: wb.Fork(0), "at least 1"),
        (lambda: wb.Fork(["a", "b"]), "list of actions"),
        (lambda: wb.Wait(), "names"),
    ],
)
def test_a_bad_action_is_named(action, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        tiny.uniform().run(tiny.controller(lambda seq: action()), "ab")


def test_only_instances_can_be_run():
    with pytest.raises(wb.InputError, match=r"write Playing\(\)"):
        tiny.uniform().run(type(tiny.playing()))
    with pytest.raises(wb.InputError, match=r"expected a wb\.Controller"):
        tiny.uniform().run("a prompt")


class Reward:
    def __init__(self, models):
        self.models = models

    def score(self, text):
        return len(text)


@pytest.mark.parametrize(
    ("hold", "find"),
    [
        (lambda module: module.forward, lambda held: held.__self__),
        (lambda module: functools.partial(print, module), lambda held: held.args[0]),
        (lambda module: Reward([module]).score, lambda held: held.__self__.models[0]),
    ],
)
def test_a_copy_shares_a_module_inside_a_callable_but_not_one_in_a_list(hold, find):
    module, controller = torch.nn.Linear(2, 2), tiny.playing()
    controller.held, controller.heads = hold(module), [torch.nn.Linear(2, 2)]
    twin = controller.copy()
    assert find(twin.held) is module
    assert twin.held is not controller.held
    assert twin.heads[0] is not controller.heads[0]
