"""Branching with a text. The oracle is branching with one token after another."""

import itertools

import pytest
import tiny

import workbench as wb


def first_draw(run):
    return next(record for record in run.records if record.draw is not None)


@pytest.mark.parametrize("schedule", ["eager", "overlapped", "optimistic"])
def test_a_text_gives_what_its_tokens_give_one_by_one(schedule):
    lm = tiny.uniform("abc-")
    pattern = wb.Regex("[ab]--[abc]{2}-[abc]{3}")
    run = lm.generate("a", constraint=pattern, n=2, seed=1, mask_schedule=schedule)
    for letters in itertools.product("ab", "ac", "bc"):
        expected = run
        for index, letter in enumerate(letters):
            own = [r for r in expected.records if r.branch == (0,) and r.draw is not None]
            expected = expected.branch(own[index], letter)
        branched = run.branch(first_draw(run), "{}--{}{}".format(*letters))
        assert branched.text.startswith("{}--{}{}-".format(*letters))
        columns = ["branch", "bytes", "kind", "logprob"]
        assert branched.steps[columns].equals(expected.steps[columns])
        assert branched.outputs[1].text == run.outputs[1].text


def test_a_text_is_cut_into_other_tokens_where_a_mask_refuses_the_tokenizers():
    lm = tiny.uniform(["a", "b", "ab"])
    free = lm.generate("a", max_tokens=4, seed=0)
    assert free.branch(1, "aba").outputs[0].tokens[:2] == [2, 0]
    short = tiny.controller(lambda seq: wb.Sample(seq.vocab.only([0, 1])))
    masked = lm.run(short, "a", max_tokens=4, seed=0)
    assert masked.branch(1, "aba").outputs[0].tokens[:3] == [0, 1, 0]


def test_a_text_can_span_a_scripts_calls_and_end_in_a_stop_string():
    async def main(seq):
        seq.variables["one"] = str(await seq.gen(max_tokens=2))
        seq.append("-")
        seq.variables["two"] = str(await seq.gen(stop="cc", max_tokens=9))

    lm = tiny.uniform("abc-")
    run = lm.run(tiny.script(main), "a", seed=0)
    assert run.branch(first_draw(run), "ba-abcc").variables == {"one": "ba", "two": "ab"}


def test_a_run_with_a_text_can_be_saved_and_branched_after_it(tmp_path):
    lm = tiny.uniform()
    lm.generate("a", max_tokens=5, seed=0).branch(1, "dcb").save(tmp_path / "a.run")
    again = wb.Run.load(tmp_path / "a.run").attach(lm).branch(4, "ab")
    assert again.text == "dcbab"
    assert list(again.steps.kind) == ["prompt", *["chosen"] * 5]


@pytest.mark.parametrize(
    ("actions", "options", "message"),
    [
        ([wb.Splice("c")], {}, "after 'a', the run forces 'c'"),
        ([wb.Splice("b", backtrack=1)], {}, "after 'a', the run takes tokens back"),
        ([wb.Fork(2)], {}, "after 'a', the branch forks"),
        ([wb.Stop()], {}, "after 'a', a stop rule or the program ends the branch"),
        ([], {"stop": "ab"}, "after 'ab', a stop rule"),
        ([], {"max_tokens": 2}, "after 'ab', max_tokens is reached"),
        ([], {"constraint": wb.Regex("[ab]{2}")}, "after 'ab', the constraint allows nothing more"),
        ([], {"constraint": wb.Regex("[ab]{2}[ab]+")}, "after 'ab', the constraint refuses 'd': "),
        ([], {}, "after 'abd', the model gives 'e' no probability"),
    ],
)
def test_a_text_that_cannot_be_written_says_where_and_why(actions, options, message):
    lm = wb.toy("abcde", lambda _: dict.fromkeys("abcd", 1))
    run = lm.run(tiny.playing(wb.Sample(), *actions, *[wb.Sample()] * 5), "a", seed=0, **options)
    with pytest.raises(wb.InputError, match=message):
        run.branch(1, "abde")
    assert lm.last_run is run


def test_attach_can_make_room_for_a_longer_text():
    lm = tiny.uniform()
    run = lm.generate("a", max_tokens=2, seed=0)
    assert run.attach(lm, max_tokens=4).branch(1, "dcba").text == "dcba"


def test_a_healed_runs_text_starts_with_the_tail():
    lm = tiny.uniform(["a", "b", "ab", "c"])
    run = lm.generate("ca", heal=True, max_tokens=4, seed=0)
    assert run.branch(first_draw(run), "abc").text.startswith("bc")
    with pytest.raises(wb.InputError, match=r"healing mask leaves out 'b': .* write 'a' again"):
        run.branch(first_draw(run), "bc")


def test_a_character_is_its_ordinary_token_and_not_its_fallback_byte():
    tokenizer = tiny.sentencepiece_tokenizer()
    lm = tiny.quiet_lm(tiny.tiny_model(vocab_size=len(tokenizer)), tokenizer)
    single = tiny.controller(lambda seq: wb.Sample(seq.vocab.where(lambda data: len(data) == 1)))
    run = lm.run(single, "the", max_tokens=6, seed=0)
    at, ordinary = first_draw(run), tokenizer.convert_tokens_to_ids(list("▁the▁a"))
    assert run.branch(at, " the a").outputs[0].tokens == ordinary
    for character, token in zip(" the a", ordinary, strict=True):
        assert run.why(at, character).token == token
        assert run.branch(at, character).outputs[0].tokens[0] == token
