"""A hook that reads a pass's shape does what it does under transformers' `generate`."""

import peft
import pytest
import tiny
import torch
from changes import SLOPE

import workbench as wb

PROMPTS = [list(range(10, 40)), list(range(10, 41)), [*range(10, 35), 7]]
GREEDY = {"sampler": [wb.Greedy()], "max_tokens": 6, "ignore_eos": True}


def only_decoding(module, inputs, out):
    return out + 2 * SLOPE if out.shape[1] == 1 else out


def last_token(module, inputs, out):
    out[:, -1] += 2 * SLOPE


def far_position(module, inputs, out):
    if out.shape[1] > 20:
        out[:, 20] += 9 * SLOPE


def at_one_length(module, inputs, out):
    if out.size(1) == 30:
        return out + 9 * SLOPE
    return out


def fails_on_short_prompts(module, inputs, out):
    if out.shape[1] > 1:
        out[:, 20] += 9 * SLOPE


def hooked(hook):
    model = tiny.tiny_model()
    model.model.layers[0].mlp.register_forward_hook(hook)
    return model


def generated(model, prompt):
    """The oracle: transformers' tokens and their logprobs."""
    options = {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
    result = model.generate(torch.tensor([prompt]), max_new_tokens=6, **options)
    tokens = result.sequences[0, len(prompt) :].tolist()
    return tokens, torch.cat(result.logits).log_softmax(-1)[range(6), tokens]


def assert_generates(model, prompt, output):
    tokens, logprobs = generated(model, prompt)
    assert output.tokens == tokens
    tiny.assert_close(output.logprobs, logprobs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "hook", [only_decoding, last_token, far_position, at_one_length, fails_on_short_prompts]
)
def test_alone_in_a_batch_and_from_the_cache(hook):
    model = hooked(hook)
    with pytest.warns(
        wb.WorkbenchWarning, match=rf"({hook.__name__} .* reads the shape|short pass).*stepwise"
    ):
        lm = wb.from_transformers(model, tiny.TOKENIZER, kv_tokens=50, step_tokens=32)
    assert generated(model, PROMPTS[0])[0] != generated(tiny.tiny_model(), PROMPTS[0])[0]
    longer = PROMPTS[0] + generated(model, PROMPTS[0])[0][:3]
    for prompt in [*PROMPTS, longer]:
        for output in lm.generate(prompt, n=2, **GREEDY).outputs:
            assert_generates(model, prompt, output)
    lm.engine.evict()
    results = wb.sweep(lm, PROMPTS, {"greedy": GREEDY}, progress=False)
    for row, prompt in enumerate(PROMPTS):
        assert_generates(model, prompt, results.run(row).outputs[0])
    tokens, logprobs = generated(model, longer)
    lm.engine.evict()
    tiny.assert_close(lm.score(longer, [tokens])[0], logprobs.sum(), 1e-3)


def test_a_sequence_by_hand():
    model = hooked(last_token)
    sequence, (tokens, logprobs) = tiny.quiet_lm(model).sequence([5, 6]), generated(model, [5, 6])
    for token, expected in zip(tokens, logprobs, strict=True):
        tiny.assert_close(sequence.logprobs()[token], expected)
        sequence.append(token)


def test_a_patched_forward_that_reads_the_shape():
    model = tiny.tiny_model()
    mlp = model.model.layers[0].mlp
    mlp.forward = lambda x: only_decoding(mlp, x, type(mlp).forward(mlp, x))
    with pytest.warns(wb.WorkbenchWarning, match="reads the shape"):
        lm = wb.from_transformers(model, tiny.TOKENIZER)
    assert_generates(model, [5, 6], lm.generate([5, 6], **GREEDY).outputs[0])


@pytest.mark.slow
def test_under_an_adapter():
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    model = peft.get_peft_model(hooked(only_decoding), config).eval()
    assert_generates(model, [5, 6], tiny.quiet_lm(model).generate([5, 6], **GREEDY).outputs[0])


def test_a_hook_that_starts_to_matter_later():
    on = [False]
    model = hooked(lambda *given: only_decoding(*given) if on[0] else None)
    lm = wb.from_transformers(model, tiny.TOKENIZER)
    lm.generate([5, 6], **GREEDY)
    sequence, on[0] = lm.sequence([5, 6]), True
    with pytest.warns(wb.WorkbenchWarning, match="reads the shape"):
        run = lm.generate([5, 6], n=2, **GREEDY)
    assert_generates(model, [5, 6], run.outputs[1])
    tokens, logprobs = generated(model, [5, 6])
    sequence.append(tokens[:5])
    tiny.assert_close(sequence.logprobs()[tokens[5]], logprobs[5])


@pytest.mark.parametrize(
    "hook",
    [
        lambda _, __, out: out - (out @ SLOPE)[..., None] * SLOPE / out.shape[-1],
        lambda _, inputs, out: out.add_(inputs[0]),
        lambda _, __, out: out[0] + SLOPE,
        lambda _, __, out: (out.view(*out.shape[:2], 4, 8) * SLOPE[:4, None]).view(out.shape),
        lambda _, inputs, out: out * 2 if out.shape == inputs[0].shape else out,
        lambda _, __, out: out.__setitem__((..., 3), 0),
        lambda _, __, out: out.__setitem__(out[:, :, 0] > 0, 0),
    ],
)
def test_a_hook_that_treats_tokens_alike_is_still_packed(hook):
    model = hooked(hook)
    lm = wb.from_transformers(model, tiny.TOKENIZER)
    assert lm.engine.runner.kind == "packed"
    assert_generates(model, [5, 6], lm.generate([5, 6], n=2, **GREEDY).outputs[1])


def test_a_hook_that_counts_its_steps_is_warned_of():
    state = {"step": 0}

    def from_the_ninth(module, inputs, out):
        state["step"] = state["step"] + 1 if out.shape[1] == 1 else 0
        return out + SLOPE * (state["step"] > 8)

    with pytest.warns(wb.WorkbenchWarning) as caught:
        wb.from_transformers(hooked(from_the_ninth), tiny.TOKENIZER)
    assert "state.step counts passes" in str(caught[-1].message)


def test_refusals_give_the_true_reason():
    with pytest.raises(wb.ModelError, match=r"last_token \(line \d+\) reads the shape"):
        wb.from_transformers(hooked(last_token), tiny.TOKENIZER, runner="packed")
    with pytest.raises(wb.ModelError, match="draws random numbers"):
        wb.from_transformers(hooked(lambda _, __, out: torch.randn_like(out)), tiny.TOKENIZER)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "bloom", "mamba", "lfm2"])
def test_by_name_a_hook_that_records_sees_the_passes_of_generate(kind):
    model, seen = tiny.tiny_model(kind), []
    model.get_input_embeddings().register_forward_hook(lambda _, __, out: seen.append(out.shape[1]))
    run = wb.from_transformers(model, tiny.TOKENIZER, runner="stepwise").generate([5, 6], **GREEDY)
    assert seen == [2, 1, 1, 1, 1, 1]
    assert_generates(model, [5, 6], run.outputs[0])
