"""`speculate=True` changes when logits come, and nothing else."""

import functools
import random

import pytest
import tiny
import torch

import controllers as c
import workbench as wb
from workbench.generation.guessing import Guesser

PROMPT = "the cat sat on the mat and the cat sat on the mat and the"
OPTIONS = {"max_tokens": 24, "seed": 0, "ignore_eos": True}


def often_copies(logits, context):
    """Favours what followed the last token before, so that some guesses are right and some not."""
    history = context.history
    if history[-1] in history[:-1]:
        logits[history[history.index(history[-1]) + 1]] += 8
    return logits


@functools.cache
def model(kind="llama"):
    sizes = {"max_position_embeddings": 512} if kind != "mamba2" else {}
    return tiny.tiny_model(kind, **sizes, **({"head_dim": 16} if kind == "llama" else {}))


def both(call, kind="llama", **sizes):
    """The call without and with guesses, each on an empty cache. They must write the same."""
    lms = [tiny.quiet_lm(model(kind), **sizes) for _ in range(2)]
    plain, guessed = call(lms[0], speculate=False), call(lms[1], speculate=True)
    lms[1].engine.check()
    assert (guessed.outputs and guessed.error) is None
    assert guessed.variables.keys() == plain.variables.keys()
    for one, other in zip(guessed.records, plain.records, strict=True):
        same = ("token", "branch", "step", "kind", "backtracked", "mask_size")
        assert [getattr(one, name) for name in same] == [getattr(other, name) for name in same]
        assert one.logprob == pytest.approx(other.logprob, abs=1e-4, nan_ok=True)
        assert [lens.token for lens in one.lens] == [lens.token for lens in other.lens]
    assert [output.tokens for output in guessed.outputs] == [o.tokens for o in plain.outputs]
    assert plain.usage.guessed_tokens == 0
    return plain, guessed


def generating(prompt=PROMPT, **options):
    options = {"sampler": often_copies, **OPTIONS, **options}
    return lambda lm, **speculate: lm.generate(prompt, **options, **speculate)


def test_a_text_that_repeats_takes_few_passes_and_the_usage_adds_up():
    calls = []
    lm = wb.toy("abc", lambda text: calls.append(text) or {"abc"[len(text) % 3]: 1})
    run = lm.generate("abc" * 9, max_tokens=60, speculate=True)
    usage = run.usage
    assert (run.text, usage.forward_passes < 15) == ("abc" * 20, True)
    assert usage.used_guesses == usage.guessed_tokens == 60 - usage.forward_passes
    assert (len(calls), usage.cached_tokens, usage.kv_reused) == (60, 0, 0)
    assert f"{usage.used_guesses} of {usage.guessed_tokens} guesses used" in str(run)


UP = torch.linspace(-1, 1, 32)
SEARCH = {"constraint": wb.Regex("[a-z ]{12,40}"), "ignore_eos": False}
READY_MADE = {
    "ASAp": (c.ASAp(3, 1), SEARCH),
    "BannedPhrases": (c.BannedPhrases(["cat sat"]), {}),
    "BeamSearch": (c.BeamSearch(2), {}),
    "BestOfN": (c.BestOfN(2), {}),
    "ContrastiveDecoding": (None, {}),
    "ContrastiveSearch": (c.ContrastiveSearch(2), {}),
    "DeepConf": (c.DeepConf(3, warmup=2, window=4, batch=1), {}),
    "DoLa": (c.DoLa([0]), {}),
    "EveryFourthUpper": (c.EveryFourthUpper(), {}),
    "Guidance": (c.Guidance(1.2), {}),
    "JoinedAnswers": (c.JoinedAnswers(" a", " b", " c", 12), {}),
    "ListOfFive": (c.ListOfFive(12), {}),
    "MinimumBayesRisk": (c.MinimumBayesRisk(2), {}),
    "MultipleChoice": (c.MultipleChoice(["cat sat", "mat"]), {}),
    "PowerSampling": (c.PowerSampling(1.5, 2, 12), {}),
    "ProbeSteering": (c.ProbeSteering(wb.Steering({0: UP}), 1, UP), {}),
    "QuotedAnswer": (c.QuotedAnswer(PROMPT, " the cat sat", PROMPT, 12), {}),
    "RejectionSampling": (c.RejectionSampling(batch=2), {}),
    "RunTools": (c.RunTools(), {}),
    "SelfConsistency": (c.SelfConsistency(2), {}),
    "SMC": (c.SMC(2), SEARCH),
    "SpeculativeDecoding": (c.SpeculativeDecoding(), {}),
    "StepSearch": (c.StepSearch(len, 1, 2, step_tokens=8), {}),
    "StochasticBeam": (c.StochasticBeam(2), {}),
    "ThinkingBudget": (c.ThinkingBudget(12, closing="<|end|>"), {}),
    "ToolCall": (c.ToolCall(), {}),
    "TwoLanguages": (c.TwoLanguages(), {}),
}


