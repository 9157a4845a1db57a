import asyncio
import copy
import math

import pytest
import tiny

import workbench as wb


def run(main, lm=None, prompt="", **options):
    return (lm or tiny.uniform()).run(tiny.script(main), prompt, seed=0, **options)


@pytest.mark.parametrize(("keep_stop", "text"), [(False, "xa"), (True, "xab")])
def test_a_stop_inside_a_token_is_cut_out_of_the_sequence(keep_stop, text):
    async def main(seq):
        seq.variables["value"] = await seq.gen(stop="b", keep_stop=keep_stop)
        seq.append("x")

    result = run(main, tiny.reciting("x", "abc", extra="ab"))
    assert (result.variables["value"], result.text) == (text, text + "x")
    assert copy.deepcopy(result.variables["value"]).finish_reason == "stop"


def test_labels_and_rewinding():
    async def main(seq):
        seq.append("a")
        early = seq.label()
        seq.append("bc")
        late, fork = seq.label(), seq.fork()
        seq.rewind(early)
        seq.append("dd")
        seq.rewind(1)
        seq.variables["since"] = seq.text_since(early), fork.text_since(early)
        with pytest.raises(wb.InputError, match="rewound past"):
            seq.rewind(late)

    result = run(main)
    assert result.variables["since"] == ("d", "bc")
    assert [output.text for output in result.outputs] == ["ad", "abc"]


def test_gathered_forks_run_as_one_batch():
    async def main(seq):
        forks = seq.fork(5)
        seq.variables["texts"] = await wb.gather(*(fork.gen(max_tokens=6) for fork in forks))

    result = run(main)
    assert [output.text for output in result.outputs] == ["", *result.variables["texts"]]
    assert len(set(result.variables["texts"])) == 5
    assert result.timings.batch_size.tolist() == [5] * 6


def test_one_script_uses_two_models():
    other = tiny.reciting("x", "y", prompt="?")

    async def main(seq):
        second = seq.open("?", lm=other)
        _, answer = await wb.gather(seq.gen(max_tokens=2), second.gen())
        seq.variables["answer"] = answer

    result = run(main)
    assert result.variables["answer"] == result.outputs[1].text == "xy"
    assert result.steps.parent.isna().sum() == 2


def test_waiting_for_another_branch():
    async def reader(seq):
        await seq.wait("word")
        seq.append(seq.variables["word"])

    async def writer(seq):
        seq.variables["word"] = await seq.gen(max_tokens=3)

    async def main(seq):
        await wb.gather(reader(seq), writer(seq.fork()))

    result = run(main)
    assert result.text == result.outputs[1].text != ""


def test_a_script_can_hand_its_sequence_to_a_controller():
    def step(seq):
        if len(seq.generated) == 2:
            return wb.Stop()
        return wb.Splice("cd"[seq.branch[-1]]) if seq.generated else wb.Fork([wb.Splice("b")] * 2)

    async def main(seq):
        seq.append("aaa")
        seq.fork()
        for end in await seq.run(tiny.controller(step)):
            end.append("a")

    assert [output.text for output in run(main).outputs] == ["aaabca", "aaa", "aaabda"]


def test_logprobs_and_scores_leave_the_sequence_alone_and_score_what_was_forced():
    lm = wb.toy("ab", lambda text: {"a": 0.9, "b": 0.1} if text.endswith("a") else {"a": 1, "b": 1})

    async def main(seq):
        seq.append("ab")
        seq.variables["scores"] = await seq.score(["aa", [1], ""])
        seq.append("a")
        seq.variables["next"] = (await seq.logprobs()).exp()[:2].tolist()
        seq.append("a")

    result = run(main, lm)
    assert result.variables["scores"] == pytest.approx([math.log(0.45), math.log(0.5), 0])
    assert result.variables["next"] == pytest.approx([0.9, 0.1])
    expected = [math.log(0.5), math.log(0.1), math.log(0.5), math.nan]
    assert result.outputs[0].logprobs == pytest.approx(expected, nan_ok=True)


def test_select_scores_whole_options_and_says_so():
    lm = wb.toy("ab", lambda text: {"b": 1} if text else {"a": 0.6, "b": 0.4})
    chosen = lm.select("", ["bbbbb", "a"])
    assert (chosen, chosen.mode) == ("a", "score")
    assert chosen.scores == pytest.approx({"a": math.log(0.6), "bbbbb": math.log(0.4)})
    assert "mode='score'" in repr(chosen)
    assert lm.select("", ["a", "bbbbb"], mode="mean") == "bbbbb"


