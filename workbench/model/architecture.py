"""What a transformers model and its configuration say about how it may be run."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from workbench.errors import ModelError, describe

_CONTEXT_ATTRIBUTES = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_CONTEXT_IF_UNSTATED = 1 << 20
_WINDOWS = ("sliding_window", "attention_chunk_size")
_ATTENTION_LAYERS = {"full_attention", "sliding_attention"}
_HYBRID_LAYERS = {"linear_attention", "conv", "hybrid", "mlp", "moe"}
CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")


class UnsupportedError(Exception):
    """A runner cannot reproduce this model. The message says why, as a clause."""


def check_decoder(config: Any) -> None:
    """Refuse a model that does not predict the next token from those before it."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    if getattr(config, "is_encoder_decoder", False):
        kind = "an encoder-decoder model"
    elif config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(
        config, "is_decoder", False
    ):
        kind = "an encoder-only model"
    else:
        return
    raise ModelError(
        f"{config.model_type} is {kind}; the workbench runs causal language models, "
        "such as HuggingFaceTB/SmolLM2-135M-Instruct or openai-community/gpt2"
    )


def quantization_of(config: Any) -> dict[str, str]:
    """For a run's record, the method that another library has quantized the model by, if any."""
    method = dict(getattr(config, "quantization_config", None) or {}).get("quant_method")
    return {"checkpoint_quantization": getattr(method, "value", method)} if method else {}


def stated_context(config: Any) -> int:
    lengths = (getattr(config, name, None) for name in _CONTEXT_ATTRIBUTES)
    return next((int(n) for n in lengths if n and n > 0), _CONTEXT_IF_UNSTATED)


def rope_switch(config: Any) -> tuple[str, int] | None:
    """The kind of RoPE that changes with the sequence's length, and the length where it starts to.

    Past that length a token's keys depend on what follows it, so no prefix can be shared.
    """
    parameters = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [value for value in parameters.values() if isinstance(value, dict)]
    for rope in by_layer_type or [parameters]:
        kind = rope.get("rope_type", "default")
        if kind == "longrope":
            return kind, int(rope["original_max_position_embeddings"])
        if "dynamic" in kind:
            return kind, stated_context(config)
    return None


def check_layers(model: Any, *, has_mixers: bool) -> None:
    """Refuse a model whose tokens meet outside of mixers and transformers' attention interface."""
    config = model.config.get_text_config()
    known = _ATTENTION_LAYERS | _HYBRID_LAYERS if has_mixers else _ATTENTION_LAYERS
    # Most hybrids use the interface without saying so. The probe finds one that does not.
    if not (has_mixers or model.is_backend_compatible()):
        raise UnsupportedError("it does not use transformers' attention interface")
    if other := set(getattr(config, "layer_types", None) or ()) - known:
        raise UnsupportedError(f"it has {' and '.join(sorted(other))} layers")


def honour_softcap(model: Any) -> None:
    """Switch a model that caps its attention scores to eager attention: the default skips caps."""
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")


def cache_argument(forward: Callable[..., Any]) -> str | None:
    """The name under which a module's `forward` takes a cache."""
    arguments = inspect.signature(forward).parameters
    return next((name for name in CACHE_ARGUMENTS if name in arguments), None)


def layer_window(config: Any, layer: int) -> int | None:
    """The sliding window that the configuration gives a layer."""
    layer_types = getattr(config, "layer_types", None)
    if layer_types and layer_types[layer] != "sliding_attention":
        return None
    return getattr(config, "sliding_window", None) or None


def with_narrow_windows(model: Any, width: int) -> Any | None:
    """A copy whose attention windows are this narrow, or None if the model states no window."""
    if not any(getattr(model.config.get_text_config(), name, None) for name in _WINDOWS):
        return None
    clone = private_copy(model)
    for module in clone.modules():
        for owner, name in itertools.product((module, getattr(module, "config", None)), _WINDOWS):
            if getattr(owner, name, None):
                setattr(owner, name, width)
    return clone


def hook_tables(module: nn.Module) -> tuple[dict[int, Any], dict[int, Any]]:
    return module._forward_pre_hooks, module._forward_hooks


def is_customised(module: nn.Module) -> bool:
    """Whether a hook or a patched `forward` would be lost if the module were replaced."""
    return any(hook_tables(module)) or "forward" in vars(module)


def is_stock(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("transformers.", "torch.nn.modules."))


def is_unmodified(model: nn.Module) -> bool:
    """Whether all its modules are stock ones, with nothing added to them."""
    return all(is_stock(module) and not is_customised(module) for module in model.modules())


def private_copy(model: Any) -> Any:
    """A copy in evaluation mode whose modules and configuration are ours to change.

    Its weights share their memory with the original's.
    """
    memo: dict[int, Any] = {id(owner): owner for owner in _hook_owners(model)}
    parameters = list(model.parameters())
    for parameter in parameters:
        memo[id(parameter)] = parameter
        if issubclass(kind := type(parameter), nn.Parameter):
            memo[id(parameter)] = torch.Tensor._make_subclass(kind, parameter.data, False)
    for tensor in _activations(model):  # deepcopy refuses what autograd has computed
        memo[id(tensor)] = tensor.detach()
    # bitsandbytes keeps scales on its parameters, and moves or repacks them in a first pass.
    stateful = [
        one for one in parameters if type(one) is not nn.Parameter and memo[id(one)] is not one
    ]
    states = (getattr(module, "state", None) for module in model.modules())
    for owner in (*stateful, *states):
        if isinstance(codes := getattr(owner, "CB", None), torch.Tensor):
            memo[id(codes)] = codes
    try:
        clone = copy.deepcopy(model, memo).eval()
        for parameter in stateful:
            vars(memo[id(parameter)]).update(copy.deepcopy(vars(parameter), memo))
    except Exception as error:
        raise ModelError(
            f"an attribute of one of the model's modules cannot be copied. {describe(error)}"
        ) from error
    return clone


def _activations(model: nn.Module) -> Iterator[torch.Tensor]:
    """The results of earlier passes that modules keep as attributes, or in lists and dicts."""
    for value in (value for module in model.modules() for value in vars(module).values()):
        members = value.values() if isinstance(value, dict) else value
        for one in members if isinstance(value, dict | list | tuple) else [value]:
            if isinstance(one, torch.Tensor) and not one.is_leaf:
                yield one


def _hook_owners(model: nn.Module) -> Iterator[object]:
    """The hooks, which must go on reporting to their owners and not to copies of them."""
    for module in model.modules():
        for table in hook_tables(module):
            yield from table.values()
