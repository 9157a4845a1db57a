"""The three ways to get an LM."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from workbench.checks import check_flag, check_integer
from workbench.engine.engine import STEP_TOKENS
from workbench.engine.threaded import ThreadedEngine
from workbench.errors import InputError, warn
from workbench.forking import check_fork
from workbench.lm import LM
from workbench.model import checkpoint, loading
from workbench.model.conversion import Quantize, Target, resolve_dtype
from workbench.model.devices import device_lock, resolve_device, return_memory
from workbench.model.identity import Identity
from workbench.model.loading import Model
from workbench.model.runner_choice import RunnerChoice
from workbench.model.toy import ToyFunction, ToyRunner, toy_vocabulary
from workbench.model.watch import ModelWatch, ToyWatch
from workbench.text import hub
from workbench.text.hub import Source
from workbench.text.images import ImageEncoder


def load(
    source: Source,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    adapter: Source | None = None,
    gguf_file: str | None = None,
    device: str | torch.device = "auto",
    dtype: str | torch.dtype = "float32",
    quantize: Quantize = None,
    check_memory: bool = True,
    kv_tokens: int | None = None,
    step_tokens: int = STEP_TOKENS,
    swap_tokens: int | None = None,
    state_bytes: int | None = None,
    runner: RunnerChoice = "auto",
    image_options: Mapping[str, Any] | None = None,
) -> LM:
    """Load a causal language model from a hub id or a folder.

    revision     a branch, tag or commit on the hub; runs record the commit
    token        for a private or gated model; by default that of `hf auth login` or HF_TOKEN
    adapter      a peft adapter: a folder, a hub id, or "hub id@revision"
    gguf_file    the name of a GGUF file in the source, which is unpacked as it is read
    device       "auto" takes CUDA or MPS where there is one, and otherwise the CPU
    dtype        the arithmetic: float32 is exact; or bfloat16, float16, "auto" (the checkpoint's)
    quantize     "int8" rounds the weights to 8 bits: half the memory, and no longer exact
    check_memory False loads a model that does not fit in the free memory
    kv_tokens    the size of the KV pool, by default from the free memory; taken only as used
    step_tokens  the most tokens in one forward pass
    swap_tokens  the most tokens whose KV preempted runs may keep in host memory
    state_bytes  the most memory for a hybrid model's recurrent states, or a fallback's caches
    runner       "fused", "packed", "plain" or "stepwise"; "auto" takes the quickest that is right
    image_options  for a model that takes images, its processor's: {"do_image_splitting": False}
    """
    sizes: dict[str, Any] = {
        "kv_tokens": kv_tokens,
        "step_tokens": step_tokens,
        "swap_tokens": swap_tokens,
        "state_bytes": state_bytes,
    }
    check_fork()
    files = checkpoint.Checkpoint(source, revision, adapter, gguf_file, token)
    chosen, check_memory = resolve_device(device), check_flag("check_memory", check_memory)
    with device_lock(chosen):
        read = checkpoint.read(files, chosen, dtype, quantize, check_memory=check_memory)
        target = Target(chosen, read.dtype)  # without `quantize`, which would round an adapter too
        model = loading.prepare(read.model, read.tokenizer, target, runner, image_options)
    model = replace(model, origin=read.pinned | read.notes)
    same: dict[str, Any] = {"dtype": read.dtype, **read.pinned, **sizes}
    same |= {"runner": runner, "image_options": image_options, "check_memory": check_memory}
    recipe = partial(load, hub.anchored(source), device=device, **same)
    del read
    return_memory(chosen)  # the weights as they were read, if the runner has repacked them
    for warning in model.warnings:
        warn(warning)
    return LM(ThreadedEngine(model, **sizes), recipe)


def from_transformers(
    model: Any,
    tokenizer: Any,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    quantize: Quantize = None,
    kv_tokens: int | None = None,
    step_tokens: int = STEP_TOKENS,
    swap_tokens: int | None = None,
    state_bytes: int | None = None,
    runner: RunnerChoice = "auto",
    image_options: Mapping[str, Any] | None = None,
) -> LM:
    """Run a transformers model that is already loaded, and leave it as it was.

    For images, give its processor as the tokenizer. The options are `load`'s.
    By default the model runs where it is: in float32 on a CPU, and elsewhere in its own type.
    The LM follows later changes to the model and its hooks.
    """
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise InputError(f"expected a transformers model, not a {type(model).__name__}")
    check_fork()
    first = next(model.parameters())
    device = resolve_device(first.device if device is None else device)
    usual = torch.float32 if device.type == "cpu" else first.dtype
    target = Target(device, resolve_dtype(usual if dtype is None else dtype, first.dtype), quantize)
    options = tokenizer, target, runner, image_options
    with device_lock(device):
        watch = ModelWatch(model, lambda original: loading.prepare(original, *options))
    for warning in watch.model.warnings:
        warn(warning)
    sizes = {"kv_tokens": kv_tokens, "step_tokens": step_tokens, "swap_tokens": swap_tokens}
    return LM(ThreadedEngine(watch.model, watch=watch, state_bytes=state_bytes, **sizes))


def toy(
    tokens: Iterable[str | bytes],
    predict: ToyFunction,
    *,
    context_length: int = 16_384,
    kv_tokens: int | None = None,
    step_tokens: int = STEP_TOKENS,
    swap_tokens: int | None = None,
) -> LM:
    """A model given by a function from the whole text so far to the next token's probabilities.

    `predict` returns a dict from token to probability, with "<eos>" for the end. Tokens left out
    are impossible, and the rest are scaled to sum to 1. It must depend on the text alone, since
    its answers are cached. Ids count up through `tokens`, then come "<eos>" and "<bos>".
    """
    vocab = toy_vocabulary(tokens)
    length = check_integer("context_length", context_length, minimum=1)
    model = Model(
        "toy",
        vocab,
        ToyRunner(vocab, predict),
        length,
        Identity("", (predict, length)),
        ImageEncoder("a toy model takes no images"),
    )
    sizes: dict[str, Any] = {
        "kv_tokens": kv_tokens,
        "step_tokens": step_tokens,
        "swap_tokens": swap_tokens,
    }
    recipe = partial(toy, list(vocab), predict, context_length=length, **sizes)
    return LM(ThreadedEngine(model, watch=ToyWatch(model, predict), **sizes), recipe)
