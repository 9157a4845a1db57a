import math
import random
import threading

import numpy as np
import pytest
import tiny
import torch
import transformers as hf

import workbench as wb


class Noisy(hf.LogitsProcessor):
    def __call__(self, input_ids, scores):
        chosen = torch.randint(4, ()) + np.random.randint(4) + random.randrange(4)
        scores[0, chosen % 4] += 99
        return scores


class Counting(hf.LogitsProcessor):
    def __init__(self):
        self.lengths = []

    def __call__(self, input_ids, scores):
        self.lengths.append(input_ids.shape[1])
        return scores


def test_processors_and_their_lists_are_stages_as_they_are():
    lm = wb.toy("abc", lambda text: {"a": 3, "b": 2, "c": 1})
    expected = lm.generate("a", sampler=[wb.NoRepeatNGram(2), wb.Greedy()]).text
    own = [hf.NoRepeatNGramLogitsProcessor(2), hf.TopKLogitsWarper(1)]
    for sampler in (own, hf.LogitsProcessorList(own), [hf.LogitsProcessorList(own), wb.TopK(5)]):
        run = lm.generate("a", sampler=sampler)
        assert run.text == expected
        names = [stage.name for stage in run.records[-1].stages]
        assert names[:2] == ["NoRepeatNGramLogitsProcessor", "TopKLogitsWarper"]
    assert lm.run(tiny.playing(wb.Sample(sampler=own[1]))).text == "a"


def test_a_processor_that_sets_itself_up_on_first_use_runs_and_replays():
    class Lazy(hf.LogitsProcessor):
        def __call__(self, input_ids, scores):
            self.zeros = torch.zeros_like(scores)
            return scores + self.zeros

    sampler = [hf.NoBadWordsLogitsProcessor([[0], [1, 2]]), Lazy()]
    lm = tiny.uniform()
    run = lm.generate("dd", sampler=sampler, max_tokens=40, seed=0)
    assert "a" not in run.text
    assert "bc" not in run.text
    assert run.branch(run.records[-1], "d").text == run.text[:-1] + "d"


def test_a_function_on_batches_is_wrapped_by_hand():
    def reverse(input_ids, scores):
        return scores.flip(1)

    stage = wb.ProcessorStage(reverse)
    assert (repr(stage), wb.distribution(stage, [0, -math.inf]).tolist()) == ("reverse", [0, 1])
    with pytest.raises(wb.SamplerError, match=r"shape \(1, 2\), not \(2,\)"):
        wb.distribution(wb.ProcessorStage(lambda input_ids, scores: scores[0]), [0, 0])


def test_global_randomness_in_a_processor_comes_from_the_seed_and_is_put_back():
    def states():
        return torch.get_rng_state().tolist(), repr(np.random.get_state()), random.getstate()

    def text(seed):
        return tiny.uniform().generate(sampler=Noisy(), max_tokens=20, seed=seed).text

    before, first = states(), text(0)
    assert states() == before
    torch.rand(1), np.random.rand(), random.random()
    assert text(0) == first != text(1)
    assert len(set(first)) > 1


numpy_noise = np.random.laplace


def test_a_background_run_leaves_the_global_generators_to_their_owner():
    inside, go_on = threading.Event(), threading.Event()

    def numbers():
        return float(torch.rand(1)), np.random.rand(), random.random()

    def from_seed():
        torch.manual_seed(5), np.random.seed(5), random.seed(5)

    def waiting(input_ids, scores):
        inside.set()
        go_on.wait(60)
        return scores

    from_seed()
    expected = [numbers(), numbers()]
    from_seed()
    handle = tiny.uniform().submit(sampler=wb.ProcessorStage(waiting), max_tokens=2)
    inside.wait(60)
    during = numbers()
    go_on.set()
    handle.result(60)
    assert [during, numbers()] == expected


@pytest.mark.parametrize(
    "noise",
    [
        lambda: torch.rand(6),
        lambda held=torch.randn: held(6),
        lambda held=random.random: torch.tensor([held() for _ in range(6)]),
        lambda: torch.tensor(numpy_noise(size=6)),
        lambda: torch.distributions.Gamma(torch.ones(6), 1).sample(),
        lambda: torch.tensor(np.random.standard_t(3, 6)),
        lambda: torch.tensor([random.gauss(0, 1) for _ in range(6)]),
    ],
)
def test_a_random_processor_writes_the_same_in_the_background(noise):
    stage = wb.ProcessorStage(lambda input_ids, scores: scores + 9 * noise())
    lm, options = tiny.uniform(), {"sampler": stage, "max_tokens": 20, "seed": 0}
    assert lm.submit(**options).result(60).text == lm.generate(**options).text


def test_a_processor_that_keeps_state_is_refused_unless_it_is_allowed(llama):
    with pytest.raises(wb.SamplerError, match=r"Counting changed its attribute 'lengths'.*allow_"):
        tiny.uniform().generate(sampler=Counting())
    log = Counting()
    tiny.uniform().generate("ab", sampler=wb.ProcessorStage(log, allow_state=True), max_tokens=3)
    assert log.lengths == [2, 3, 4]
    with pytest.raises(wb.InputError, match="keeps state"):
        llama[1].generate(sampler=hf.UnbatchedClassifierFreeGuidanceLogitsProcessor(2, llama[0]))


