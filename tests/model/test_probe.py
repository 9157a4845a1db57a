"""The parity probe lets rounding pass, and nothing else."""

import pytest
import tiny
import torch

import workbench as wb
from workbench.model import fused, linear, probe

pytestmark = pytest.mark.slow


def scale_norms(monkeypatch, factor, only_in=None):
    norm = fused.Norm.__call__

    def wrong(self, x):
        return norm(self, x) * (factor if only_in in (None, x.dtype) else 1)

    monkeypatch.setattr(fused.Norm, "__call__", wrong)


def wrap(model, **options):
    return wb.from_transformers(model, tiny.TOKENIZER, **options)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen3", "gpt2"])
def test_16_bit_arithmetic_keeps_the_fused_runner(kind, dtype):
    model = tiny.tiny_model(kind)
    lm = wrap(model, dtype=dtype)
    assert (lm.engine.runner.kind, lm.engine.runner.dtype_name) == ("fused", dtype)
    assert lm.sequence([5]).logprobs().dtype == torch.float32
    tiny.assert_runs_as(lm, model, 0.15)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_fault_far_below_the_noise_is_caught(dtype, monkeypatch):
    scale_norms(monkeypatch, 1.002)
    with pytest.warns(wb.WorkbenchWarning, match="logits differ.*Using the packed runner"):
        wrap(tiny.tiny_model(), dtype=dtype)


@pytest.mark.parametrize(("dtype", "factor"), [(torch.bfloat16, 1.1), (torch.float16, 1.02)])
def test_a_fault_of_one_type_alone_is_caught(dtype, factor, monkeypatch):
    scale_norms(monkeypatch, factor, only_in=dtype)
    with pytest.raises(wb.ModelError, match="logits differ"):
        wrap(tiny.tiny_model(), dtype=dtype, runner="fused")


@pytest.fixture
def tf32(monkeypatch):
    """Products that round their operands to 10 bits, as a GPU's do under TF32."""
    product = torch.nn.functional.linear

    def rounded(x):
        return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    monkeypatch.setattr(linear, "has_onednn", lambda: False)
    monkeypatch.setattr(
        torch.nn.functional, "linear", lambda x, w, b=None: product(rounded(x), rounded(w), b)
    )
    return tiny.tiny_model(hidden_size=128, intermediate_size=256, num_hidden_layers=6)


def test_tf32_keeps_the_fused_runner_because_its_noise_is_measured(tf32, monkeypatch):
    assert wrap(tf32).engine.runner.kind == "fused"
    monkeypatch.setattr(probe, "_NOISE_DRAWS", 0)
    with pytest.raises(wb.ModelError, match="logits differ"):
        wrap(tf32, runner="fused")


def test_a_fault_is_caught_under_tf32(tf32, monkeypatch):
    scale_norms(monkeypatch, 1.02)
    with pytest.raises(wb.ModelError, match="logits differ"):
        wrap(tf32, runner="fused")


@pytest.mark.real
def test_a_real_model_in_bfloat16_is_fused_unless_the_runner_is_wrong(monkeypatch):
    assert wb.load(tiny.SMOLLM, device="cpu", dtype="bfloat16").engine.runner.kind == "fused"
    scale_norms(monkeypatch, 1.002)
    with pytest.raises(wb.ModelError, match="logits differ"):
        wb.load(tiny.SMOLLM, device="cpu", dtype="bfloat16", runner="fused")


@pytest.mark.parametrize(
    ("mixing", "outcome"),
    [
        (lambda out: out.mean(1, keepdim=True), pytest.raises(wb.ModelError, match="not causal")),
        (lambda out: out.cumsum(1), pytest.warns(wb.WorkbenchWarning, match="logits differ")),
    ],
    ids=["later tokens", "earlier tokens"],
)
def test_no_noise_excuses_a_hook_that_mixes_tokens(mixing, outcome, monkeypatch):
    monkeypatch.setattr(probe, "_NOISE_MARGIN", 1e6)
    model = tiny.tiny_model()
    model.model.layers[0].register_forward_hook(lambda module, args, out: out - mixing(out))
    with outcome:
        wrap(model, dtype="bfloat16")


def test_no_noise_excuses_layers_that_scale_by_the_whole_pass(monkeypatch):
    monkeypatch.setattr(probe, "_NOISE_MARGIN", 1e6)
    model = tiny.tiny_model()
    model.model.layers[0].mlp.act_fn = torch.nn.Softmax(dim=1)
    with pytest.raises(wb.ModelError, match="not causal"):
        wrap(model)
