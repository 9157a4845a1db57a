import gc
import math
import pickle
import sys

import pytest
import tiny

import workbench as wb
from workbench.trace import stopwatch
from workbench.trace.records import PHASES

WEIGHTS = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1}


def test_the_figures_of_one_draw_worked_by_hand():
    lm = wb.toy(WEIGHTS, lambda text: WEIGHTS)
    action = wb.Sample(~lm.vocab.only([0]), sampler=[wb.TopK(2), wb.Temperature(0.5), wb.Greedy()])
    run = lm.run(tiny.playing(action), "d")
    row = run.steps.iloc[-1]
    assert (row.parent, row.bytes, row.kind, row.position, row.mask_size) == (
        0,
        b"b",
        "sampled",
        1,
        5,
    )
    entropy = -sum(p * math.log(p) for p in WEIGHTS.values())
    assert [row.logprob, row.sampled_logprob, row.entropy, row.mask_kept] == pytest.approx(
        [math.log(0.3), 0, entropy, 0.6]
    )
    assert row.stages == (
        ("TopK(k=2)", 2, pytest.approx(5 / 6)),
        ("Temperature(t=0.5)", 2, 1),
        ("Greedy()", 1, pytest.approx(9 / 13)),
    )
    assert [text for text, _ in row.top] == list("abcd")
    assert [text for text, _ in row.top_masked] == list("bcd")
    masked = [math.exp(c.masked_logprob) for c in run.records[-1].candidates]
    assert masked == pytest.approx([0, 3 / 6, 2 / 6, 1 / 6])


def test_a_token_is_backtracked_only_if_no_branch_keeps_it():
    fork = wb.Fork([wb.Splice("c", backtrack=2), wb.Splice("d", backtrack=1)])
    run = tiny.uniform().run(tiny.playing(wb.Splice("ab"), fork), "d")
    rows = run.steps.iloc[1:][["text", "parent", "backtracked"]].values.tolist()
    assert rows == [["a", 0, False], ["b", 1, True], ["c", 0, False], ["d", 1, False]]


def test_a_drawn_eos_is_in_the_trace_and_goes_with_its_branch():
    async def main(seq):
        await seq.gen()
        seq.append("a")
        seq.rewind(2)
        await seq.gen()

    steps = tiny.reciting("a").run(tiny.script(main)).steps
    assert steps.query("text == '<eos>'").backtracked.tolist() == [True, False]


def test_following_the_parents_gives_each_output():
    draws = [wb.Sample()] * 3
    run = tiny.uniform().run(
        tiny.playing(*draws, wb.Fork(3), wb.Splice("a", 1), *draws), "abc", n=2
    )
    for output in run.outputs:
        record, tokens = run.records[output.last_record], []
        while record.kind != "prompt":
            tokens.insert(0, record.token)
            record = run.records[record.parent]
        assert tokens == output.tokens


def test_each_phase_gets_its_own_time_and_they_add_up(monkeypatch):
    now = [0.0]
    for module in (stopwatch, sys.modules["workbench.engine.step"]):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])

    def taking(seconds, result):
        now[0] += seconds
        return result

    lm = wb.toy("a", lambda text: taking(100, {"a": 1}))
    action = wb.Sample(sampler=lambda logits, context: taking(10, logits))
    run = lm.run(tiny.controller(lambda seq: taking(1, action)), max_tokens=2)
    assert run.timings[["controller", "sampling", "forward", "wall"]].values.tolist() == [
        [1, 10, 100, 111],
        [2, 10, 100, 112],
    ]
    assert run.timings[list(PHASES)].values.sum() == run.usage.seconds == now[0]
    assert (run.usage.time_to_first_token, run.usage.tokens_per_second) == (111, 2 / 223)


def test_a_steps_batch_and_tokens():
    forking = tiny.playing(wb.Sample(), wb.Fork([wb.Splice("a"), wb.Splice("bb")]), wb.Sample())
    timings = tiny.uniform().run(forking, "abcd").timings
    counts = timings[["batch_size", "forward_passes", "computed_tokens", "reused_tokens"]]
    assert counts.values.tolist() == [[1, 1, 4, 0], [2, 1, 4, 9]]


def test_prints_are_kept_with_their_step_and_still_shown(capsys):
    def step(seq):
        print(seq.branch[0], len(seq.generated))
        return wb.Sample() if len(seq.generated) < 2 else wb.Stop()

    run = tiny.uniform().run(tiny.controller(step), n=2)
    assert [entry[:3] for entry in run.printed] == [
        (step, (branch,), f"{branch} {step}\n") for step in range(3) for branch in range(2)
    ]
    assert run.steps.printed.tolist() == ["", "0 0\n", "1 0\n", "0 1\n0 2\n", "1 1\n1 2\n"]
    assert capsys.readouterr().out == "".join(entry.text for entry in run.printed)


def deep_size(value, seen):
    if id(value) in seen or isinstance(value, type):
        return 0
    seen.add(id(value))
    return sys.getsizeof(value) + sum(deep_size(part, seen) for part in gc.get_referents(value))


@pytest.mark.slow
def test_a_token_takes_under_2_kb_and_the_run_is_plain_data():
    lm = tiny.quiet_lm(tiny.tiny_model(vocab_size=20_000))
    stages = [wb.Temperature(0.8), wb.TopK(50), wb.TopP(0.9), wb.MinP(0.01)]
    masked = tiny.controller(lambda seq: wb.Sample(seq.vocab.where(bytes.isalpha)))
    run = lm.run(masked, "a", sampler=stages, max_tokens=80, seed=0)
    assert deep_size(run, set()) / 80 < 2048
    assert pickle.loads(pickle.dumps(run)).steps.equals(run.steps)


def test_without_a_trace_the_outputs_and_usage_are_the_same():
    program = tiny.playing(wb.Splice("ab"), wb.Fork(2), wb.Sample(), wb.Sample())
    traced, bare = (tiny.uniform().run(program, seed=0, trace=t) for t in (True, False))
    assert [(o.tokens, o.logprobs) for o in bare.outputs] == [
        (o.tokens, o.logprobs) for o in traced.outputs
    ]
    assert bare.usage.computed_tokens == traced.usage.computed_tokens
    assert (bare.records, len(bare.steps), len(bare.timings)) == ([], 0, 0)
    assert list(bare.steps.columns) == list(traced.steps.columns)


def test_a_run_prints_as_readable_text_that_cannot_drive_a_terminal():
    async def main(seq):
        seq.variables["answer"] = await seq.gen()

    lines = str(tiny.reciting("one\n", "\x1b[2Jtwo").run(tiny.script(main))).splitlines()
    assert lines[0].startswith("toy | 1 branch | 3 sampled, 0 forced | ")
    assert lines[1:4] == ["-- branch 0 (eos)", "one", r"\x1b[2Jtwo"]
    assert lines[5].startswith("answer = 'one")