CONFIGS = [
    {},
    {"do_sample": True},
    {"do_sample": True, "top_k": 0, "temperature": 0.6, "top_p": 0.8, "repetition_penalty": 1.4},
    {"do_sample": True, "temperature": 1.5, "top_h": 0.9, "top_k": 30, "top_p": 0.97}
    | {"min_p": 0.02, "typical_p": 0.9, "epsilon_cutoff": 0.02, "eta_cutoff": 0.05},
    {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "sequence_bias": [[[7], 4.0]]},
    {"do_sample": True, "bad_words_ids": [[2], [5], [9, 8]], "suppress_tokens": [11, 12]},
    {"do_sample": True, "min_new_tokens": 3, "exponential_decay_length_penalty": (1, 1.3)},
    {"do_sample": True, "min_length": 5, "forced_eos_token_id": 2, "remove_invalid_values": True},
    {"do_sample": True, "forced_bos_token_id": 4, "begin_suppress_tokens": [6, 7]},
    {"do_sample": True, "begin_suppress_tokens": [6, 7], "renormalize_logits": True},
    {"do_sample": True, "encoder_repetition_penalty": 2.0, "encoder_no_repeat_ngram_size": 2},
    {"watermarking_config": hf.WatermarkingConfig(bias=3.0, greenlist_ratio=0.5, hashing_key=5)},
    {"do_sample": True, "watermarking_config": hf.WatermarkingConfig(seeding_scheme="selfhash")},
]


@pytest.mark.parametrize("settings", CONFIGS, ids=lambda settings: "+".join(settings)[-40:])
@pytest.mark.parametrize("prompt", [[9], [9, 7, 9]])
@pytest.mark.slow
def test_a_configs_stages_give_the_distributions_that_generate_uses(settings, prompt):
    model = tiny.tiny_model()
    # Where top-k is not the subject it is off, so that a change to any token shows.
    everything = {"top_k": 0} if len(settings) > 2 and "do_sample" in settings else {}
    config = hf.GenerationConfig(max_new_tokens=6, eos_token_id=2, **everything | settings)
    stages = wb.stages_from_config(config, ignore=["max_new_tokens"])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config.update(output_scores=True, output_logits=True, return_dict_in_generate=True)
        theirs = model.generate(torch.tensor([prompt]), generation_config=config)
    tokens = theirs.sequences[0].tolist()
    for step, (raw, scores) in enumerate(zip(theirs.logits, theirs.scores, strict=True)):
        context = wb.StageContext(tokens[: len(prompt) + step], len(prompt), None, 0, None)
        logits = raw[0].clone()
        for stage in stages:
            logits = stage(logits, context)
        expected = scores[0] if config.do_sample else wb.Greedy()(scores[0], context)
        tiny.assert_close(logits.softmax(-1), expected.softmax(-1), 1e-5)


def test_a_config_becomes_our_own_stages_and_a_dict_will_do():
    settings = {"top_p": 0.9, "temperature": 0.7, "repetition_penalty": 1.1, "do_sample": True}
    expected = [wb.RepetitionPenalty(1.1), wb.Temperature(0.7), wb.TopK(50), wb.TopP(0.9)]
    assert wb.stages_from_config(settings) == expected
    assert wb.stages_from_config(hf.GenerationConfig(**settings, num_beams=1)) == expected
    assert wb.stages_from_config(tiny.tiny_model().generation_config) == [wb.Greedy()]


def test_a_configs_stages_use_the_models_eos_and_survive_saving(tmp_path):
    lm = wb.toy("a", lambda text: {"a": 0.1, "<eos>": 0.9})
    stages = wb.stages_from_config({"min_new_tokens": 3})
    run = lm.generate("aaaaa", sampler=stages)
    assert (run.text, run.records[-1].stages[0].name) == ("aaa", "min_new_tokens(3)")
    run.save(tmp_path / "a.run")
    assert wb.Run.load(tmp_path / "a.run").settings["sampler"] == stages


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        (hf.GenerationConfig(num_beams=4), r"num_beams=4 \(beam search.*ignore=\['num_beams'\]"),
        (hf.GenerationConfig(max_new_tokens=9, guidance_scale=2), "max_tokens=.*guidance"),
        (hf.GenerationConfig(my_own=1), "my_own=1"),
        ({"penalty_alpha": 0.6, "top_k": 4}, "penalty_alpha"),
        ({"watermarking_config": hf.SynthIDTextWatermarkingConfig(3, [1, 2])}, "SynthID"),
        ({"do_sample": True, "top_p": 2}, "TopP's p"),
        ({"min_new_tokens": -1}, "min_new_tokens"),
        ({"bad_words_ids": [5]}, "wrong form"),
        ("gpt2", "expected a GenerationConfig"),
    ],
)
def test_no_setting_is_dropped_in_silence(config, problem):
    with pytest.raises(wb.InputError, match=problem):
        wb.stages_from_config(config)


def test_sampling_settings_without_do_sample_are_warned_of():
    with pytest.warns(wb.WorkbenchWarning, match="leaves out temperature"):
        assert wb.stages_from_config({"temperature": 0.5}) == [wb.Greedy()]


def test_a_config_given_as_the_sampler_is_pointed_to_the_call():
    with pytest.raises(wb.InputError, match="stages_from_config"):
        tiny.uniform().generate(sampler=hf.GenerationConfig())
