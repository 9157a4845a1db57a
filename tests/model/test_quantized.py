"""Checkpoints that another library has quantized."""

import copy
import json

import pytest
import safetensors.torch
import tiny
import torch
import transformers
from transformers.integrations.finegrained_fp8 import FP8Linear

import workbench as wb

pytestmark = pytest.mark.slow

read = transformers.AutoModelForCausalLM.from_pretrained
SHAPE = {"hidden_size": 128, "intermediate_size": 128, "head_dim": 32, "num_key_value_heads": 4}


def fp8_pair():
    """A model with FP8 layers, and one with the values that they stand for."""
    true = tiny.tiny_model("qwen3", **SHAPE)
    model = copy.deepcopy(true)
    for name, layer in true.model.layers.named_modules(prefix="model.layers"):
        if type(layer) is torch.nn.Linear:
            small, scale = (
                FP8Linear(128, 128, block_size=(128, 128)),
                layer.weight.abs().max() / 448,
            )
            small.weight.data = (layer.weight.data / scale.item()).to(torch.float8_e4m3fn)
            small.weight_scale_inv.data.fill_(scale.item())
            layer.weight.data = small.weight.data.float() * scale.item()
            model.set_submodule(name, small)
    return model, true


@pytest.mark.parametrize("runner", ["fused", "packed", "plain"])
def test_fp8_layers_are_called_and_keep_their_scales(runner, monkeypatch):
    def forward(layer, x):  # for the kernel, which needs a GPU
        assert layer.weight.dtype == torch.float8_e4m3fn
        return x @ (layer.weight.float() * layer.weight_scale_inv).T

    monkeypatch.setattr(FP8Linear, "forward", forward)
    model, true = fp8_pair()
    tiny.assert_runs_as(wb.from_transformers(model, tiny.TOKENIZER, runner=runner), true)
    with pytest.raises(wb.InputError, match="not yet quantized"):
        wb.from_transformers(model, tiny.TOKENIZER, quantize="int8")


def test_fp8_layers_that_cannot_run_here_are_refused(monkeypatch):
    from transformers.integrations import finegrained_fp8

    def no_kernel(*_, **__):
        raise RuntimeError("no kernel")

    monkeypatch.setattr(finegrained_fp8, "fp8_linear", no_kernel)
    with pytest.raises(wb.ModelError, match=r"quantized layers \(FP8Linear\).*no kernel"):
        wb.from_transformers(fp8_pair()[0], tiny.TOKENIZER)


def test_an_fp8_checkpoint_is_unpacked_with_its_scales(tmp_path):
    model, true = fp8_pair()
    tiny.saved(true, tmp_path)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    lm = wb.load(tmp_path, device="cpu")
    tiny.assert_runs_as(lm, true, 5e-4)
    assert lm.generate("a", max_tokens=1).environment["checkpoint_quantization"] == "fp8"


@pytest.mark.parametrize("bits", [4, 8])
def test_bitsandbytes_models_share_kv_and_are_left_as_they_were(bits, tmp_path):
    pytest.importorskip("bitsandbytes")
    folder = tiny.saved(tiny.tiny_model(hidden_size=128, intermediate_size=256), tmp_path / "wide")
    settings = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True})
    model, untouched = (read(folder, quantization_config=settings, device_map="cpu") for _ in "ab")
    loaded = wb.load(tiny.saved(model, tmp_path / "small"), device="cpu")
    path = list(range(5, 25))
    for lm in (wb.from_transformers(model, tiny.TOKENIZER), loaded):
        tiny.assert_close(lm.sequence(path).logprobs(), tiny.cold(untouched, path)[-1])
        run = lm.generate([*path, 9], n=8, max_tokens=2, ignore_eos=True, seed=0)
        assert run.usage.computed_tokens <= 1 + 8
        assert run.environment["checkpoint_quantization"] == "bitsandbytes"
    assert torch.equal(tiny.cold(model, path), tiny.cold(untouched, path))
    with pytest.raises(wb.InputError, match="not yet quantized"):
        wb.load(tmp_path / "small", device="cpu", quantize="int8")


@pytest.mark.parametrize("kind", ["F16", "Q8_0"])
def test_a_gguf_file(kind, tmp_path):
    gguf, model = pytest.importorskip("gguf"), tiny.tiny_model(intermediate_size=64)
    writer = gguf.GGUFWriter(tmp_path / "tiny.gguf", "llama")
    sizes = {"context_length": 96, "embedding_length": 32, "block_count": 2, "head_count": 4}
    sizes |= {"feed_forward_length": 64, "head_count_kv": 2, "rope_dimension_count": 8}
    sizes |= {"layer_norm_rms_eps": 1e-6, "vocab_size": len(tiny.TOKENIZER), "name": "tiny"}
    merges = json.loads(tiny.TOKENIZER.backend_tokenizer.to_str())["model"]["merges"]
    tokens = tiny.TOKENIZER.convert_ids_to_tokens(list(range(len(tiny.TOKENIZER))))
    words = {"tokenizer_model": "gpt2", "token_list": tokens, "bos_token_id": 1, "eos_token_id": 2}
    words["token_types"] = [3 if token in tiny.SPECIAL else 1 for token in tokens]
    for name, value in (sizes | words | {"token_merges": list(map(" ".join, merges))}).items():
        getattr(writer, f"add_{name}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, parameter in model.named_parameters():
        code = gguf.GGMLQuantizationType[kind if parameter.ndim > 1 else "F32"]
        values = gguf.dequantize(gguf.quantize(parameter.detach().numpy(), code), code)
        parameter.data = torch.from_numpy(values.copy())
        if "q_proj" in name or "k_proj" in name:  # the format turns neighbours, not halves
            values = values.reshape(-1, 2, 4, 32).swapaxes(1, 2).reshape(values.shape)
        stored = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(stored, gguf.quantize(values, code), raw_dtype=code)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    lm = wb.load(tmp_path, gguf_file="tiny.gguf", device="cpu")
    tiny.assert_runs_as(lm, model)
    assert (lm.engine.runner.kind, lm.sequence("the cat").text) == ("fused", "the cat")
    assert lm.recipe().generate("a", max_tokens=1).environment["gguf_file"] == "tiny.gguf"
    tiny.assert_runs_as(
        wb.load(tmp_path, gguf_file="tiny.gguf", device="cpu", quantize="int8"), model, 0.2
    )
    for source in (tmp_path, tmp_path / "tiny.gguf"):
        with pytest.raises(wb.ModelError, match="gguf_file="):
            wb.load(source)
    with pytest.raises(wb.ModelError, match=r"other\.gguf"):
        wb.load(tmp_path, gguf_file="other.gguf")
