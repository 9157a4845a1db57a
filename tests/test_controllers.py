"""The ready-made controllers, on a random model that gives them no help, and on the real one."""

import re

import pytest
import tiny

import controllers


@pytest.fixture(params=["random", pytest.param("real", marks=pytest.mark.real)])
def lm(request):
    if request.param == "real":
        return tiny.pretrained(tiny.SMOLLM)
    return tiny.quiet_lm(tiny.tiny_model(max_position_embeddings=512))


@pytest.mark.slow
def test_every_fourth_token_is_in_capitals(lm):
    run = lm.run(controllers.EveryFourthUpper(), "Here is a tweet:", seed=0, ignore_eos=True)
    upper = [lm.vocab[token].isupper() for token in run.outputs[0].tokens]
    assert len(upper) == 20
    assert all(upper[::4])
    assert not all(upper)


@pytest.mark.slow
def test_a_list_has_exactly_five_items(lm):
    run = lm.run(controllers.ListOfFive(item_tokens=8), "Five fruits:\n", seed=0)
    assert re.fullmatch("".join(rf"{number}\.[^\n]*\n" for number in range(1, 6)), run.text)
    assert (run.variables["result"], len(run.variables["items"])) == (run.text, 5)


@pytest.mark.slow
def test_the_second_language_does_not_see_the_first(lm):
    run = lm.run(controllers.TwoLanguages(), 'The phrase "good morning"', seed=0)
    assert run.text == f' in German is "{run.variables["German"]}"'
    dropped = b"".join(run.steps.query("backtracked").bytes).decode(errors="replace")
    assert dropped.startswith(f' in French is "{run.variables["French"]}')


def test_one_branch_waits_for_the_two_others(lm):
    run = lm.run(controllers.JoinedAnswers(sentence_tokens=18), "I moved to a city.", seed=0)
    first, second, conclusion = (run.variables[name] for name in ("first", "second", "conclusion"))
    assert [output.text for output in run.outputs] == [first + second + conclusion, first, second]
    assert first.startswith(" The best thing about it is")
