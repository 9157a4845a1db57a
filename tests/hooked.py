"""The oracle for steering and hidden states: hooks on a transformers pass with no cache."""

import functools
from typing import NamedTuple

import tiny
import torch

UP, DOWN = torch.linspace(-2, 2, 32), torch.linspace(3, -1, 32)

_BLOCKS = {
    "gpt2": "transformer.h",
    "bloom": "transformer.h",
    "falcon": "transformer.h",
    "gpt_neox": "gpt_neox.layers",
    "opt": "model.decoder.layers",
    "mamba": "backbone.layers",
    "mamba2": "backbone.layers",
    "rwkv": "rwkv.blocks",
}


class Pass(NamedTuple):
    logprobs: torch.Tensor
    """[tokens, vocabulary]"""
    hidden: torch.Tensor
    """[layers, tokens, width]"""
    normed: torch.Tensor
    """What the head was given."""


model_of = functools.cache(tiny.tiny_model)


def fresh_lm(kind="llama", **options):
    return tiny.quiet_lm(model_of(kind), **options)


def blocks_of(model):
    return model.get_submodule(_BLOCKS.get(model.config.model_type, "model.layers"))


def run(model, tokens, added=(), exit_at=None):
    """`added[i]` maps a layer to what token i gains there. `exit_at` skips the later blocks."""
    blocks, outputs, normed = blocks_of(model), [], []

    def hook(layer, module, inputs, result):
        output = result[0] if isinstance(result, tuple) else result
        for position, vectors in enumerate(added):
            output[0, position] += vectors.get(layer, 0)
        outputs.append(output[0].clone())
        if exit_at is not None and layer == len(blocks) - 1:
            output[0] = outputs[exit_at]

    handles = [
        one.register_forward_hook(functools.partial(hook, i)) for i, one in enumerate(blocks)
    ]
    head = model.get_output_embeddings()
    handles.append(head.register_forward_pre_hook(lambda _, given: normed.append(given[0][0])))
    try:
        return Pass(tiny.cold(model, list(tokens)), torch.stack(outputs), normed[0])
    finally:
        for handle in handles:
            handle.remove()


def lens(model, tokens, layer, added=()):
    return run(model, tokens, added, exit_at=layer).logprobs


def assert_output(model, prompt, output, added):
    """An output has the logprobs of the hooked pass. `added` may leave out its last token."""
    rows = run(model, prompt + output.tokens, added).logprobs[len(prompt) - 1 : -1]
    tiny.assert_close(output.logprobs, rows[range(len(rows)), output.tokens], 5e-4)