def test_greedy_selection_follows_the_first_token():
    table = {"": {"a": 0.6, "b": 0.4}, "a": {"a": 0.1, "b": 0.9}, "b": {"a": 0.2, "b": 0.8}}
    lm = wb.toy("ab", lambda text: table.get(text, {"a": 1}))
    assert lm.select("", ["aa", "bb"]) == "bb"
    chosen = lm.select("", ["bb", "aa"], mode="greedy")
    assert (chosen, chosen.mode) == ("aa", "greedy")
    assert lm.select("", ["a", "ab"], mode="greedy") == "ab"
    assert lm.select("", ["aa", "a"], mode="greedy") == "a"
    assert lm.select("", ["aab", "b"], mode="greedy") == "b"  # the other is impossible


@pytest.mark.parametrize(
    ("options", "mode"), [([], "score"), ("ab", "score"), (["a", ""], "mean"), (["a"], "best")]
)
def test_a_bad_selection_is_refused(options, mode):
    with pytest.raises(wb.InputError):
        tiny.uniform().select("a", options, mode=mode)


def test_the_runs_options_are_defaults_of_each_gen_and_never_cut_forced_text():
    async def main(seq):
        await seq.gen(max_tokens=10, sampler=[])
        seq.append("dddddd")
        await seq.gen()

    assert run(main, sampler=[wb.Greedy()], max_tokens=3).text[10:] == "ddddddaaa"


@pytest.mark.parametrize(
    ("tokens", "stop", "text"), [(["aE", "ND", "!b"], "END!", "a"), (["x);"], [";", ")"], "x")]
)
def test_a_stop_inside_a_token_whose_start_cannot_be_spelled(tokens, stop, text):
    async def main(seq):
        value = await seq.gen(stop=stop)
        assert (value, seq.text, value.logprobs) == (text, text, [0] * len(tokens))
        with pytest.raises(wb.InputError, match="cannot go on"):
            seq.append(tokens[0])

    assert run(main, tiny.reciting(*tokens)).text == text


def test_a_label_is_refused_in_another_vocabulary():
    async def main(seq):
        seq.open("ab", lm=tiny.uniform("dcba")).rewind(seq.label())

    with pytest.raises(wb.InputError, match="another sequence"):
        run(main, prompt="ab")


def test_an_error_in_a_gather_can_be_caught_and_the_sequences_go_on():
    async def failing(seq):
        await seq.gen(max_tokens=2)
        raise KeyError

    async def main(seq):
        with pytest.raises(KeyError):
            await wb.gather(seq.gen(max_tokens=50), failing(seq.fork()))
        with pytest.raises(wb.SamplerError):
            await seq.gen(sampler=lambda logits, context: None)
        seq.variables["length"] = len(seq.generated)
        seq.variables["more"] = await seq.gen(max_tokens=2)

    result = run(main)
    assert len(result.variables["more"]) == 2
    assert len(result.text) == result.variables["length"] + 2 < 10


async def _twice_at_once(seq):
    await wb.gather(seq.gen(), seq.gen())


async def _sleeps(seq):
    await asyncio.sleep(0)


async def _splices_for_ever(seq):
    while True:
        seq.append("a")


async def _forks_for_ever(seq):
    while True:
        seq = seq.fork(2)[0]


async def _gathers_a_list(seq):
    await wb.gather([1, 2])


async def _raises(seq):
    raise ValueError("mine")


@pytest.mark.parametrize(
    ("main", "cause"),
    [
        (_twice_at_once, "already being written"),
        (_sleeps, "nothing from asyncio"),
        (_splices_for_ever, "without getting longer"),
        (_forks_for_ever, "branches"),
        (_gathers_a_list, r"gather\(\*calls\)"),
        (_raises, r"Main\.main raised ValueError: mine"),
        (lambda seq: None, "async def"),
        (lambda seq: seq.wait("never"), "deadlock"),
        (lambda seq: seq.gen(n=2), "no option 'n'"),
    ],
)
def test_a_bad_script_is_told_why(main, cause):
    lm = tiny.uniform(context_length=50)
    with pytest.raises(wb.WorkbenchError, match=cause):
        run(main, lm, limits=wb.Limits(branches=100, stalled_actions=100))
    assert lm.last_run.error
    assert len(lm.generate(max_tokens=2).text) == 2


def test_a_sequence_cannot_be_written_after_its_run():
    async def main(seq):
        seq.variables["seq"] = seq.effect(lambda: seq)

    with pytest.raises(wb.ControllerError, match="has ended"):
        run(main).variables["seq"].append("a")
