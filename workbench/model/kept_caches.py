"""The caches of transformers that the fallback runners keep, one for each recent path."""

from typing import Any

import torch
from cachetools import LRUCache

from workbench.model.runner import Indices, Span
from workbench.steering import Steering

_MAX_CACHES = 4096

_Key = tuple[int, int, bytes, frozenset[tuple[int, Steering]]]


class KeptCaches:
    """Caches by their path's tokens, steering and prompt length, within a budget of bytes.

    One that is larger than the budget is kept alone, as a lone sequence needs it anyway.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        least = max(1, budget // _MAX_CACHES)
        self._caches: LRUCache[_Key, Any] = LRUCache(
            budget, getsizeof=lambda cache: min(budget, max(least, _bytes_in(cache)))
        )

    def longest(self, span: Span, path: Indices) -> int:
        """The length of the longest beginning of the path that has a cache, or 0."""
        if _key(span, path) in self._caches:
            return len(path)
        lengths = {length for _, length, _, _ in self._caches if length < len(path)}
        return max((n for n in lengths if _key(span, path[:n]) in self._caches), default=0)

    def take(self, span: Span, path: Indices) -> Any:
        return self._caches.pop(_key(span, path))

    def keep(self, span: Span, path: Indices, cache: Any) -> None:
        self._caches[_key(span, path)] = cache


def _key(span: Span, path: Indices) -> _Key:
    steering = frozenset(pair for pair in span.steering.items() if pair[0] < len(path))
    return span.prompt_length, len(path), path.tobytes(), steering


def _bytes_in(cache: Any) -> int:
    """The memory of the tensors that it holds. A view keeps all of what it is a view of."""
    storages, seen, waiting = {}, set(), [cache]
    while waiting:
        if isinstance(value := waiting.pop(), torch.Tensor):
            storage = value.untyped_storage()
            storages[storage.data_ptr()] = storage.nbytes()
        elif id(value) not in seen:
            seen.add(id(value))
            members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            waiting += value if isinstance(value, list | tuple) else members.values()
    return sum(storages.values())
