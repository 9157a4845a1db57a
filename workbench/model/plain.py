"""The fallback runner: ordinary calls of the transformers model, one sequence at a time."""

import inspect
from typing import Any

import torch
from cachetools import LRUCache

from workbench.model.runner import Batch, Forward, Indices, TokenRunner

_CACHE_ARGUMENTS = ("past_key_values", "cache", "cache_params")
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
        arguments = inspect.signature(model.forward).parameters
        self._selects_logits = "logits_to_keep" in arguments
        known = [name for name in _CACHE_ARGUMENTS if name in arguments]
        self._cache_argument = known[0] if continues and known else None
        self._caches: LRUCache[bytes, Any] = LRUCache(maxsize=_CACHES_KEPT)

    def forward(self, batch: Batch) -> Forward:
        rows, computed = [], []
        for path, positions in self._paths(batch):
            if len(positions):
                logits, count = self._run(path, positions)
                rows.append(logits.float().cpu())
            computed.append(count if len(positions) else 0)
        return Forward(torch.cat(rows) if rows else torch.empty(0, 0), computed)

    def _run(self, path: Indices, positions: Indices) -> tuple[torch.Tensor, int]:
        """The logits at the positions, and how many tokens were run to get them."""
        options: dict[str, Any] = {"use_cache": self._cache_argument is not None}
        start = 0
        # The cache is taken out first: the model writes to it, and may be interrupted.
        if self._cache_argument and positions[0] == len(path) - 1:
            cache = self._caches.pop(path[:-1].tobytes(), None)
            if cache is not None:
                options[self._cache_argument], start = cache, len(path) - 1
        if self._selects_logits:
            options["logits_to_keep"] = len(path) - int(positions[0])
        with torch.inference_mode():
            tokens = torch.from_numpy(path[start:]).to(self.device)
            result = self._model(input_ids=tokens[None], **options)
        if self._cache_argument:
            caches = (getattr(result, name, None) for name in _CACHE_ARGUMENTS)
            self._caches[path.tobytes()] = next((c for c in caches if c is not None), None)
        return result.logits[0, (positions - len(path)).tolist()], len(path) - start
