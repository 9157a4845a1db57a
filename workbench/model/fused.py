"""The quickest runner: the Llama block, written out in as few torch calls as it allows.

At one token a step, the calls themselves cost as much as the arithmetic. So Q, K and V are one
product, gate and up are another, and the rotary tables are made once for all layers.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from workbench.model.architecture import UnsupportedError, is_unmodified, layer_window
from workbench.model.attention import PoolAttention
from workbench.model.linear import Product, prepack
from workbench.model.pooled import PooledRunner

_LLAMA_SHAPED = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}


def is_llama_shaped(model: Any) -> bool:
    """Whether the model is one of the known classes, with nothing added to it or replaced."""
    return (
        type(model).__name__ in _LLAMA_SHAPED
        and model.config.hidden_act == "silu"
        and is_unmodified(model)
    )


class FusedRunner(PooledRunner):
    kind = "fused"

    def __init__(self, model: Any) -> None:
        if not is_llama_shaped(model):
            raise UnsupportedError("it is not an unmodified Llama, Mistral, Qwen2, Qwen3 or GPT-2")
        super().__init__(model)
        body = model.model
        self._embeddings = body.embed_tokens.weight
        self._rotary = body.rotary_emb
        self._blocks = [_Block(layer, model.config, i) for i, layer in enumerate(body.layers)]
        self._norm = _Norm(body.norm)
        self._head = _join(model.lm_head)

    def check_shifts(self) -> None:
        pass

    def shift(self, rows: torch.Tensor, distance: int) -> torch.Tensor:
        """A key is turned by an angle proportional to its position, so turns add up."""
        angles = self._rotary.inv_freq.cpu().double() * distance
        cos, sin = angles.cos().float(), angles.sin().float()
        # [token, layer, key or value, head, half, frequency]
        kv = rows.float().view(len(rows), len(self._blocks), 2, -1, 2, len(angles)).clone()
        first, second = kv[:, :, 0].unbind(-2)
        kv[:, :, 0] = torch.stack([first * cos - second * sin, second * cos + first * sin], -2)
        return kv.view(rows.shape).to(rows.dtype)

    def _logits(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        outputs: torch.Tensor,
        attention: PoolAttention,
    ) -> torch.Tensor:
        hidden = self._embeddings[tokens]
        cos, sin = (table[0, :, None] for table in self._rotary(hidden, positions[None]))
        # With its first half negated, `sin` turns a roll into RoPE's "rotate half".
        sin[..., : sin.shape[-1] // 2].neg_()
        for block in self._blocks:
            hidden = block(hidden, cos, sin, attention)
        return self._head(self._norm(hidden[outputs])) if len(outputs) else hidden[:0]


def _join(*layers: nn.Linear) -> Product:
    """One product that gives the layers' outputs side by side."""
    if len(layers) == 1:
        return prepack(layers[0].weight, layers[0].bias)
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    return prepack(torch.cat([layer.weight for layer in layers]), bias)


class _Norm:
    def __init__(self, norm: Any) -> None:
        self._weight, self._epsilon = norm.weight, norm.variance_epsilon

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return torch.rms_norm(x, self._weight.shape, self._weight, self._epsilon)


class _Block:
    def __init__(self, layer: Any, config: Any, index: int) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._heads, self._kv_heads = config.num_attention_heads, config.num_key_value_heads
        self._dim, self._scale = attention.head_dim, attention.scaling
        self._window = None if config.model_type == "llama" else layer_window(config, index)
        self._attention_norm = _Norm(layer.input_layernorm)
        self._qkv = _join(attention.q_proj, attention.k_proj, attention.v_proj)
        self._qk_norms = None
        if hasattr(attention, "q_norm"):
            self._qk_norms = _Norm(attention.q_norm), _Norm(attention.k_norm)
        self._out = _join(attention.o_proj)
        self._mlp_norm = _Norm(layer.post_attention_layernorm)
        self._gate_up = _join(mlp.gate_proj, mlp.up_proj)
        self._down = _join(mlp.down_proj)

    def __call__(
        self, hidden: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, attention: PoolAttention
    ) -> torch.Tensor:
        """Add the block's two residuals to `hidden`, [rows, width], in place."""
        heads, dim = self._heads, self._dim
        qkv = self._qkv(self._attention_norm(hidden))
        by_head = qkv.view(len(qkv), -1, dim)
        queries, qk = by_head[:, :heads], by_head[:, : heads + self._kv_heads]
        if self._qk_norms:
            for part, norm in zip((queries, qk[:, heads:]), self._qk_norms, strict=True):
                part.copy_(norm(part))
        rolled = qk.roll(dim // 2, -1)
        qk.mul_(cos).addcmul_(rolled, sin)
        mixed = attention(
            queries,
            qkv[:, heads * dim :],
            kv_heads=self._kv_heads,
            scale=self._scale,
            window=self._window,
        )
        hidden.add_(self._out(mixed))
        gate, up = self._gate_up(self._mlp_norm(hidden)).chunk(2, dim=-1)
        return hidden.add_(self._down(functional.silu(gate).mul_(up)))
