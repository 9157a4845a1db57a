"""Tiny tokenizers, random-weight models and toys, made on the spot."""

import functools
import json
import sys
import warnings
from pathlib import Path

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

import workbench as wb

HERE = Path(__file__).parent
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"

CORPUS = [
    "Answer: yes. Answer: no. The colour is red, or the colour is blue.",
    "the cat sat on the mat (and the dog sat on the log ) at http://example.org",
    "user assistant system\nHello there, how are you today? Très bien.",
] * 8
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SPECIAL = ["<unk>", "<s>", "</s>", "<|start|>", "<|end|>"]


def _wrapped(backend, **options):
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    backend.add_tokens(["<think>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TEMPLATE,
        **options,
    )


def byte_level_tokenizer():
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=340, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(CORPUS, trainer)
    return _wrapped(backend)


def sentencepiece_tokenizer(*, normalising=False):
    """Byte-fallback BPE with a dummy prefix; with `normalising`, NFKC and squeezed spaces too."""
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=SPECIAL + fallback, show_progress=False
    )
    backend.train_from_iterator(CORPUS, trainer)
    spec = json.loads(backend.to_str())
    spec["added_tokens"] = spec["added_tokens"][: len(SPECIAL)]
    spec["model"].update(byte_fallback=True, unk_token="<unk>")
    backend = tokenizers.Tokenizer.from_str(json.dumps(spec))
    backend.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    if normalising:
        squeeze = normalizers.Replace(tokenizers.Regex(" +"), " ")
        backend.normalizer = normalizers.Sequence([normalizers.NFKC(), squeeze])
    return _wrapped(backend, unk_token="<unk>")


TOKENIZER = byte_level_tokenizer()
_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 96,
}
_MIXED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_LINEAR = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
}
_DELTA_NET = {
    "head_dim": 8,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_MAMBA_2 = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8}
_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
HYBRIDS = {
    "lfm2": _SHAPE | {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": _SHAPE | _LINEAR | _DELTA_NET,
    "qwen3_next": _SHAPE | _LINEAR | _DELTA_NET | _EXPERTS | {"shared_expert_intermediate_size": 8},
    "granitemoehybrid": _SHAPE
    | _LINEAR
    | _MAMBA_2
    | {"num_local_experts": 0, "shared_intermediate_size": 32},
    "falcon_h1": _SHAPE | _MAMBA_2 | {"mamba_d_ssm": 32, "head_dim": 8},
    "nemotron_h": _SHAPE
    | {"layers_block_type": ["mamba", "attention", "mlp"], "num_hidden_layers": 3, "head_dim": 8}
    | {"mamba_num_heads": 4, "mamba_head_dim": 8, "ssm_state_size": 8, "n_groups": 1}
    | {"chunk_size": 8},
    "jamba": _SHAPE | _EXPERTS | {"attn_layer_period": 2, "attn_layer_offset": 1},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},
    "mamba2": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4, "chunk_size": 8}
    | {"num_heads": 4, "head_dim": 8, "n_groups": 1},
}
ARCHITECTURES = HYBRIDS | {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 96},
    "llama": _SHAPE,
    "mistral": _SHAPE | {"sliding_window": 8},
    "qwen2": _SHAPE | _MIXED | {"use_sliding_window": True},
    "qwen3": _SHAPE | {"head_dim": 16},
    "gemma2": _SHAPE
    | _MIXED
    | {"head_dim": 8, "query_pre_attn_scalar": 2, "attn_logit_softcapping": 1.5},
    "gemma3_text": _SHAPE | _MIXED | {"head_dim": 8},
    "gpt_neox": _SHAPE,
    "gpt_oss": _SHAPE | _MIXED | {"head_dim": 8, "num_local_experts": 2, "num_experts_per_tok": 1},
    "phi3": _SHAPE,
    "opt": _SHAPE | {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "qwen2_moe": _SHAPE
    | _MIXED
    | {
        "use_sliding_window": True,
        "num_experts": 2,
        "num_experts_per_tok": 1,
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 16,
    },
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "falcon": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "alibi": True},
    "rwkv": {"hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 32},
    "zamba": _SHAPE | {"num_hidden_layers": 6, "attn_layer_period": 2, "attn_layer_offset": 1},
    "llama4_text": _SHAPE
    | {
        "head_dim": 8,
        "attention_chunk_size": 8,
        "num_local_experts": 2,
        "intermediate_size_mlp": 48,
    },
}


