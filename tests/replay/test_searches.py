"""Explaining and branching the tokens that a search took. The oracle is the toy's own table."""

import math
import random

import pytest
import tiny

import workbench as wb
from controllers import SMC, BeamSearch, SpeculativeDecoding, StochasticBeam, awrs

LETTERS = "abcdefghijkl"


def table(text):
    rng = random.Random(text)
    weights = {token: 0.05 + rng.random() for token in [*LETTERS, "<eos>"]}
    return {token: weight / sum(weights.values()) for token, weight in weights.items()}


@pytest.fixture
def lm():
    return wb.toy(LETTERS, table)


def taken(run):
    return [record for record in run.records if record.taken]


def texts_of(run, output):
    return [record.text for record in run.path(output.last_record)[1:]]


@pytest.mark.parametrize("search", [BeamSearch(3, length_penalty=0), BeamSearch(4, 0, groups=2)])
def test_a_beams_score_is_that_of_the_tokens_that_it_really_took(lm, search):
    run, rng = lm.run(search, "a", max_tokens=4), random.Random(0)
    assert {record.kind for record in taken(run)} == {"forced"}
    for record in taken(run):
        token = rng.choice([*LETTERS, "<eos>"])
        branched = run.branch(record, token)
        changed = branched.records[record.id]
        assert (changed.text, changed.kind, changed.parent) == (token, "chosen", record.parent)
        for output in [*branched.outputs, *branched.pruned]:
            texts = texts_of(branched, output)
            steps = (table("a" + "".join(texts[:i]))[text] for i, text in enumerate(texts))
            assert output.annotations["score"] == pytest.approx(sum(map(math.log, steps)), abs=1e-4)


@pytest.mark.parametrize(
    "search", [BeamSearch(2), StochasticBeam(3), SMC(3, proposal=awrs), SpeculativeDecoding()]
)
def test_branching_with_the_same_token_changes_nothing_and_with_another_writes_it(lm, search):
    options = {"constraint": wb.Regex("[ab]{5,}"), "sampler": [wb.Temperature(3)]}
    run = lm.run(search, "abababab", max_tokens=6, seed=3, **options)
    assert taken(run)
    for record in taken(run):
        same = run.branch(record, record.token)
        assert [(o.text, o.branch) for o in same.outputs] == [
            (o.text, o.branch) for o in run.outputs
        ]
        if record.text != "<eos>":
            assert run.branch(record, 1 - record.token).records[record.id].token == 1 - record.token


def test_a_stochastic_beam_scores_a_changed_token_as_it_does_when_it_takes_it_itself(lm):
    def scores(run):
        return {o.text: o.annotations["score"] for o in run.outputs}

    every = scores(lm.run(StochasticBeam(13), "a", max_tokens=1, seed=0))
    run = lm.run(StochasticBeam(1), "a", max_tokens=1, seed=0)
    for letter in LETTERS:
        assert scores(run.branch(1, letter)) == {letter: pytest.approx(every[letter])}


def test_a_second_change_keeps_the_first_and_a_text_takes_several_places(lm, tmp_path):
    search = BeamSearch(1)
    lm.run(search, "a", max_tokens=5, constraint=wb.Regex("[a-k]{5}")).save(tmp_path / "a.run")
    run = wb.Run.load(tmp_path / "a.run").attach(lm, search)
    twice = run.branch(1, "k").branch(3, "jih")
    assert (twice.text[0], twice.text[2:]) == ("k", "jih")
    with pytest.raises(wb.InputError, match="constraint refuses 'l'"):
        run.branch(2, "l")


def test_take_returns_the_token_that_was_written(lm):
    async def main(seq):
        writer = seq.writer()
        await writer.look()
        seq.variables["took"] = writer.last_token, writer.take(0), writer.last_token

    run = lm.run(tiny.script(main), "a")
    assert (run.variables["took"], run.branch(1, "c").variables["took"]) == (
        (None, 0, 0),
        (None, 2, 2),
    )


@pytest.mark.parametrize("sampler", [None, [wb.TopK(3)]])
def test_why_gives_every_tokens_probability_and_what_removed_it(lm, sampler):
    run = lm.run(BeamSearch(2), "a", max_tokens=3, constraint=wb.Regex("[a-j]+"), sampler=sampler)
    record, odds = taken(run)[0], table("a")
    kept = sorted("abcdefghij", key=odds.get)[-3 if sampler else 0 :]
    for letter in LETTERS:
        verdict = run.why(record, letter)
        expected = "constraint" if letter in "kl" else None if letter in kept else "TopK(k=3)"
        assert verdict.probability == pytest.approx(odds[letter], abs=1e-5)
        assert (verdict.removed_by, verdict.can_branch) == (expected, letter not in "kl")
        assert f"the search took {record.text!r}" in str(verdict)


def test_a_search_on_another_model_is_noticed(lm):
    run, other = lm.run(BeamSearch(1), "a", max_tokens=3), tiny.uniform(LETTERS)
    with pytest.raises(wb.ReplayError, match="the replay left the run"):
        run.attach(other, BeamSearch(1)).branch(1, "b")


@pytest.mark.parametrize("search", [BeamSearch(3), StochasticBeam(3)])
def test_a_beam_that_is_given_a_token_which_a_stage_removed_is_pruned(lm, search):
    run = lm.run(search, "a", max_tokens=2, sampler=[wb.TopK(2)], seed=0)
    branched = run.branch(int(run.steps.query("taken").index[0]), min(LETTERS, key=table("a").get))
    assert "the stages removed its token" in [output.pruned for output in branched.pruned]
    assert all(output.annotations["score"] > -math.inf for output in branched.outputs)
