"""Recurrent and convolutional layers in a ragged batch.

A packed pass gives every module one row that holds the tokens of many sequences. A *mixer*, the
module that carries a recurrent state from token to token, cannot take that. So its row is cut into
segments, and transformers' own code runs them, with a cache that holds the state before each.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from workbench.model.architecture import UnsupportedError, cache_argument, is_customised
from workbench.model.hooks import without_hooks
from workbench.model.pool import SlotPool
from workbench.model.runner import Batch
from workbench.model.segments import Segment, cut_into_segments

_BYTES_IN_A_CALL = 24 << 20
"""The most state that one call of a mixer is given, which makes several copies of it."""
_MIN_CHUNK, _MAX_CHUNK = 16, 64
"""Mamba-2's scan pads to whole chunks, and is quadratic in their size, which changes no result."""

State = list[torch.Tensor]
"""The convolutional and recurrent states of one mixer."""


class RecurrentLayers:
    """A model's mixers, made to run packed rows and to keep checkpoints of their states."""

    def __init__(self, model: Any, pool: SlotPool) -> None:
        """It replaces the mixers' `forward`, so the model must be a private copy."""
        self._groups: list[list[Segment]] = []
        self.mixers = [_Mixer(module, pool, self._groups) for module in find_mixers(model)]

    def begin(self, batch: Batch) -> None:
        """Say what the row of the next pass holds."""
        if self.mixers:
            self._groups[:] = cut_into_segments(batch)


def find_mixers(model: Any) -> Iterator[Any]:
    """The modules that have a short convolution and a layer of the cache, as all mixers do."""
    for module in model.modules():
        convolves = any(isinstance(child, nn.Conv1d) for child in module.children())
        if convolves and hasattr(module, "layer_idx") and cache_argument(type(module).forward):
            yield module


class _Mixer:
    """Takes the place of a mixer's `forward`, so that hooks on it see the packed row."""

    def __init__(self, module: Any, pool: SlotPool, groups: list[list[Segment]]) -> None:
        from transformers.cache_utils import Cache, LinearAttentionLayer

        self._pool, self._groups, self._index = pool, groups, module.layer_idx
        self._layer = LinearAttentionLayer()
        self._cache: Any = Cache(layers=[self._layer] * (self._index + 1))
        self._options = {str(cache_argument(type(module).forward)): self._cache}
        self._module, self._forward = module, module.forward
        self._largest_chunk = min(getattr(module, "chunk_size", 0), _MAX_CHUNK)
        self._zeros: State = []
        """The state before the first token, once the first call has shown its shapes."""
        # A hook inside it may take `output[0]`, as no other module is ever given a second row.
        self._has_hooks = any(is_customised(one) for one in module.modules() if one is not module)
        self._unhooked = without_hooks(module).forward if self._has_hooks else self._forward
        module.forward = self

    def __call__(self, hidden_states: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        if not self._zeros:
            self._prepare(hidden_states[:, :1].repeat(1, 2, 1))
        size = sum(part.nbytes for part in self._zeros)
        most = 1 if self._has_hooks else max(1, _BYTES_IN_A_CALL // size)
        outputs: dict[int, torch.Tensor] = {}
        after_row: dict[int, State] = {}
        for group in self._groups:
            for first in range(0, len(group), most):
                segments = group[first : first + most]
                inputs = torch.stack([hidden_states[0, one.rows] for one in segments])
                before = [self._state_before(one, after_row) for one in segments]
                mixed, after = self._run(self._forward, inputs, before)
                for segment, output, state in zip(segments, mixed, after, strict=True):
                    outputs[segment.rows.start] = output
                    if segment.is_continued:
                        after_row[segment.rows.stop - 1] = state
                    if segment.saved_in is not None:
                        for kept, part in zip(self._slot(segment.saved_in), state, strict=True):
                            kept.copy_(part)
        return torch.cat([outputs[row] for row in sorted(outputs)])[None]

    def _state_before(self, segment: Segment, after_row: dict[int, State]) -> State:
        if segment.checkpoint is not None:
            return self._slot(segment.checkpoint)
        return self._zeros if segment.after_row is None else after_row[segment.after_row]

    def _slot(self, slot: int) -> State:
        """A checkpoint, as views of the pool."""
        return [
            self._pool.table((self._index, kind), slot)[slot].view_as(like)
            for kind, like in enumerate(self._zeros)
        ]

    def _places(self) -> list[dict[int, Any]]:
        """Where the cache has its tensors, under the key 0. Some mixers only convolve."""
        layer = self._layer
        kinds = layer.is_conv_states_initialized[0], layer.is_recurrent_states_initialized[0]
        places = layer.conv_states, layer.recurrent_states
        return [place for place, is_used in zip(places, kinds, strict=True) if is_used]

    def _run(
        self, forward: Callable[..., torch.Tensor], inputs: torch.Tensor, before: list[State]
    ) -> tuple[torch.Tensor, list[State]]:
        """The mixer's outputs for a batch of segments, and the state after each."""
        places = self._places()
        if self._largest_chunk:
            length = 1 << (inputs.shape[1] - 1).bit_length()
            self._module.chunk_size = min(max(_MIN_CHUNK, length), self._largest_chunk)
        # The mixer writes to its cache in place, so that gets copies.
        for place, parts in zip(places, zip(*before, strict=True), strict=True):
            place[0] = torch.stack(parts)
        outputs = forward(inputs, **self._options)
        after = [place.pop(0) for place in places]
        return outputs, [list(state) for state in zip(*after, strict=True)]

    def _prepare(self, two_tokens: torch.Tensor) -> None:
        """Learn the shapes of the state, and how the mixer goes on from one."""
        if not isinstance(self._unhooked(two_tokens, **self._options), torch.Tensor):
            raise UnsupportedError("its recurrent layers give several outputs")
        zeros = [torch.zeros_like(place[0][0]) for place in self._places()]
        if not zeros:
            raise UnsupportedError("its recurrent layers keep their state outside the cache")
        for kind, part in enumerate(zeros):
            self._pool.add_table((self._index, kind), part.view(1, -1))
        if self._ignores_state(two_tokens, zeros):
            # Mamba's scan starts from zero, unless the cache asks for the state after each token.
            self._cache.get_recurrent_states_to_keep = lambda layer_idx=None: 1 << 30
            if self._ignores_state(two_tokens, zeros):
                raise UnsupportedError("its recurrent layers take one token at a time")
        self._zeros = zeros

    def _ignores_state(self, inputs: torch.Tensor, zeros: State) -> bool:
        """Whether NaN in the state is lost. Any number could decay too quickly to show."""
        poisoned = [*zeros[:-1], torch.full_like(zeros[-1], torch.nan)]
        return not self._run(self._unhooked, inputs, [poisoned])[0].isnan().any()
