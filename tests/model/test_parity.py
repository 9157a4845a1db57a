"""Every runner against a cold transformers pass."""

import random

import pytest
import tiny
import torch
import transformers

import workbench as wb

pytestmark = pytest.mark.slow

CASES = [
    *((kind, "fused") for kind in ("llama", "mistral", "qwen2", "qwen3", "gpt2")),
    *((kind, "packed") for kind in ("llama", "mistral", "qwen3", "gpt2", "gemma2", "gemma3_text")),
    *((kind, "packed") for kind in ("gpt_neox", "gpt_oss", "phi3", "opt", "qwen2_moe")),
    *((kind, "plain") for kind in ("bloom", "falcon", "mamba", "lfm2", "llama4_text", "gemma2")),
    ("rwkv", "plain"),
    *((kind, "packed") for kind in tiny.HYBRIDS),
]


@pytest.mark.parametrize(("kind", "runner"), CASES)
@pytest.mark.parametrize("seed", [0, 1])
def test_random_forks_appends_rewinds_and_evictions(kind, runner, seed):
    model, rng = tiny.tiny_model(kind), random.Random(seed)
    sizes = {"kv_tokens": [48, 400][seed], "step_tokens": [7, 64][seed]}
    lm = tiny.quiet_lm(model, runner=runner, **sizes)
    if state := lm.engine.runner.bytes_per_checkpoint:
        lm = tiny.quiet_lm(model, runner=runner, state_bytes=[3, 12][seed] * state, **sizes)

    def some_tokens(most):
        return rng.choices(range(5, 9), k=rng.randint(1, most))  # few, so that paths meet

    sequences = [lm.sequence(some_tokens(20))]
    mirrors = [sequences[0].tokens]
    for _ in range(70):
        i = rng.randrange(len(sequences))
        match rng.choice(["fork", "new", "append", "append", "append", "rewind", "evict", "ask"]):
            case "fork":
                sequences.append(sequences[i].fork())
                mirrors.append(list(mirrors[i]))
            case "new":
                mirrors[i] = some_tokens(20)
                sequences[i] = lm.sequence(mirrors[i])
            case "append":
                tokens = some_tokens(rng.choice([1, 9]))[: 40 - len(mirrors[i])]
                sequences[i].append(tokens)
                mirrors[i] = mirrors[i] + tokens
            case "rewind":
                count = rng.randrange(len(mirrors[i]))
                sequences[i].rewind(count)
                mirrors[i] = mirrors[i][: len(mirrors[i]) - count]
            case "evict":
                lm.engine.evict(rng.randrange(30))
        asked = {i, *rng.choices(range(len(sequences)), k=rng.randrange(4))}
        requests = {j: sequences[j].request() for j in asked}
        while lm.engine.step():
            lm.engine.check()
        for j, request in requests.items():
            assert sequences[j].tokens == mirrors[j]
            tiny.assert_close(request.logprobs(), tiny.cold(model, mirrors[j])[-1], 2e-4)


@pytest.mark.parametrize(
    ("kind", "runner"),
    [CASES[0], ("mamba", "plain"), ("bloom", "plain")]
    + [(kind, "packed") for kind in ("gpt2", "mamba", "qwen3_5_text", "falcon_h1")],
)
def test_drawn_forced_and_scored_logprobs(kind, runner):
    model = tiny.tiny_model(kind)
    lm = tiny.quiet_lm(model, runner=runner, step_tokens=5)
    prompt = lm.sequence("the cat sat").tokens

    def expected(tokens):
        rows = tiny.cold(model, prompt + tokens)[len(prompt) - 1 : -1]
        return rows[range(len(tokens)), tokens]

    draw = wb.Sample(sampler=[wb.Temperature(2)])
    actions = (
        draw,
        wb.Fork(3),
        wb.Splice(" on the blue mat again"),
        draw,
        wb.Splice("x", 2),
        draw,
        draw,
    )
    for output in lm.run(tiny.playing(*actions), prompt, seed=0, ignore_eos=True).outputs:
        tiny.assert_close(output.logprobs, expected(output.tokens))
    options = [" on", " on the log and the mat", " on the mat", ""]
    totals = [expected(lm.vocab.encode(option)).sum() for option in options]
    tiny.assert_close(lm.score(prompt, options), torch.stack(totals), 5e-4)


def test_a_prompt_alone_and_among_others(llama):
    model, lm = llama
    rng = random.Random(0)
    prompts = [rng.choices(range(5, 300), k=length) for length in (1, 90, 3, 80, 17, 85, 60)]
    requests = [lm.sequence(prompt).request() for prompt in prompts]
    assert lm.engine.step().sequences == len(prompts)
    for prompt, request in zip(prompts, requests, strict=True):
        tiny.assert_close(request.logprobs(), tiny.quiet_lm(model).sequence(prompt).logprobs())
        tiny.assert_close(request.logprobs(), tiny.cold(model, prompt)[-1])


def test_backtracking_past_a_sliding_window():
    model = tiny.tiny_model("mistral")
    seq = tiny.quiet_lm(model).sequence([5])
    for token in range(10, 35):
        if token == 29:
            seq.rewind(5)
        seq.append(token)
        tiny.assert_close(seq.logprobs(), tiny.cold(model, seq.tokens)[-1])


@pytest.mark.real
@pytest.mark.parametrize(("name", "runner"), [(tiny.SMOLLM, "fused"), (tiny.GPT2, "fused")])
def test_real_models_agree_with_transformers(name, runner):
    lm = tiny.pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert lm.engine.runner.kind == runner
    prompt = lm.sequence(
        "The lighthouse keeper counted 17 ships, and wrote in her log. " * 40
    ).tokens
    assert len(prompt) > lm.engine.step_tokens
    for output in lm.generate(prompt, n=2, max_tokens=12, seed=0, ignore_eos=True).outputs:
        rows = tiny.cold(model, prompt + output.tokens)[len(prompt) - 1 :]
        tiny.assert_close(output.logprobs, rows[range(12), output.tokens], 2e-3)
        tiny.assert_close(lm.sequence(prompt + output.tokens).logprobs(), rows[-1], 2e-3)


@pytest.mark.real
def test_gpt2_gives_its_published_figures(gpt2):
    output = gpt2.generate("Today is", max_tokens=5, sampler=[wb.Greedy()]).outputs[0]
    assert output.tokens == [262, 1110, 618, 356, 460]
    assert output.logprobs == pytest.approx([-1.414, -2.609, -2.010, -1.859, -2.508], abs=1e-3)
