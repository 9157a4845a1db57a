"""The compiled decoding step, against transformers and against its twin in torch."""

import numpy as np
import pytest
import tiny
import torch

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
def test_a_compiled_step_gives_transformers_logprobs(kind, monkeypatch):
    model, rng, calls = tiny.tiny_model(kind), np.random.default_rng(0), []
    prompt = rng.integers(5, 300, 9).tolist()
    steps = [[rng.integers(5, 300, rng.integers(1, 4)) for _ in range(3)] for _ in range(5)]
    decode = decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *given: calls.append(1) or decode(*given))
    compiled = logprobs_along(tiny.quiet_lm(model), prompt, steps)
    assert len(calls) == len(steps)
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