def test_every_ready_made_controller_is_tried():
    classes = {name: one for name in c.__all__ if isinstance(one := getattr(c, name), type)}
    programs = {name for name, one in classes.items() if issubclass(one, wb.Controller | wb.Script)}
    assert programs == READY_MADE.keys()


@pytest.mark.parametrize("name", READY_MADE)
@pytest.mark.slow
def test_a_ready_made_controller_writes_the_same(name, monkeypatch):
    program, options = READY_MADE[name]
    program = program or c.ContrastiveDecoding(tiny.quiet_lm(model("qwen3")))
    prompt = [{"role": "user", "content": PROMPT}] if name == "RunTools" else PROMPT
    written = []

    def call(lm, speculate):
        run = lm.run(
            program, prompt, sampler=often_copies, **OPTIONS | options, speculate=speculate
        )
        written.extend([token.token for token in run.path(r)] for r in run.records)
        return run

    def often_right(self, path, tokens, limit):
        """What the first run went on with, and then a wrong token."""
        longest = max((own for own in written if own[: len(tokens)] == tokens), key=len, default=[])
        return [*longest[len(tokens) :][:2], 77][:limit]

    monkeypatch.setattr(Guesser, "guess", often_right)
    usage = both(call)[1].usage
    # These two get their passes by scoring and by reading hidden states, which guess nothing.
    assert usage.used_guesses > 0 or name in ("MultipleChoice", "ContrastiveSearch")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n": 3},
        {"sampler": [often_copies, wb.Mirostat2(5), wb.TopP(0.9)]},
        {"constraint": wb.Regex("( cat sat on the (mat|log) and the)+")},
        {"constraint": wb.Regex("[a-z ]+"), "mask_schedule": "overlapped"},
        {"steering": wb.Steering({0: UP}), "layers": "all"},
        {"heal": True, "top_logprobs": 2, "score_forced": True},
    ],
)
@pytest.mark.slow
def test_options_write_the_same_with_no_more_passes(options):
    plain, guessed = both(generating(**options))
    assert guessed.usage.guessed_tokens > 0
    assert guessed.usage.forward_passes <= plain.usage.forward_passes
    assert guessed.usage.cached_tokens == plain.usage.cached_tokens


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("gemma2", {}),
        ("lfm2", {}),
        ("mamba2", {}),
        ("qwen3_5_text", {}),
        ("llama", {"kv_tokens": 42}),
        ("llama", {"step_tokens": 3}),
    ],
)
@pytest.mark.slow
def test_other_runners_and_small_pools_write_the_same_in_fewer_passes(kind, sizes):
    plain, guessed = both(generating(), kind, **sizes)
    assert guessed.usage.forward_passes < plain.usage.forward_passes


@pytest.mark.parametrize("seed", range(20))
def test_random_forks_and_rewinds_write_the_same_in_a_small_pool(seed):
    class Wandering(wb.Controller):
        needs_odds = bool(seed % 2)

        def step(self, seq):
            roll = seq.rng.random()
            if roll < 0.03 and len(seq.branch) < 3:
                return wb.Fork(2)
            if roll < 0.1:
                return wb.Splice("ab", backtrack=min(len(seq.generated), 2))
            return wb.Sample()

    def odds(text):
        return {"a": 1, "b": 1, "c": 1} | {"abc"[len(text) % 3]: 20}

    pool = random.Random(seed).choice([45, 60, 500])
    lms = [wb.toy("abc", odds, kv_tokens=pool) for _ in range(2)]
    plain, guessed = (
        lm.run(Wandering(), "abcabc", max_tokens=35, seed=seed, speculate=on)
        for lm, on in zip(lms, (False, True), strict=True)
    )
    lms[1].engine.check()
    assert guessed.steps.token.tolist() == plain.steps.token.tolist()
    assert guessed.usage.used_guesses <= guessed.usage.guessed_tokens


