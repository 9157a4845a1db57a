"""The quickest runner, for the models that have Llama's block."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count, repeat
from typing import Any

import numpy as np
import torch

from workbench.errors import describe, warn
from workbench.model import decoding
from workbench.model.architecture import UnsupportedError, is_unmodified
from workbench.model.attention import PoolAttention
from workbench.model.block_hook import BlockHook
from workbench.model.linear import join
from workbench.model.llama_block import Block, Norm
from workbench.model.pool import SlotPool
from workbench.model.pooled import PooledRunner
from workbench.model.runner import Batch, Span, is_out_of_memory, upload
from workbench.steering import BlockShape

FUSED_MODELS = "an unmodified Llama, Mistral, Qwen2, Qwen3 or GPT-2"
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
            raise UnsupportedError(f"it is not {FUSED_MODELS}")
        super().__init__(model)
        body = model.model
        self._embeddings = body.embed_tokens
        self._rotary = body.rotary_emb
        self._norm = Norm(body.norm)
        # Repacking uses one core. Other devices repack nothing, and MPS takes one thread at a time.
        threads = torch.get_num_threads() if self.device.type == "cpu" else 1
        with ThreadPoolExecutor(threads) as workers:
            head = workers.submit(join, model.lm_head)
            self._blocks = list(workers.map(Block, body.layers, repeat(model.config), count()))
        self._head = head.result()
        self.compiled: decoding.CompiledBlocks | None = None
        """Made at the first pass, so that loading does not wait for Numba."""
        self._may_compile = decoding.can_run(self._blocks)

    def block_shape(self) -> BlockShape:
        return BlockShape(len(self._blocks), len(self._norm.weight))

    def final_norm(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._norm(hidden)

    def lens(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._head(self._norm(hidden))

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

    def _logits(self, batch: Batch, hook: BlockHook) -> torch.Tensor:
        if self._may_compile and self.probed:
            self.compiled, self._may_compile = self._checked_compiled(), False
        normed = (self.compiled or self._in_torch)(batch, self._pool, *self._inputs(batch), hook)
        return self._head(normed) if len(normed) else normed

    def _inputs(self, batch: Batch) -> tuple[torch.Tensor, Any]:
        """The rows' embeddings, and their rotary tables."""
        hidden = self._embeddings(upload(batch.tokens, self.device))
        for row, given in batch.embeddings.items():
            hidden[row] = upload(given, self.device)
        return hidden, self._rotary(hidden, upload(batch.positions, self.device)[None])

    def _in_torch(
        self, batch: Batch, pool: SlotPool, embedded: torch.Tensor, rotary: Any, hook: BlockHook
    ) -> torch.Tensor:
        """The `outputs` rows after the final norm."""
        attention, hidden = PoolAttention(batch, pool, self.device), embedded.clone()
        cos, sin = (table[0, :, None].clone() for table in rotary)
        # With its first half negated, `sin` turns a roll into RoPE's "rotate half".
        sin[..., : sin.shape[-1] // 2].neg_()
        for layer, block in enumerate(self._blocks):
            hidden = block(hidden, cos, sin, attention)
            hook(layer, hidden)
        return self._norm(hidden[upload(batch.outputs, self.device)])

    def _checked_compiled(self) -> decoding.CompiledBlocks | None:
        """The compiled blocks, if they agree with torch on a few tokens, in a pool of their own."""
        rows = np.arange(4)
        batch = Batch(rows % 2, rows, rows, [Span(slice(0, len(rows)), rows)], rows)
        arguments = batch, SlotPool(), *self._inputs(batch), BlockHook({}, {})
        expected = self._in_torch(*arguments)
        try:
            if (compiled := decoding.compile_blocks(self._blocks, self._norm)) is None:
                return None
            slack = 1e-4 * float(expected.nan_to_num().abs().max())
            if not torch.allclose(
                compiled(*arguments), expected, rtol=0, atol=slack, equal_nan=True
            ):
                raise UnsupportedError("they disagree with torch")
        except Exception as error:
            if is_out_of_memory(error):
                raise
            message = f"decoding is slower, as its compiled loops cannot be used. {describe(error)}"
            warn(message)
            return None
        return compiled
