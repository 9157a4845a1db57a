"""The fallback runner: ordinary calls of the transformers model, one sequence at a time."""

import inspect
from typing import Any

import torch
from cachetools import LRUCache

from workbench.model.runner import Batch, Forward, Indices, Span, TokenRunner

_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")
_CACHES_KEPT = 16


class PlainRunner(TokenRunner):
    """Right for any causal model, since it assumes nothing about what the model keeps.

    A recurrent state cannot be rewound or shared, so a path runs from its start. The exception,
    under `continues`, is a path one token longer than a recent one: it takes over that one's cache.
    """

    kind = "plain"

    def __init__(self, model: Any, *, continues: bool) -> None:
        self.device, self.dtype = model.device, model.dtype
        self._model = model
        super().__init__()
        # peft's wrapper passes its options on to the model inside.
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        arguments = inspect.signature(inner.forward).parameters
        self._selects_logits = "logits_to_keep" in arguments
        known = [name for name in _CACHE_ARGUMENTS if name in arguments]
        self._cache_argument = known[0] if continues and known else None
        self._caches: LRUCache[object, Any] = LRUCache(maxsize=_CACHES_KEPT)

    def forget(self) -> None:
        self._caches = LRUCache(self._caches.maxsize, self._caches.getsizeof)

    def forward(self, batch: Batch) -> Forward:
        rows, computed = [], []
        for span, (path, positions) in zip(batch.spans, self._paths(batch), strict=True):
            if len(positions):
                logits, count = self._run(path, positions, span)
                rows.append(logits.float().cpu())
            computed.append(count if len(positions) else 0)
        return Forward(torch.cat(rows) if rows else torch.empty(0, 0), computed)

    def _run(self, path: Indices, positions: Indices, span: Span) -> tuple[torch.Tensor, int]:
        """The logits at the positions, and how many tokens were run to get them."""
        # The cache is taken out first: the model writes to it, and may be interrupted.
        continues = positions[0] == len(path) - 1
        cache = self._caches.pop(path[:-1].tobytes(), None) if continues else None
        start = 0 if cache is None else len(path) - 1
        logits, cache = self._call(path[start:], cache, len(path) - int(positions[0]))
        if cache is not None:
            self._caches[path.tobytes()] = cache
        return logits[(positions - len(path)).tolist()], len(path) - start

    def _call(self, tokens: Indices, cache: Any, wanted: int) -> tuple[torch.Tensor, Any]:
        """One pass. Gives logits that end with the last `wanted` rows, and the model's cache."""
        options: dict[str, Any] = {"use_cache": self._cache_argument is not None}
        if self._cache_argument and cache is not None:
            options[self._cache_argument] = cache
        if self._selects_logits:
            options["logits_to_keep"] = wanted
        with torch.inference_mode():
            result = self._model(
                input_ids=torch.from_numpy(tokens).to(self.device)[None], **options
            )
        caches = (getattr(result, name, None) for name in _CACHE_ARGUMENTS if self._cache_argument)
        return result.logits[0], next((one for one in caches if one is not None), None)
