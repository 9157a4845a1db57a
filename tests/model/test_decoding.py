"""The compiled decoding step, against transformers and against its twin in torch."""

import numpy as np
import pytest
import tiny
import torch

import workbench as wb
from workbench import jit
from workbench.model import attention_kernels, decoding, kernels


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


@pytest.fixture
def compiled_passes(monkeypatch):
    """The number of rows in each pass that the compiled loops have run."""
    rows, run = [], decoding.CompiledBlocks.__call__

    def counted(self, batch, *others):
        rows.append(len(batch.tokens))
        return run(self, batch, *others)

    monkeypatch.setattr(decoding.CompiledBlocks, "__call__", counted)
    return rows


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.slow
def test_compiled_passes_give_transformers_logprobs(kind, compiled_passes, monkeypatch):
    model, rng = tiny.tiny_model(kind, head_dim=16), np.random.default_rng(0)
    prompt = rng.integers(5, 300, 70).tolist()
    steps = [[rng.integers(5, 300, rng.integers(1, 4)) for _ in range(3)] for _ in range(5)]
    compiled = logprobs_along(tiny.quiet_lm(model), prompt, steps)
    assert compiled_passes[1:] == [70, *(sum(map(len, step)) for step in steps)]
    monkeypatch.setattr(decoding, "can_run", lambda _: False)
    twin = logprobs_along(tiny.quiet_lm(model), prompt, steps)
    for (tokens, ours), (_, theirs) in zip(compiled, twin, strict=True):
        tiny.assert_close(ours, tiny.cold(model, tokens)[-1])
        tiny.assert_close(ours, theirs, 2e-5)


@pytest.mark.slow
def test_compiled_passes_in_chunks_on_a_growing_pool_with_16_bit_weights(compiled_passes):
    model = tiny.tiny_model(head_dim=16).bfloat16().float()
    lm = tiny.quiet_lm(model, step_tokens=20)
    for seed in range(12):
        prompt = np.random.default_rng(seed).integers(5, 300, 3 + 7 * seed).tolist()
        tiny.assert_close(lm.sequence(prompt).logprobs(), tiny.cold(model, prompt)[-1])
    assert sum(compiled_passes) > 400


@pytest.mark.parametrize(
    ("heads", "kv_heads", "dim"), [(9, 3, 64), (2, 2, 80), (7, 1, 16), (4, 2, 128)]
)
@pytest.mark.slow
def test_attention_is_a_softmax_over_each_rows_slots_in_any_group(heads, kv_heads, dim):
    rng = np.random.default_rng(dim)
    table = rng.normal(size=(400, 2 * kv_heads, dim)).astype(np.float32)
    for _ in range(10):
        stem, paths = rng.integers(400, size=rng.integers(1, 200)), []
        for _ in range(rng.integers(1, 20)):
            shared = stem[: rng.choice([0, len(stem) // 2, len(stem), len(stem)])]
            paths.append([*shared, *rng.integers(400, size=rng.integers(not len(shared), 9))])
        qkv = rng.normal(size=(len(paths), heads + 2 * kv_heads, dim)).astype(np.float32) * 3
        ends, slots = np.cumsum(list(map(len, paths))), np.concatenate(paths)
        bounds = np.stack([ends - list(map(len, paths)), ends], 1)
        alone = np.array([(row, row + 1, 0) for row in range(len(paths))])
        found, apart = np.empty((2, len(paths), heads, dim), np.float32)
        groups = attention_kernels.group_rows(slots, bounds)
        attention_kernels.attend(qkv, table, slots, bounds, groups, 0.2, found)
        attention_kernels.attend(qkv, table, slots, bounds, alone, 0.2, apart)
        assert np.array_equal(found, apart)
        for row, path in enumerate(paths):
            keys, values = torch.tensor(table[path]).double().transpose(0, 1).chunk(2)
            queries = torch.tensor(qkv[row, :heads, None]).double()
            expected = torch.nn.functional.scaled_dot_product_attention(
                queries, keys, values, scale=0.2, enable_gqa=True
            )
            np.testing.assert_allclose(found[row], expected[:, 0], atol=3e-5)


def test_forks_are_grouped_and_unrelated_rows_are_not():
    paths = [[1, 2, 3, 4], [1, 2, 3, 5], [1, 2, 3, 6], [1, 7, 8, 9], [10, 11, 12, 13]]
    bounds = np.array([(4 * row, 4 * row + 4) for row in range(5)])
    groups = attention_kernels.group_rows(np.concatenate(paths), bounds)
    assert groups.tolist() == [[0, 3, 3], [3, 4, 4], [4, 5, 4]]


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
    model = tiny.tiny_model(head_dim=16)
    mlp = model.model.layers[1].mlp
    mlp.gate_proj, mlp.up_proj = (torch.nn.Linear(32, 20, bias=False) for _ in range(2))
    mlp.down_proj = torch.nn.Linear(20, 32, bias=False)
    assert_decodes(model, wb.from_transformers(model, tiny.TOKENIZER, runner="fused"))


def test_loops_that_disagree_with_torch_are_dropped_with_a_warning(monkeypatch):
    model, run = tiny.tiny_model(head_dim=16), decoding.CompiledBlocks.__call__
    monkeypatch.setattr(decoding.CompiledBlocks, "__call__", lambda *given: run(*given) * 1.01)
    with pytest.warns(wb.WorkbenchWarning, match="disagree with torch"):
        assert_decodes(model, tiny.quiet_lm(model))


def test_a_function_with_nowhere_to_be_cached_is_still_compiled():
    function = jit.compiled(eval("lambda x: x + 1"))  # Numba has no folder for code without a file
    assert function(1) == 2
    assert function.signatures
