"""The general fast runner: transformers' own modules, with our attention and matrix products."""

from functools import partial
from typing import Any

import torch
from torch import nn

from workbench.model.architecture import (
    UnsupportedError,
    check_layers,
    is_customised,
    layer_window,
    private_copy,
)
from workbench.model.attention import PoolAttention
from workbench.model.block_hook import BlockHook
from workbench.model.blocks import Blocks
from workbench.model.linear import join, weight_of
from workbench.model.pooled import PooledRunner
from workbench.model.recurrent import RecurrentLayers
from workbench.model.runner import Batch

_ATTENTION_NAME = "workbench_pool"


class PackedRunner(PooledRunner):
    """A runner for models whose tokens meet only in transformers' attention and in mixers."""

    kind = "packed"
    blocks: Blocks

    def __init__(self, model: Any) -> None:
        from transformers import AttentionInterface

        super().__init__(model)
        self._model = private_copy(model)
        self._recurrent = RecurrentLayers(self._model, self._states)
        check_layers(model, has_mixers=bool(self._recurrent.mixers))
        AttentionInterface.register(_ATTENTION_NAME, _attend)
        self._model.set_attn_implementation(_ATTENTION_NAME)
        prepack_layers(self._model)
        self.blocks = Blocks(self._model)

    def _logits(self, batch: Batch, hook: BlockHook) -> torch.Tensor:
        tokens, positions, outputs = self._on_device(batch)
        attention = PoolAttention(batch, self._pool, self.device)
        self._recurrent.begin(batch)
        forward = partial(
            self._model,
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            # The kernels need a row, even when a chunk of a long prompt wants none.
            logits_to_keep=outputs if len(outputs) else 1,
            pool_attention=attention,
        )
        logits: torch.Tensor = self.blocks.run(hook, len(tokens), forward).logits[0, : len(outputs)]
        return logits


def _attend(
    module: Any,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    pool_attention: PoolAttention | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    position_ids: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Our attention function. transformers calls it with [1, heads, rows, dim], after RoPE."""
    if pool_attention is None:
        raise UnsupportedError("its layers do not pass options on to their attention")
    tensors = [name for name, value in options.items() if isinstance(value, torch.Tensor)]
    if attention_mask is not None or tensors:
        raise UnsupportedError(f"its attention takes its own {tensors[0] if tensors else 'mask'}")
    _, heads, rows, dim = queries.shape
    kv = torch.cat([part[0].transpose(0, 1).reshape(rows, -1) for part in (keys, values)], dim=1)
    mixed = pool_attention(
        queries[0].transpose(0, 1),
        kv,
        kv_heads=keys.shape[1],
        scale=dim**-0.5 if scaling is None else scaling,
        window=_window(module, options),
        softcap=softcap,
        sinks=s_aux,
    )
    return mixed.view(1, rows, heads, -1), None


def _window(module: Any, options: dict[str, Any]) -> int | None:
    """The layer's sliding window."""
    window = layer_window(module.config, module.layer_idx)
    # Some models state the window only in `layer_types`, and never pass it.
    unstated = window if getattr(module.config, "layer_types", None) else None
    if (options.get("sliding_window", unstated) or None) != window:
        raise UnsupportedError("its attention and its configuration disagree on the window")
    return window


class _PrepackedLinear(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self._product = join(layer)
        # Model code looks at these for their type and device, and now and then for their values.
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._product(x)


def prepack_layers(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if weight_of(layer) is not None and not is_customised(layer):
                setattr(parent, name, _PrepackedLinear(layer))
