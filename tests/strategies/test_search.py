"""Searches against enumeration, and against transformers."""

import math

import pytest
import tiny
import torch
import transformers
from worlds import TANGLE, paths, tangled, valid_paths

import workbench as wb
from controllers import (
    BeamSearch,
    BestOfN,
    Guidance,
    MinimumBayesRisk,
    SelfConsistency,
    SpeculativeDecoding,
)

GREEDY = [wb.Greedy()]


def theirs(model, prompt, max_tokens, **options):
    eos = model.config.eos_token_id
    rows = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=max_tokens,
        do_sample=False,
        pad_token_id=eos,
        **options,
    )
    written = [row[len(prompt) :] for row in rows.tolist()]
    return [row[: row.index(eos)] if eos in row else row for row in written]


def assert_beams_agree(lm, model, prompt, width, penalty, max_tokens):
    run = lm.run(BeamSearch(width, penalty), prompt, max_tokens=max_tokens)
    options = {"num_beams": width, "num_return_sequences": width, "length_penalty": penalty}
    assert [o.tokens for o in run.outputs] == theirs(
        model, run.prompt.tokens, max_tokens, **options
    )
    assert run.usage.forward_passes <= max_tokens
    return run


@pytest.mark.parametrize("penalty", [0.0, 1.0, 2.0, -0.5])
@pytest.mark.slow
def test_beams_are_those_of_transformers_where_many_end_early(penalty):
    model = tiny.tiny_model(tie_word_embeddings=False)
    model.lm_head.weight.data[2] *= 4
    lm, reasons = tiny.quiet_lm(model), set()
    for width, prompt in enumerate(["the cat", "Hello there", "Answer:", "a"], 2):
        run = assert_beams_agree(lm, model, prompt, width, penalty, 14)
        reasons |= {output.finish_reason for output in run.outputs}
    assert "eos" in reasons


@pytest.fixture(scope="module")
def original():
    return transformers.AutoModelForCausalLM.from_pretrained(tiny.GPT2, dtype=torch.float32).eval()


@pytest.mark.real
def test_beam_search_on_gpt2_gives_the_tokens_of_transformers(gpt2, original):
    assert_beams_agree(gpt2, original, "Today is", 4, 1.0, 16)
    assert_beams_agree(gpt2, original, "Thanks for reading, and", 3, 0.0, 12)


@pytest.mark.real
@pytest.mark.parametrize("negative", [None, "A very sad day:"])
def test_guidance_on_gpt2_gives_the_tokens_of_transformers(gpt2, original, negative):
    run = gpt2.run(Guidance(2.0, negative), "Today, a dragon flew", max_tokens=16, sampler=GREEDY)
    ids = negative and torch.tensor([gpt2.vocab.encode(negative)])
    options = {"guidance_scale": 2.0, "negative_prompt_ids": ids}
    assert [run.outputs[0].tokens] == theirs(original, run.prompt.tokens, 16, **options)
    assert run.usage.forward_passes <= 16


@pytest.mark.real
def test_greedy_speculation_on_gpt2_gives_the_tokens_of_transformers(gpt2, original):
    prompt = "The cat sat on the mat. The dog sat on the log. The cat sat on"
    expected = theirs(original, gpt2.vocab.encode(prompt), 24)
    for draft in (None, wb.load("distilbert/distilgpt2")):
        run = gpt2.run(SpeculativeDecoding(draft), prompt, max_tokens=24, sampler=GREEDY)
        assert [run.outputs[0].tokens] == expected
        assert run.outputs[0].annotations["accepted"] > 8


def test_one_pass_verifies_a_whole_draft():
    lm = wb.toy("abc", lambda text: {"abc"[len(text) % 3]: 1})
    run = lm.run(SpeculativeDecoding(lookahead=5), "abcabcabc" * 2, max_tokens=40)
    assert (run.text, run.usage.forward_passes) == (("abc" * 14)[:40], 10)


@pytest.mark.parametrize("constrained", [False, True])
def test_a_beam_that_is_wide_enough_ranks_every_text(constrained):
    lm, truth = tangled(), valid_paths() if constrained else paths(3)
    options = {"constraint": wb.Regex(TANGLE)} if constrained else {"max_tokens": 3}
    run = lm.run(BeamSearch(64, length_penalty=0.5), **options)
    scores = {path: math.log(p) / len(path) ** 0.5 for path, p in truth.items()}
    ranked = sorted(scores, key=scores.get, reverse=True)
    assert [o.text for o in run.outputs] == ["".join(p).removesuffix("<eos>") for p in ranked]
    found = [output.annotations["score"] for output in run.outputs]
    assert found == pytest.approx([scores[path] for path in ranked], abs=1e-5)


def test_a_group_gives_up_a_token_when_the_penalty_outweighs_it():
    lm = wb.toy("abc", lambda _: {"a": 0.6, "b": 0.3, "c": 0.1})
    for diversity, texts in [
        (0.5, ["aa", "aa", "bb"]),
        (1.0, ["aa", "bb", "aa"]),
        (2, ["aa", "bb", "cc"]),
    ]:
        run = lm.run(BeamSearch(3, groups=3, diversity=diversity), max_tokens=2)
        assert sorted(output.text for output in run.outputs) == sorted(texts)
        assert run.outputs[0].annotations["score"] == pytest.approx(math.log(0.6))


def test_beams_that_fell_out_stay_in_the_trace_with_their_scores():
    run = tangled().run(BeamSearch(2), max_tokens=6)
    assert run.pruned
    assert all(lost.pruned and lost.annotations["score"] < 0 for lost in run.pruned)
    assert not run.steps.query("kind != 'prompt'").logprob.isna().any()


def test_best_of_n_takes_the_highest_mean_logprob_by_default():
    run = tangled().run(BestOfN(12), constraint=wb.Regex("[ab]{2}ab"), seed=0)
    means = [sum(o.logprobs) / len(o.logprobs) for o in [*run.outputs, *run.pruned]]
    assert (len(run.outputs), len(means), means[0]) == (1, 12, max(means))
    assert run.usage.forward_passes <= 4


def test_self_consistency_counts_answers_by_value():
    answers = {"So 1,000.": 2, "5+5=1000.0": 2, "3-4": 3, "no idea": 9}
    lm = wb.toy(answers, lambda text: {"<eos>": 1} if text else answers)
    run = lm.run(SelfConsistency(400), seed=0)
    votes = sum("000" in output.text for output in [*run.outputs, *run.pruned])
    assert run.outputs[0].annotations == {"answer": "1000", "score": votes / 400}


@pytest.mark.slow
def test_minimum_bayes_risk_prefers_the_consensus_to_the_mode():
    texts = {"zzzz": 4, "the cat": 2, "the cats": 2, "the cat sat": 2, "a cat": 1}
    lm = wb.toy(texts, lambda text: {"<eos>": 1} if text else texts)
    assert lm.run(MinimumBayesRisk(200), seed=0).text == "the cat"
    assert lm.run(MinimumBayesRisk(200, str.__eq__), seed=0).text == "zzzz"
