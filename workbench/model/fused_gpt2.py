"""GPT-2's block, written out as `llama_block.py` writes out Llama's."""

from typing import Any, cast

import torch
from torch import nn
from torch.nn import functional

from workbench.model.architecture import is_unmodified
from workbench.model.attention import PoolAttention
from workbench.model.block_hook import BlockHook
from workbench.model.linear import join
from workbench.model.pooled import PooledRunner
from workbench.model.products import Product
from workbench.model.runner import Batch
from workbench.steering import BlockShape


def is_gpt2_shaped(model: Any) -> bool:
    return (
        type(model).__name__ == "GPT2LMHeadModel"
        and model.config.activation_function in ("gelu_new", "gelu_pytorch_tanh")
        and model.config.scale_attn_weights
        and not model.config.scale_attn_by_inverse_layer_idx
        and is_unmodified(model)
    )


class FusedGPT2Runner(PooledRunner):
    kind = "fused"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        body = model.transformer
        self._embeddings, self._positions = _lookup(body.wte), _lookup(body.wpe)
        self._blocks = [_Block(layer, model.config.n_head) for layer in body.h]
        self._norm = _Norm(body.ln_f)
        self._head = join(model.lm_head)
        self._shape = BlockShape(len(self._blocks), model.config.n_embd)

    def block_shape(self) -> BlockShape:
        return self._shape

    def final_norm(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._norm(hidden)

    def lens(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._head(self._norm(hidden))

    def _logits(self, batch: Batch, hook: BlockHook) -> torch.Tensor:
        tokens, positions, outputs = self._on_device(batch)
        attention = PoolAttention(batch, self._pool, self.device)
        hidden = self._embeddings(tokens) + self._positions(positions)
        for layer, block in enumerate(self._blocks):
            hidden = block(hidden, attention)
            hook(layer, hidden)
        return self.lens(hidden[outputs]) if len(outputs) else hidden[:0]


def _lookup(layer: Any) -> Product:
    """An embedding, copied if need be: any one tensor keeps a checkpoint's whole file mapped."""
    if type(layer) is nn.Embedding and type(layer.weight) is nn.Parameter and layer.weight.is_cpu:
        layer = nn.Embedding.from_pretrained(layer.weight.clone())
    return cast(Product, layer)


class _Norm:
    def __init__(self, norm: Any) -> None:
        self._weight, self._bias, self._epsilon = norm.weight, norm.bias, norm.eps

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return torch.layer_norm(x, self._weight.shape, self._weight, self._bias, self._epsilon)


class _Block:
    def __init__(self, layer: Any, heads: int) -> None:
        self._heads = heads
        self._attention_norm, self._mlp_norm = _Norm(layer.ln_1), _Norm(layer.ln_2)
        self._qkv, self._out = join(layer.attn.c_attn), join(layer.attn.c_proj)
        self._up, self._down = join(layer.mlp.c_fc), join(layer.mlp.c_proj)

    def __call__(self, hidden: torch.Tensor, attention: PoolAttention) -> torch.Tensor:
        """Add the block's two residuals to `hidden`, [rows, width], in place."""
        rows, width = hidden.shape
        qkv = self._qkv(self._attention_norm(hidden))
        queries = qkv[:, :width].view(rows, self._heads, -1)
        scale = queries.shape[2] ** -0.5
        mixed = attention(queries, qkv[:, width:], kv_heads=self._heads, scale=scale)
        hidden.add_(self._out(mixed))
        inner = functional.gelu(self._up(self._mlp_norm(hidden)), approximate="tanh")
        return hidden.add_(self._down(inner))