@pytest.mark.parametrize("pool", [70, 100, 130])
def test_runs_that_outgrow_the_pool_lose_no_kv_to_guesses(pool):
    def odds(text):
        return {"a": 1, "b": 1, "c": 1} | {"abc"[len(text) % 3]: 20}

    lm, prompts = wb.toy("abc", odds, kv_tokens=pool), ["abcabc", "bcabca", "cabcab"]
    runs = lm.map(prompts, max_tokens=40, seed=0, speculate=True)
    assert sum(run.usage.used_guesses for run in runs) > 0
    assert [run.usage.recomputed_tokens for run in runs] == [0, 0, 0]


@pytest.mark.parametrize(("count", "has_room"), [(4, True), (5, False)])
def test_only_a_batch_with_room_makes_guesses(count, has_room):
    """Each call has its own cache, since a row that the cache answers is in no batch."""
    options = {"max_tokens": 9, "seed": 0, "speculate": True}
    first, second = (wb.toy("abcdef", lambda text: {"a": 1}) for _ in range(2))
    branched = first.generate("a" * 9, n=count, **options)
    assert (branched.usage.guessed_tokens > 0) == has_room
    runs = second.map([letter + "a" * 9 for letter in "bcdef"[:count]], **options)
    assert [run.usage.guessed_tokens > 0 for run in runs] == [has_room] * count


def test_it_backs_off_while_guesses_miss_and_comes_back():
    def odds(text):
        """At first, always the letter that did not follow the longest earlier match."""
        for length in range(len(text) - 1 if len(text) < 300 else 0, 0, -1):
            if (start := text.rfind(text[-length:], 0, -1)) >= 0:
                return {"ab"[text[start + length] == "a"]: 1}
        return {"ab"[len(text) % 2]: 1}

    run = wb.toy("ab", odds).generate(max_tokens=400, speculate=True)
    computed = [step.computed_tokens for step in run.step_records]
    assert computed[:300] == [1] * 300  # though most of these follow a match of several tokens
    assert sum(map(bool, computed[350:])) < 12


def test_a_guess_that_the_model_fails_on_does_not_fail_the_run():
    def odds(text):
        if text.endswith("abcabcabcab"):
            raise KeyError(text)
        return {"d": 1} if len(text) > 9 else {"abc"[len(text) % 3]: 1}

    assert wb.toy("abcd", odds).generate("abcabcab", max_tokens=5, speculate=True).text == "caddd"


def test_a_runner_that_cannot_rewind_warns_and_makes_no_guesses():
    lm = tiny.quiet_lm(model(), runner="plain")
    with pytest.warns(wb.WorkbenchWarning, match="plain runner cannot rewind"):
        assert generating()(lm, speculate=True).usage.guessed_tokens == 0


def test_a_script_can_turn_it_on_for_one_stretch():
    async def main(seq):
        await seq.gen(max_tokens=20)
        await seq.gen(max_tokens=20, speculate=True)

    run = tiny.uniform("a").run(tiny.script(main), "a")
    passes = [step.forward_passes for step in run.step_records]
    assert (sum(passes[:20]), sum(passes[20:])) == (20, 3)
    with pytest.raises(wb.InputError, match="speculate"):
        tiny.uniform().generate(speculate=4)


@pytest.mark.parametrize("stored", [False, True])
def test_a_saved_run_keeps_the_option_and_the_counts_and_branches(stored, tmp_path):
    """`fixtures/version-6-guesses.run` is this run, saved."""
    lm = tiny.uniform("ab")
    run = lm.generate("ab" * 5, max_tokens=40, seed=0, speculate=True)
    run.save(tmp_path / "a.run")
    fixture = tiny.HERE / "fixtures" / "version-6-guesses.run"
    loaded = wb.Run.load(fixture if stored else tmp_path / "a.run")
    assert loaded.settings["speculate"] is True
    assert loaded.usage.guessed_tokens > loaded.usage.used_guesses > 0
    assert stored or loaded.usage == run.usage
    assert loaded.attach(lm).branch(20, run.records[20].token).text == run.text
    assert "speculate" not in lm.generate(max_tokens=1).settings