def tiny_model(kind="llama", **overrides):
    """Weights large enough that a wrong position, mask or window shows in the logits."""
    ids = {"vocab_size": len(TOKENIZER), "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **ARCHITECTURES[kind] | ids | overrides)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for parameter in model.parameters():
            parameter.data += torch.randn_like(parameter) * 0.15
    return model.eval()


def vision_pair(tokenizer, template):
    """A tiny Idefics3, and its processor."""
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tokenizer.add_tokens(["<global-img>", *tiles], special_tokens=True)
    pixels = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 32}, max_image_size={"longest_edge": 16}
    )
    processor = transformers.Idefics3Processor(pixels, tokenizer, 4, chat_template=template)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    text = {"model_type": "llama", "vocab_size": len(tokenizer), "max_position_embeddings": 400}
    config = transformers.Idefics3Config(
        text_config=ARCHITECTURES["llama"] | text | {"pad_token_id": 0},
        vision_config=shape | {"num_hidden_layers": 1, "image_size": 16, "patch_size": 4},
        image_token_id=processor.image_token_id,
        pad_token_id=0,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.Idefics3ForConditionalGeneration(config).eval()
        for parameter in model.parameters():
            parameter.data += torch.randn_like(parameter) * 0.15
    return model, processor


def with_fixed_weights(model):
    """For the files in `fixtures`: these weights depend on no library's version."""
    for index, (_, parameter) in enumerate(sorted(model.named_parameters())):
        steps = torch.arange(parameter.numel()) ** 2 * (2 * index + 7) % 251
        parameter.data = (steps / 256 - 0.5).view(parameter.shape)
    return model


def fixed_tokenizer(template):
    """258 tokens that need no training, which would depend on the library's version."""
    alphabet = ["<unk>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())[:255]]
    backend = tokenizers.Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def quiet_lm(model, tokenizer=TOKENIZER, **options):
    with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        return wb.from_transformers(model, tokenizer, **options)


def sentencepiece_lm():
    tokenizer = sentencepiece_tokenizer()
    return quiet_lm(tiny_model(vocab_size=len(tokenizer)), tokenizer)


def cold(model, tokens):
    """The oracle: transformers' logprobs at every position, from a pass with no cache."""
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0].float().log_softmax(-1)


def assert_close(found, expected, tolerance=1e-4):
    torch.testing.assert_close(torch.as_tensor(found), expected, atol=tolerance, rtol=0)


def uniform(tokens="abcd", **options):
    """A toy that never ends."""
    return wb.toy(list(tokens), lambda text: dict.fromkeys(tokens, 1), **options)


def reciting(*tokens, prompt="", extra=(), **options):
    """A toy that writes these tokens after the prompt, then EOS."""
    following, data = {}, prompt.encode()
    for token in tokens:
        following[data.decode(errors="replace")] = token
        data += token if isinstance(token, bytes) else token.encode()
    vocabulary = dict.fromkeys([*tokens, *prompt, *extra])
    return wb.toy(vocabulary, lambda text: {following.get(text, "<eos>"): 1}, **options)


def controller(step):
    """A Controller from a function of the sequence."""
    return type("Steps", (wb.Controller,), {"step": lambda self, seq: step(seq)})()


def playing(*actions):
    """A Controller that gives these actions in turn, then stops."""

    class Playing(wb.Controller):
        done = 0

        def step(self, seq):
            self.done += 1
            return actions[self.done - 1] if self.done <= len(actions) else wb.Stop()

    return Playing()


def script(main):
    """A Script from an async function of the sequence."""
    return type("Main", (wb.Script,), {"main": lambda self, seq: main(seq)})()


@functools.cache
def pretrained(name):
    return wb.load(name, device="cpu")


def interrupted_at(point, call, among=("workbench", "cachetools", "contextlib")):
    """Raise KeyboardInterrupt at the nth point where Python would deliver one: as a function
    starts, or as a built-in returns. Gives how many points were passed, and the exception.
    """
    seen = 0

    def profiler(frame, event, arg):
        nonlocal seen
        ours = frame.f_globals.get("__name__", "").startswith(among)
        if ours and event in ("call", "c_return"):
            seen += 1
            if seen == point:
                raise KeyboardInterrupt

    try:
        sys.setprofile(profiler)
        call()
    except KeyboardInterrupt as interrupt:
        return seen, interrupt
    finally:
        sys.setprofile(None)
    return seen, None


def saved(model, folder, tokenizer=TOKENIZER):
    """The folder, with the model and a tokenizer in it."""
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def assert_runs_as(lm, model, tolerance=1e-4):
    """Two sampled branches have the logprobs that transformers gives for `model`."""
    prompt = [5, 6, 7]
    for output in lm.generate(prompt, n=2, max_tokens=6, seed=0, ignore_eos=True).outputs:
        rows = cold(model, prompt + output.tokens)[len(prompt) - 1 :]
        assert_close(output.logprobs, rows[range(6), output.tokens], tolerance)
