import copy
import subprocess
import sys

import pytest
import tiny
import torch
import transformers

import workbench as wb
from workbench.model import linear

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kind", "runner"), [("qwen3", "fused"), ("gemma2", "packed"), ("lfm2", "packed")]
)
def test_the_quickest_runner_is_chosen_in_silence(kind, runner):
    assert wb.from_transformers(tiny.tiny_model(kind), tiny.TOKENIZER).engine.runner.kind == runner


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("bloom", "attention interface"),
        ("zamba", "one token at a time"),
        ("llama4_text", "chunked_attention"),
    ],
)
def test_a_fallback_says_why(kind, reason):
    with pytest.warns(wb.WorkbenchWarning, match=f"{reason}.*Using the plain runner"):
        assert (
            wb.from_transformers(tiny.tiny_model(kind), tiny.TOKENIZER).engine.runner.kind
            == "plain"
        )
    with pytest.raises(wb.ModelError, match=reason):
        wb.from_transformers(tiny.tiny_model(kind), tiny.TOKENIZER, runner="packed")


@pytest.mark.parametrize(
    ("kind", "extra"),
    [
        ("mistral", {"layer_types": ["sliding_attention", "full_attention"]}),
        ("phi3", {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}),
        ("gpt_neox", {"sliding_window": 8}),
        ("llama", {"sliding_window": 8}),
    ],
)
def test_a_window_that_the_architecture_reads_otherwise_gives_no_wrong_numbers(kind, extra):
    model = tiny.tiny_model(kind, **extra)
    output = tiny.quiet_lm(model).generate([5], max_tokens=20, seed=0, ignore_eos=True).outputs[0]
    expected = tiny.cold(model, [5, *output.tokens])[range(20), output.tokens]
    tiny.assert_close(output.logprobs, expected)


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "dynamic", "factor": 2.0},
        {
            "rope_type": "longrope",
            "original_max_position_embeddings": 24,
            "short_factor": [1.0] * 4,
            "long_factor": [3.0] * 4,
            "factor": 4.0,
        },
    ],
    ids=lambda rope: rope["rope_type"],
)
def test_rope_that_changes_with_length_is_exact_up_to_where_it_does(rope):
    length = 24 if rope["rope_type"] == "dynamic" else 96
    model = tiny.tiny_model(
        rope_parameters=rope | {"rope_theta": 1e4}, max_position_embeddings=length
    )
    tiny.cold(model, [5] * 60)  # leaves the model's frequencies in their long form
    with pytest.warns(wb.WorkbenchWarning, match="limited to 24 tokens"):
        lm = wb.from_transformers(model, tiny.TOKENIZER)
    tokens = list(range(5, 29))
    tiny.cold(model, [5])
    tiny.assert_close(lm.sequence(tokens).logprobs(), tiny.cold(model, tokens)[-1])
    with pytest.raises(wb.ContextError, match=r"25 tokens.*holds 24"):
        lm.sequence([*tokens, 5])


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2", "bloom"])
def test_the_callers_model_is_left_as_it_was(kind):
    model = tiny.tiny_model(kind).bfloat16().train()
    weights, config = copy.deepcopy(model.state_dict()), model.config.to_dict()
    modules = list(model.modules())
    tiny.quiet_lm(model).generate("the", max_tokens=3)
    assert list(model.modules()) == modules
    assert all(module.training for module in modules)
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert (model.config.to_dict(), model.config._attn_implementation) == (config, "eager")
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


def test_hooks_on_the_model_still_run():
    model = tiny.tiny_model()
    model.model.layers[0].mlp.down_proj.register_forward_hook(lambda module, args, out: out + 1)
    lm = wb.from_transformers(model, tiny.TOKENIZER)
    tiny.assert_close(lm.sequence([5, 6]).logprobs(), tiny.cold(model, [5, 6])[-1])


def test_a_cpu_without_onednn_gives_the_same_numbers(monkeypatch):
    monkeypatch.setattr(linear, "has_onednn", lambda: False)
    model = tiny.tiny_model()
    lm = wb.from_transformers(model, tiny.TOKENIZER)
    tiny.assert_close(lm.sequence([5, 6]).logprobs(), tiny.cold(model, [5, 6])[-1])


def test_loading_from_a_folder(tmp_path):
    model = tiny.tiny_model()
    model.save_pretrained(tmp_path)
    with pytest.raises(wb.ModelError, match="tokenizer"):
        wb.load(tmp_path)
    tiny.TOKENIZER.save_pretrained(tmp_path)
    lm = wb.load(tmp_path)
    tiny.assert_close(lm.sequence([5, 6]).logprobs(), tiny.cold(model, [5, 6])[-1])
    assert list(wb.Vocabulary.load(tmp_path)) == list(lm.vocab)


def test_a_checkpoint_without_its_head_is_refused(tmp_path):
    tiny.tiny_model().model.save_pretrained(tmp_path)
    tiny.TOKENIZER.save_pretrained(tmp_path)
    with pytest.raises(wb.ModelError, match=r"lm_head\.weight"):
        wb.load(tmp_path)


def test_an_unknown_model_is_named(tmp_path):
    for source in (tmp_path, tmp_path / "missing"):
        with pytest.raises(wb.ModelError, match=f"cannot load '{source}'"):
            wb.load(source)


def test_models_that_are_not_causal_are_refused(tmp_path):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 400}
    bert = transformers.BertForMaskedLM(transformers.BertConfig(**shape))
    bert.save_pretrained(tmp_path)
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    peeking = tiny.tiny_model()
    peeking.model.norm.register_forward_hook(lambda module, args, out: out + out.mean(1, True))
    for load, cause in [
        (lambda: wb.load(tmp_path), "encoder-only"),
        (lambda: wb.from_transformers(bert, tiny.TOKENIZER), "encoder-only"),
        (lambda: wb.load(tmp_path / "t5"), "encoder-decoder"),
        (lambda: wb.from_transformers(tiny.tiny_model().model, tiny.TOKENIZER), "causal language"),
        (lambda: wb.from_transformers(peeking, tiny.TOKENIZER), "depend on later tokens"),
    ]:
        with pytest.raises(wb.ModelError, match=cause):
            load()


@pytest.mark.parametrize(
    "options",
    [
        {"device": "abacus"},
        {"dtype": "int8"},
        {"kv_tokens": 0},
        {"runner": "quick"},
        {"quantize": "int4"},
    ],
)
def test_bad_load_options_are_named(options):
    with pytest.raises(wb.InputError, match=next(iter(options))):
        wb.from_transformers(tiny.tiny_model(), tiny.TOKENIZER, **options)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"z": 1}, "'z' is not one"),
        ({"a": -1}, "at least 0"),
        ({"a": 0}, "above zero"),
        (3, "dict"),
    ],
)
def test_a_toys_bad_answer_is_named(answer, cause):
    with pytest.raises(wb.ModelError, match=cause):
        wb.toy("ab", lambda text: answer).generate()


def test_importing_and_running_is_light_and_silent():
    code = """
import sys, workbench as wb
assert len(wb.toy("a", lambda text: {"a": 1}).generate(max_tokens=500).text) == 500
assert not {"transformers", "pandas", "jupyterlab", "IPython", "anywidget"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
