"""The fallback runner: ordinary calls of the transformers model, one sequence at a time."""

import inspect
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import torch

from workbench.model.architecture import CACHE_ARGUMENTS, cache_argument
from workbench.model.block_hook import BlockHook
from workbench.model.blocks import Blocks
from workbench.model.kept_caches import KeptCaches
from workbench.model.pool import default_budget
from workbench.model.recurrent import find_mixers
from workbench.model.runner import Batch, Forward, Indices, Span, TokenRunner
from workbench.steering import Vectors

T = TypeVar("T")

_Reads = Mapping[int, Collection[int]]
Continuation = Literal["at once", "token by token", "never"]

_MAX_SINGLE_TOKENS = 64
"""Past this, one pass over the whole path is likely to be quicker."""


class _Result(NamedTuple):
    """What came of running one path."""

    logits: torch.Tensor
    hidden: Mapping[int, Vectors]
    """By position."""
    computed: int


class PlainRunner(TokenRunner):
    """A runner for any causal model: it assumes nothing about what the model keeps.

    It cannot rewind or share a cache. A path takes over that of the longest earlier path that it
    begins with, and otherwise runs from its start.
    """

    kind = "plain"
    rewinds = False
    blocks: Blocks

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
        self.blocks = Blocks(model)

    def reserve_states(self, size: int) -> int:
        self._caches = KeptCaches(size)
        return 0

    def forget(self) -> None:
        self._caches = KeptCaches(self._caches.budget)

    def forward(self, batch: Batch) -> Forward:
        spans, paths = batch.spans, self._paths(batch)
        reads = [_reads_by_position(batch, span) for span in spans]
        cached = {
            index: self._cached_length(spans[index], path[: min(wanted)])
            for index, (path, positions) in enumerate(paths)
            if (wanted := [*positions[:1], *reads[index]])
        }
        results: dict[int, _Result] = {}
        # Those that have a cache go first. Were memory short, the others would evict each in turn.
        for index in sorted(cached, key=lambda index: not cached[index]):
            results[index] = self._run(spans[index], *paths[index], reads[index])
        logits = [results[index].logits.float().cpu() for index in sorted(results)]
        hidden = {
            row: result.hidden[batch.positions[row]]
            for index, result in results.items()
            for row in range(spans[index].rows.start, spans[index].rows.stop)
            if row in batch.reads
        }
        computed = [results[i].computed if i in results else 0 for i in range(len(spans))]
        return Forward(torch.cat(logits) if logits else torch.empty(0, 0), computed, hidden)

    def _run(self, span: Span, path: Indices, positions: Indices, reads: _Reads) -> _Result:
        """Run a path for the logits at the positions, and for the hidden states in `reads`."""
        start = self._cached_length(span, path[: min([*positions[:1], *reads])])
        if (ends := self._pass_ends(span, start, len(path))) is None:
            start, ends = 0, [len(path)]
        # The cache is taken out first: the model writes to it, and may be interrupted.
        cache = self._caches.take(span, path[:start]) if start else None
        rows, hidden = [], dict[int, Vectors]()
        for begin, end in zip([start, *ends], ends, strict=False):
            own = positions[(begin <= positions) & (positions < end)] - end
            hook = BlockHook(_by_row(span.steering, begin, end), _by_row(reads, begin, end))
            call = partial(self._call, path[begin:end], cache, -int(own.min(initial=-1)))
            logits, cache = self.blocks.run(hook, end - begin, call)
            rows.append(logits[own.tolist()])
            hidden |= {begin + row: vectors for row, vectors in hook.hidden.items()}
        if cache is not None:
            self._caches.keep(span, path, cache)
        return _Result(torch.cat(rows), hidden, len(path) - start)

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


def _reads_by_position(batch: Batch, span: Span) -> _Reads:
    rows = range(span.rows.start, span.rows.stop)
    return {int(batch.positions[row]): batch.reads[row] for row in rows if row in batch.reads}


def _by_row(by_position: Mapping[int, T], begin: int, end: int) -> dict[int, T]:
    """The entries for a pass over the positions from `begin` up to `end`."""
    return {at - begin: by_position[at] for at in range(begin, end) if at in by_position}
