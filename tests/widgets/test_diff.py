"""The first divergence of two runs, and its cause."""

import pytest
import tiny

import workbench as wb

ODDS = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1}
LM, OTHER = (wb.toy("abcd", lambda _, odds=odds: odds) for odds in (ODDS, ODDS | {"d": 3}))


def generate(prompt="a", lm=LM, **options):
    return lm.generate(prompt, **{"seed": 0, "max_tokens": 40} | options)


def branched():
    run = generate()
    return run.branch(5, "a" if run.text[4] != "a" else "b")


CASES = {
    "prompt": (lambda: generate("b"), "The prompts differ"),
    "ending": (lambda: generate(max_tokens=3), "B ended here (length)"),
    "chosen": (branched, "B was branched here"),
    "forced": (lambda: LM.run(tiny.playing(wb.Splice("dd")), "a", seed=0), "B forced 'd'"),
    "mask": (lambda: generate(constraint=wb.Regex("[abc]+")), "In B: The constraint refuses 'd'"),
    "model": (lambda: generate(lm=OTHER), "they give 'a' 40.0% and 10.3%"),
    "stage": (lambda: generate(sampler=[wb.TopK(3)]), "In B: TopK(k=3) removed 'd'"),
    "noise": (lambda: generate(seed=1), "the seeds are 0 and 1"),
    "weights": (lambda: generate(sampler=[wb.Temperature(0.2)]), "but the odds were not"),
}


@pytest.mark.parametrize("cause", CASES)
def test_the_cause_is_the_one_thing_that_was_changed(cause):
    make, words = CASES[cause]
    a, b = generate(), make()
    found = wb.DiffLab(a, b).divergence
    x, y = (run.steps.text.tolist() for run in (a, b))
    assert x[: found.position] == y[: found.position]
    assert x[: found.position + 1] != y[: found.position + 1]
    assert found.cause == wb.DiffLab(b, a).divergence.cause == cause
    assert words in found.sentence


def test_equal_runs_have_no_divergence_and_branches_of_one_run_have_noise():
    assert wb.DiffLab(generate(), generate()).divergence is None
    run = generate(n=2)
    assert "the branches are 0 and 1" in str(wb.DiffLab(run, run).divergence)


def test_a_loaded_run_does_not_guess_what_became_of_a_token_it_did_not_keep(tmp_path):
    lm = tiny.quiet_lm(tiny.tiny_model())
    a, b = (generate("the", lm, sampler=stages) for stages in ([wb.Temperature(9)], [wb.TopK(2)]))
    assert wb.DiffLab(a, b).divergence.cause == "stage"
    b.save(tmp_path / "b.run")
    assert wb.DiffLab(a, wb.Run.load(tmp_path / "b.run")).divergence.cause == "unknown"


@pytest.mark.parametrize("outputs", [(0, 1), (0,), 0, (-1, 0)])
def test_only_outputs_can_be_compared(outputs):
    with pytest.raises(wb.InputError, match="output"):
        wb.DiffLab(generate(), generate(), outputs)


@pytest.mark.parametrize("order", [1, -1])
def test_a_prompt_that_one_run_rewrote_is_not_called_another_prompt(order):
    lm = wb.toy(["is", " Par", " Paris"], lambda text: {" Paris" if text == "is" else "is": 1})
    plain, name = generate("is Par", lm), "B" if order == 1 else "A"
    back = lm.run(tiny.playing(wb.Splice("is", backtrack=1)), "is Par")
    healed, went_back = (
        wb.DiffLab(*[plain, other][::order]).divergence
        for other in (generate("is Par", lm, heal=True), back)
    )
    assert (healed.cause, went_back.cause) == ("healing", "forced")
    assert f"Healing in {name} took back ' Par', and wrote ' Paris'" in healed.sentence
    assert f"{name} went back into the prompt" in went_back.sentence
    assert wb.DiffLab(plain, generate("isis Par", lm, heal=True)).divergence.cause == "prompt"
