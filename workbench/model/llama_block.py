"""The Llama block, written out in as few torch calls as it allows.

Q, K and V are one product, gate and up are another, and the rotary tables come from outside.
"""

from typing import Any

import torch
from torch.nn import functional

from workbench.model.architecture import layer_window
from workbench.model.attention import PoolAttention
from workbench.model.linear import join


class Norm:
    def __init__(self, norm: Any) -> None:
        self.weight, self.epsilon = norm.weight.detach(), norm.variance_epsilon

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return torch.rms_norm(x, self.weight.shape, self.weight, self.epsilon)


class Block:
    def __init__(self, layer: Any, config: Any, index: int) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.dim, self.scale = attention.head_dim, attention.scaling
        self.inner_width = mlp.up_proj.out_features
        self.window = None if config.model_type == "llama" else layer_window(config, index)
        self.attention_norm = Norm(layer.input_layernorm)
        self.qkv = join(attention.q_proj, attention.k_proj, attention.v_proj)
        self.qk_norms = None
        if hasattr(attention, "q_norm"):
            self.qk_norms = Norm(attention.q_norm), Norm(attention.k_norm)
        self.out = join(attention.o_proj)
        self.mlp_norm = Norm(layer.post_attention_layernorm)
        self.gate_up, self.down = join(mlp.gate_proj, mlp.up_proj), join(mlp.down_proj)

    def __call__(
        self, hidden: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, attention: PoolAttention
    ) -> torch.Tensor:
        """Add the block's two residuals to `hidden`, [rows, width], in place."""
        heads, dim = self.heads, self.dim
        qkv = self.qkv(self.attention_norm(hidden))
        by_head = qkv.view(len(qkv), -1, dim)
        if self.qk_norms:
            queries, keys, _ = by_head.split([heads, self.kv_heads, self.kv_heads], 1)
            for part, norm in zip((queries, keys), self.qk_norms, strict=True):
                part.copy_(norm(part))
        qk = by_head[:, : heads + self.kv_heads]
        rolled = qk.roll(dim // 2, -1)
        qk.mul_(cos).addcmul_(rolled, sin)
        mixed = attention(
            by_head[:, :heads],
            qkv[:, heads * dim :],
            kv_heads=self.kv_heads,
            scale=self.scale,
            window=self.window,
        )
        hidden.add_(self.out(mixed))
        gate, up = self.gate_up(self.mlp_norm(hidden)).chunk(2, dim=-1)
        return hidden.add_(self.down(functional.silu(gate).mul_(up)))
