"""The fallback runner: ordinary calls of the transformers model, one sequence at a time."""

import inspect
from typing import Any, Literal

import torch

from workbench.model.architecture import CACHE_ARGUMENTS, cache_argument
from workbench.model.kept_caches import KeptCaches
from workbench.model.pool import default_budget
from workbench.model.recurrent import find_mixers
from workbench.model.runner import Batch, Forward, Indices, Span, TokenRunner

Continuation = Literal["at once", "token by token", "never"]

_MAX_SINGLE_TOKENS = 64
"""Past this, one pass over the whole path is likely to be quicker."""


class PlainRunner(TokenRunner):
    """Right for any causal model, since it assumes nothing about what the model keeps.

    It cannot rewind or share a cache. A path takes over that of the longest earlier path that it
    begins with, and otherwise runs from its start.
    """

    kind = "plain"

    def __init__(self, model: Any, continues: Continuation) -> None:
        """`continues` says how the model takes several tokens after those in its cache."""
        self.device, self.dtype = model.device, model.dtype
        # Some mixers drop their state in a pass of several tokens, which the probe may not show.
        unsafe = continues == "at once" and any(find_mixers(model))
        self._model, self._continues = model, "token by token" if unsafe else continues
        super().__init__()
        # peft's wrapper passes its options on to the model inside.
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._selects_logits = "logits_to_keep" in inspect.signature(inner.forward).parameters
        self._cache_argument = None if continues == "never" else cache_argument(inner.forward)
        self._caches = KeptCaches(default_budget(self.device))

    def reserve_states(self, size: int) -> int:
        self._caches = KeptCaches(size)
        return 0

    def forget(self) -> None:
        self._caches = KeptCaches(self._caches.budget)

    def forward(self, batch: Batch) -> Forward:
        spans, paths = batch.spans, self._paths(batch)
        cached = {
            index: self._cached_length(spans[index], path[: positions[0]])
            for index, (path, positions) in enumerate(paths)
            if len(positions)
        }
        rows, computed = {}, [0] * len(spans)
        # Those that have a cache go first. Were memory short, the others would evict each in turn.
        for index in sorted(cached, key=lambda index: not cached[index]):
            rows[index], computed[index] = self._run(spans[index], *paths[index])
        logits = [rows[index].float().cpu() for index in sorted(rows)]
        return Forward(torch.cat(logits) if logits else torch.empty(0, 0), computed)

    def _run(self, span: Span, path: Indices, positions: Indices) -> tuple[torch.Tensor, int]:
        """The logits at the positions, and how many tokens were run to get them."""
        start = self._cached_length(span, path[: positions[0]])
        if (ends := self._pass_ends(span, start, len(path))) is None:
            start, ends = 0, [len(path)]
        # The cache is taken out first: the model writes to it, and may be interrupted.
        cache = self._caches.take(span, path[:start]) if start else None
        rows = []
        for begin, end in zip([start, *ends], ends, strict=False):
            own = positions[(begin <= positions) & (positions < end)] - end
            logits, cache = self._call(path[begin:end], cache, -int(own.min(initial=-1)))
            rows.append(logits[own.tolist()])
        if cache is not None:
            self._caches.keep(span, path, cache)
        return torch.cat(rows), len(path) - start

    def _cached_length(self, span: Span, path: Indices) -> int:
        return self._caches.longest(span, path)

    def _pass_ends(self, span: Span, start: int, length: int) -> list[int] | None:
        """Where each pass ends, on the way from `start` to `length`. None means: start again."""
        if not start or self._continues == "at once":
            return [length]
        return list(range(start + 1, length + 1)) if length - start <= _MAX_SINGLE_TOKENS else None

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
        caches = (getattr(result, name, None) for name in CACHE_ARGUMENTS if self._cache_argument)
        return result.logits[0], next((one for one in caches if one is not None), None)
