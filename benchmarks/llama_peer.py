"""llama.cpp as a peer, through its C API: one shared prompt, and all branches in one batch."""

import importlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

_SEQUENCES, _CONTEXT = 16, 1024


def _write_gguf(model: Any, path: Path, kind: str) -> None:
    """A Llama in F16 or Q8_0, with no vocabulary, since the benchmark deals in ids."""
    gguf, config = importlib.import_module("gguf"), model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns neighbours, not halves
            halves = weight.view(-1, 2, config.head_dim // 2, weight.shape[1])
            weight = halves.transpose(1, 2).reshape(weight.shape)
        code = gguf.GGMLQuantizationType[kind if weight.ndim > 1 else "F32"]
        stored = gguf.quantize(weight.numpy(), code)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored, raw_dtype=code)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, model: Any, *, flash_attention: bool, kind: str = "F16") -> None:
        self._api = api = importlib.import_module("llama_cpp")
        importlib.import_module("llama_cpp._logger").set_verbose(False)
        api.llama_backend_init()
        self._folder = tempfile.TemporaryDirectory()
        _write_gguf(model, path := Path(self._folder.name, "model.gguf"), kind)
        self._model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        options = api.llama_context_default_params()
        options.n_ctx, options.n_seq_max, options.kv_unified = _CONTEXT, _SEQUENCES, True
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.flash_attn_type = int(flash_attention)
        self._context = api.llama_init_from_model(self._model, options)
        self._batch = api.llama_batch_init(_CONTEXT, 0, 1)
        self._sampler = api.llama_sampler_chain_init(api.llama_sampler_chain_default_params())
        api.llama_sampler_chain_add(self._sampler, api.llama_sampler_init_dist(0))
        self._check(model, 0.2 if kind == "F16" else 1.0)

    def _check(self, model: Any, tolerance: float) -> None:
        prompt = list(range(300, 340))
        self._start(prompt)
        logits = self._api.llama_get_logits_ith(self._context, -1)
        found = torch.tensor(np.ctypeslib.as_array(logits, (model.config.vocab_size,)))
        with torch.inference_mode():
            expected = model(torch.tensor([prompt])).logits[0, -1]
        if (error := (found.log_softmax(0) - expected.log_softmax(0)).abs().max()) > tolerance:
            raise SystemExit(f"llama.cpp's logprobs are off by {error}: the GGUF file is wrong")

    def close(self) -> None:
        self._api.llama_free(self._context)
        self._api.llama_model_free(self._model)
        self._folder.cleanup()

    def _decode(self, rows: list[tuple[int, int, int, bool]]) -> None:
        """A row is a token, its position, its sequence, and whether its logits are wanted."""
        batch = self._batch
        batch.n_tokens = len(rows)
        for index, (token, position, sequence, wanted) in enumerate(rows):
            batch.token[index], batch.pos[index], batch.logits[index] = token, position, wanted
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, sequence
        if status := self._api.llama_decode(self._context, batch):
            raise SystemExit(f"llama_decode gave {status}")

    def _start(self, prompt: list[int]) -> None:
        self._api.llama_memory_clear(self._api.llama_get_memory(self._context), False)
        self._decode([(t, i, 0, i == len(prompt) - 1) for i, t in enumerate(prompt)])

    def generate(self, prompt: list[int], branches: int, steps: int) -> int:
        api, context = self._api, self._context
        self._start(prompt)
        for branch in range(1, branches):
            api.llama_memory_seq_cp(api.llama_get_memory(context), 0, branch, -1, -1)
        drawn = [api.llama_sampler_sample(self._sampler, context, -1) for _ in range(branches)]
        for position in range(len(prompt), len(prompt) + steps - 1):
            self._decode([(t, position, b, True) for b, t in enumerate(drawn[-branches:])])
            drawn += [api.llama_sampler_sample(self._sampler, context, b) for b in range(branches)]
        return len(drawn)
