"""The runner for hooks that read a pass's shape: the passes that transformers' `generate` makes."""

from typing import Any

import numpy as np
import torch
from cachetools import LRUCache

from workbench.model.architecture import UnsupportedError
from workbench.model.plain import PlainRunner
from workbench.model.pool import default_capacity
from workbench.model.probe import ParityProbe
from workbench.model.runner import Batch, Indices, Span

_MAX_CACHES = 256
_CHECKED_TOKENS = 3


class StepwiseRunner(PlainRunner):
    """Runs a sequence's prompt in one pass, and each later token in a pass of its own.

    A token's logits then depend on its path and the prompt's length, whatever else has run.
    """

    kind = "stepwise"
    needs_prompt_length = True

    def __init__(self, model: Any) -> None:
        super().__init__(model, continues=True)
        config = model.config.get_text_config()
        token_bytes = 2 * config.num_hidden_layers * config.hidden_size * model.dtype.itemsize
        room = default_capacity(token_bytes, model.device)
        self._caches = LRUCache(room, lambda kept: min(room, max(kept[0], room // _MAX_CACHES)))

    def _run(self, path: Indices, positions: Indices, span: Span) -> tuple[torch.Tensor, int]:
        if self._cache_argument is None:
            return super()._run(path, positions, span)
        prompt, first = min(span.prompt_length or len(path), len(path)), int(positions[0])
        rows, start = [], first
        kept = self._caches.pop((prompt, path[:first].tobytes()), None) if first >= prompt else None
        if kept:
            cache = kept[1]
        else:
            logits, cache = self._call(path[:prompt], None, max(1, prompt - first))
            rows, start = [logits[(positions[positions < prompt] - prompt).tolist()]], 0
        for position in range(max(start, prompt), len(path)):
            logits, cache = self._call(path[position : position + 1], cache, 1)
            rows += [logits] if position in positions else []
        self._caches[prompt, path.tobytes()] = len(path), cache
        return torch.cat(rows), len(path) - start


def check_against_generate(probe: ParityProbe) -> None:
    """Raise UnsupportedError unless the runner gives `generate`'s logits on the probe's path."""
    model, prompt = probe.model, probe.tokens[:1]
    options = {"do_sample": False, "num_beams": 1, "use_cache": True, "pad_token_id": 0}
    with torch.inference_mode():
        written = model.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=_CHECKED_TOKENS,
            max_length=None,
            output_logits=True,
            return_dict_in_generate=True,
            **options,
        )
    expected = torch.cat(written.logits).float().cpu().clamp(min=-1e4)
    tokens = written.sequences[0, :-1].cpu().numpy()
    places, length = np.arange(len(tokens)), prompt.shape[1]
    span = Span(slice(0, len(tokens)), places + 1, length)
    batch = Batch(tokens, places, places + 1, [span], places[length - 1 :])
    error = (StepwiseRunner(model).forward(batch).logits.clamp(min=-1e4) - expected).abs().max()
    if not probe.allows(float(error)):
        raise UnsupportedError(f"its logits differ from those of generate by {error:.2g}")
