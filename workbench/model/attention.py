"""Attention for a ragged batch, over the KV pool."""

import math

import torch
from torch.nn import functional

from workbench.model.grouping import Group, group_spans
from workbench.model.pool import SlotPool
from workbench.model.runner import Batch, upload


class PoolAttention:
    """The attention of one forward pass. Indices and masks are made once, for all layers."""

    def __init__(self, batch: Batch, pool: SlotPool, device: torch.device) -> None:
        self._pool = pool
        self._slots = upload(batch.slots, device)
        self._highest_slot = int(batch.slots.max())
        self._groups = [_GroupAttention(group, device) for group in group_spans(batch)]
        self._layers_done = 0

    def __call__(
        self,
        queries: torch.Tensor,
        kv: torch.Tensor,
        *,
        kv_heads: int,
        scale: float,
        window: int | None = None,
        softcap: float | None = None,
        sinks: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Store the next layer's KV, and attend.

        `queries` is [rows, heads, dim]. `kv` is [rows, width]: each row's keys, then its values.
        The result is [rows, heads * value dim].
        """
        table = self._pool.write(self._layers_done, self._slots, self._highest_slot, kv)
        self._layers_done += 1
        parts = [
            group.attend(queries, table, kv_heads, scale, window, softcap, sinks)
            for group in self._groups
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)


class _GroupAttention:
    def __init__(self, group: Group, device: torch.device) -> None:
        self._group = group
        first, last = int(group.slots[0]), int(group.slots[-1])
        # Consecutive slots are read in place, with no copy.
        self._slots: slice | torch.Tensor = slice(first, last + 1)
        if last - first >= len(group.slots):
            self._slots = upload(group.slots, device)
        self._masks: dict[tuple[int | None, int], torch.Tensor | None] = {}

    def _mask(self, window: int | None, share: int, like: torch.Tensor) -> torch.Tensor | None:
        """What to add to the scores, [rows * share, slots], or None if all is visible."""
        if (window, share) not in self._masks:
            visible = self._group.visible
            if window is not None:
                visible = visible & (self._group.distance < window)
            mask = None
            if not visible.all():
                hidden = upload(~visible, like.device).repeat_interleave(share, 0)
                mask = like.new_zeros(hidden.shape).masked_fill_(hidden, -math.inf)
            self._masks[window, share] = mask
        return self._masks[window, share]

    def attend(
        self,
        queries: torch.Tensor,
        table: torch.Tensor,
        kv_heads: int,
        scale: float,
        window: int | None,
        softcap: float | None,
        sinks: torch.Tensor | None,
    ) -> torch.Tensor:
        slots = self._slots
        kv = table[slots] if isinstance(slots, slice) else table.index_select(0, slots)
        queries = queries[self._group.rows]
        rows, heads, dim = queries.shape
        share = heads // kv_heads
        keys = kv[:, : kv_heads * dim].view(1, len(kv), kv_heads, dim).transpose(1, 2)
        values = kv[:, kv_heads * dim :].view(1, len(kv), kv_heads, -1).transpose(1, 2)
        # The query heads that share a KV head become extra rows, so K and V are not repeated.
        folded = queries.view(rows, kv_heads, share, dim).transpose(0, 1)
        folded = folded.reshape(1, kv_heads, rows * share, dim)
        mask = self._mask(window, share, queries)
        if softcap is None and sinks is None:
            mixed = functional.scaled_dot_product_attention(folded, keys, values, mask, scale=scale)
        else:
            if sinks is not None:
                sinks = sinks.view(1, kv_heads, share, 1).repeat(1, 1, rows, 1)
            mixed = _attend_explicitly(folded, keys, values, mask, scale, softcap, sinks)
        return mixed.view(kv_heads, rows, share, -1).transpose(0, 1).reshape(rows, -1)


def _attend_explicitly(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    """Attention with the two options that torch's fused kernel lacks."""
    scores = (queries @ keys.transpose(2, 3)).float() * scale
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    if mask is not None:
        scores = scores + mask
    if sinks is not None:  # a sink takes a share of the attention, and has no value
        scores = torch.cat([scores, sinks.float()], dim=-1)
    return scores.softmax(-1)[..., : keys.shape[2]].to(values.dtype) @ values
