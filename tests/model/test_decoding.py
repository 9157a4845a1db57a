"""The compiled decoding step, against transformers and against its twin in torch."""

import numpy as np
import pytest
import tiny
import torch

import workbench as wb
from workbench import jit
from workbench.model import decoding, kernels


def logprobs_along(lm, prompt, steps):
    """Forks of unlike lengths, some of which add several tokens in a step."""
    first = lm.sequence(prompt)
    first.logprobs()
    forks, found = [first.fork() for _ in steps[0]], []
    for step in steps:
        for fork, tokens in zip(forks, step, strict=True):
            fork.append(tokens)
        requests = [fork.request() for fork in forks]
        lm.engine.step()
        found += [(f.tokens, r.logprobs()) for f, r in zip(forks, requests, strict=True)]
    return found


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.slow
def test_a_compiled_step_gives_transformers_logprobs(kind, monkeypatch):
    model, rng, calls = tiny.tiny_model(kind), np.random.default_rng(0), []
    prompt = rng.integers(5, 300, 9).tolist()
    steps = [[rng.integers(5, 300, rng.integers(1, 4)) for _ in range(3)] for _ in range(5)]
    decode = decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *given: calls.append(1) or decode(*given))
    compiled = logprobs_along(tiny.quiet_lm(model), prompt, steps)
    assert len(calls) == 1 + len(steps)
    monkeypatch.setattr(decoding, "suits", lambda *_: False)
    twin = logprobs_along(tiny.quiet_lm(model), prompt, steps)
    for (tokens, ours), (_, theirs) in zip(compiled, twin, strict=True):
        tiny.assert_close(ours, tiny.cold(model, tokens)[-1])
        tiny.assert_close(ours, theirs, 1e-5)


def test_the_gate_is_silu_over_the_whole_range_and_keeps_nan():
    gates = torch.cat([torch.linspace(-200, 200, 4001), torch.tensor([torch.nan, torch.inf])])
    out = np.empty((1, len(gates)), np.float32)
    kernels.gate(torch.cat([gates, torch.full_like(gates, 2)])[None].numpy(), out)
    expected = 2 * torch.nn.functional.silu(gates)
    np.testing.assert_allclose(out[0], expected, rtol=1e-5, atol=1e-20)


def assert_decodes(model, lm):
    for tokens, found in logprobs_along(lm, [5, 6, 7], [[[8], [9]], [[10], [11]]]):
        tiny.assert_close(found, tiny.cold(model, tokens)[-1])


def test_layers_of_unlike_widths_are_left_to_torch():
    model = tiny.tiny_model()
    mlp = model.model.layers[1].mlp
    mlp.gate_proj, mlp.up_proj = (torch.nn.Linear(32, 20, bias=False) for _ in range(2))
    mlp.down_proj = torch.nn.Linear(20, 32, bias=False)
    assert_decodes(model, wb.from_transformers(model, tiny.TOKENIZER, runner="fused"))


def test_loops_that_disagree_with_torch_are_dropped_with_a_warning(llama, monkeypatch):
    decode = decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *given: decode(*given) * 1.01)
    with pytest.warns(wb.WorkbenchWarning, match="disagree with torch"):
        assert_decodes(*llama)


def test_a_function_with_nowhere_to_be_cached_is_still_compiled():
    function = jit.compiled(eval("lambda x: x + 1"))  # Numba has no folder for code without a file
    assert function(1) == 2
    assert function.signatures
