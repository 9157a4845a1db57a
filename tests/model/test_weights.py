"""Weights that are stored in fewer bits than they are computed in."""

import copy
import gc
import shutil
import sys

import psutil
import pytest
import tiny
import torch
import transformers
import xxhash
from torch.utils._python_dispatch import TorchDispatchMode

import workbench as wb
from workbench.fingerprint import fingerprint
from workbench.model import devices, products
from workbench.model.compact import CompactWeight
from workbench.model.products import Matrix
from workbench.widgets.formats import header_facts

pytestmark = pytest.mark.slow

read = transformers.AutoModelForCausalLM.from_pretrained


def load(folder, **options):
    return wb.load(folder, device="cpu", **options)


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_checkpoint_is_the_model_that_its_float32_copy_is(kind, dtype, tmp_path):
    model = tiny.tiny_model(kind)
    for index, parameter in enumerate(model.parameters()):  # some stay in float32, as in Qwen3.5
        parameter.data = parameter.data.to(dtype if index % 5 != 1 else torch.float32)
    lm = load(tiny.saved(model, tmp_path))
    wide = read(tmp_path, dtype=torch.float32, attn_implementation="eager")
    tiny.assert_runs_as(lm, wide)
    digests = (xxhash.xxh3_128_digest(p.detach().numpy().tobytes()) for p in wide.parameters())
    assert lm.engine.identity.weights == xxhash.xxh3_128_hexdigest(b"".join(sorted(digests)))
    other = tiny.quiet_lm(read(tmp_path, dtype=torch.float32))
    assert fingerprint(lm) == fingerprint(other)
    assert lm.engine.identity.structure == other.engine.identity.structure


class LargestFloat32(TorchDispatchMode):
    numbers = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if type(result) is torch.Tensor and result.dtype == torch.float32 and result.is_cpu:
            self.numbers = max(self.numbers, result.numel())
        return result


def float32_matrices():
    gc.collect()
    tensors = (one for one in gc.get_objects() if type(one) in (torch.Tensor, torch.nn.Parameter))
    return sum(
        one.dtype == torch.float32 and 4096 in one.shape[-2:] and one.numel() > 4096
        for one in tensors
    )


@pytest.mark.parametrize("runner", ["fused", "packed", "plain"])
@pytest.mark.parametrize("quantize", [None, "int8"])
def test_no_matrix_is_ever_widened_whole(runner, quantize, tmp_path, monkeypatch):
    monkeypatch.setattr(products, "_BLOCK_ON_A_CPU", 10_000)
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # other threads' tensors would not be seen
    tiny.saved(tiny.tiny_model(intermediate_size=4096).bfloat16(), tmp_path)
    before = float32_matrices()
    with LargestFloat32() as seen:
        lm = load(tmp_path, runner=runner, quantize=quantize)
        lm.generate([5, 6], max_tokens=3)
    assert 0 < seen.numbers < 32 * 4096
    assert float32_matrices() == before


@pytest.mark.skipif(sys.platform != "linux", reason="only there are pages given up")
def test_a_mapped_tensor_gives_up_its_pages_and_no_other_does(tmp_path):
    torch.ones(2**20).numpy().tofile(tmp_path / "ones")
    mapped, own = torch.from_file(str(tmp_path / "ones"), size=2**20), torch.ones(2**20)

    def resident():
        return sum(m.rss for m in psutil.Process().memory_maps() if str(tmp_path) in m.path)

    assert mapped.sum() == 2**20
    assert resident() == mapped.nbytes
    for tensor in (mapped, own):
        devices.discard(tensor)
    assert (resident(), own.sum()) == (0, 2**20)


@pytest.mark.parametrize("dtype", ["float32", "auto"])
def test_a_folder_can_be_written_over_while_its_model_runs(dtype, tmp_path):
    lm = load(tiny.saved(tiny.tiny_model().bfloat16(), tmp_path / "a"), dtype=dtype)
    before = lm.recipe().sequence([5, 6]).logprobs()
    other = tiny.saved(tiny.tiny_model(initializer_range=0.5).bfloat16(), tmp_path / "b")
    shutil.copyfile(other / "model.safetensors", tmp_path / "a" / "model.safetensors")
    assert torch.equal(lm.sequence([5, 6]).logprobs(), before)


