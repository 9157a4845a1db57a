"""The digests of a sweep's models and strategies, from which its cells' keys are made."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from cachetools import LRUCache

from workbench.engine.engine import Engine
from workbench.experiments.sweeps.signatures import KnownModels
from workbench.fingerprint import fingerprint

_before_a_sweep: LRUCache[tuple[str, str], tuple[str, str]] = LRUCache(maxsize=100_000)
"""Maps the fingerprints after a sweep to those before it.

A strategy with a counter or a cache changes as it runs, and its cells should keep their keys.
"""


class Digest(NamedTuple):
    """A value's fingerprint, and the transformers models that it reaches."""

    fingerprint: str
    patches: str
    """The fingerprint of the user's code in those models, apart from their hooks."""
    engines: tuple[Engine, ...]
    constrained: bool = False
    """Whether it is of a strategy with a constraint."""

    @classmethod
    def of(cls, value: object) -> "Digest":
        met: list[object] = []
        digest = fingerprint(value, met)
        engines = tuple(one for one in met if isinstance(one, Engine) and one.identity.logits)
        return cls(digest, fingerprint([one.identity.patches for one in engines]), engines)

    def before_sweeps(self) -> "Digest":
        """The digest that the value had before sweeps changed it by running it."""
        return Digest(*_before_a_sweep.get(self[:2], self[:2]), *self[2:])

    def remember_as(self, before: "Digest") -> None:
        if self[:2] != before[:2]:
            _before_a_sweep[self[:2]] = before[:2]


def stored_digests(known: KnownModels) -> Callable[[Digest], str]:
    """A function that gives what a digest is stored under, in a folder that knows these models."""
    name_of = functools.cache(known.name_of)

    @functools.cache
    def stored(digest: Digest) -> str:
        if not digest.engines:
            return digest.fingerprint
        details = fingerprint([digest.patches, *map(name_of, digest.engines)])
        return known.distinguish(digest.fingerprint, details)

    return stored