def test_a_mask_is_no_sign_of_quantization():
    model = tiny.tiny_model().bfloat16()
    mask = torch.nn.Parameter(torch.ones(48, dtype=torch.bool), requires_grad=False)
    model.model.layers[0].mlp.up_proj.register_parameter("mask", mask)
    tiny.assert_runs_as(wb.from_transformers(model, tiny.TOKENIZER), copy.deepcopy(model).float())


def test_a_hook_gets_ordinary_weights_and_the_other_layers_stay_small():
    model, seen = tiny.tiny_model().bfloat16(), set()

    def hook(module, args, out):
        seen.add(type(module.down_proj.weight))
        return out + module.down_proj.weight[:, 3]

    model.model.layers[0].mlp.register_forward_hook(hook)
    lm = wb.from_transformers(model, tiny.TOKENIZER)
    tiny.assert_runs_as(lm, copy.deepcopy(model).float())
    assert seen == {torch.nn.Parameter}
    assert type(lm.engine.runner._model.model.layers[1].mlp.up_proj.weight) is CompactWeight


@pytest.mark.parametrize(
    "use",
    [
        lambda w: w.T[3],
        lambda w: w[torch.tensor([2, 0])],
        lambda w: torch.cat([w, w]).sum(0),
        lambda w: torch.tensor(w.tolist()),
        lambda w: torch.nn.functional.linear(torch.eye(16), weight=w),
        lambda w: (w.data.div_(2), w + 0)[1],
        lambda w: (w.__setitem__(1, 0.0), w + 0)[1],
        lambda w: (setattr(w, "data", torch.ones(8, 16)), w + 0)[1],
        lambda w: (copy.deepcopy(w).zero_(), w + 0)[1],
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_compact_weight_behaves_as_its_values(use, mode):
    numbers, scales = (
        torch.arange(-64, 64, dtype=torch.int8).view(8, 16),
        torch.arange(8.0)[:, None],
    )
    compact, plain = CompactWeight(Matrix(numbers, scales), torch.float32), numbers * scales
    with mode():
        assert torch.equal(use(compact), use(plain))


def rounded(model):
    """The oracle for int8: each output's weights at the nearest of 255 even steps."""
    model = copy.deepcopy(model)
    for name, weight in model.named_parameters():
        is_conv1d = ".c_" in name
        if weight.ndim > 1 and not any(part in name for part in (".gate.", "A_log", "conv1d")):
            step = weight.abs().amax(0 if is_conv1d else -1, keepdim=True) / 127
            weight.data = ((weight / step).round() * step).nan_to_num()
    return model


@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2", "gemma3_text", "qwen2_moe", "mamba"])
def test_int8_is_exactly_the_model_with_rounded_weights(kind):
    model = tiny.tiny_model(kind)
    model.get_input_embeddings().weight.data[6] = 0
    lm = tiny.quiet_lm(model, quantize="int8")
    assert lm.engine.runner.kind == tiny.quiet_lm(model).engine.runner.kind
    tiny.assert_runs_as(lm, rounded(model))


def test_int8_is_recorded_and_is_another_model(tmp_path):
    folder = tiny.saved(tiny.tiny_model().bfloat16(), tmp_path / "model")
    exact, small = load(folder), load(folder, quantize="int8")
    small.generate("the", max_tokens=2).save(tmp_path / "a.run")
    assert wb.Run.load(tmp_path / "a.run").environment["quantize"] == "int8"
    assert "quantize" not in exact.generate("the", max_tokens=2).environment
    assert "int8" in repr(small)
    for lm in (exact, small):
        assert ("int8 weights" in header_facts(lm.last_run)) == (lm is small)
    assert fingerprint(exact) != fingerprint(small) == fingerprint(small.recipe())
    exact.save_snapshot(tmp_path / "kv", exact.sequence("the cat"))
    with pytest.raises(wb.FileError, match="weights differ"):
        small.load_snapshot(tmp_path / "kv")


def test_int8_under_16_bit_arithmetic():
    model = tiny.tiny_model()
    lm = wb.from_transformers(model, tiny.TOKENIZER, quantize="int8", dtype="bfloat16")
    assert lm.engine.runner.kind == "fused"
    tiny.assert_runs_as(lm, rounded(model), 0.15)


@pytest.mark.real
def test_int8_stays_close_on_a_real_model(smollm):
    prompt = "The committee met on Tuesday, and after a long debate the members agreed that"
    small = load(tiny.SMOLLM, quantize="int8")
    exact, found = (lm.sequence(prompt).logprobs() for lm in (smollm, small))
    assert 0 < (exact.exp() * (exact - found)).sum() < 0.02
