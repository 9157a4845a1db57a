"""From a constraint and a vocabulary to their matcher, which equal constraints share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from workbench.constraints import named_tokens
from workbench.constraints.combined import NamedTokenMatcher
from workbench.constraints.matcher import Matcher
from workbench.constraints.state import serialised
from workbench.text.vocabulary import Vocabulary, as_vocabulary

MATCHERS_KEPT = 16


class Bindable(ABC):
    """The side of a `Constraint` that makes its matchers."""

    @abstractmethod
    def _bind(self, vocab: Vocabulary) -> Matcher[Any]: ...

    def _identity(self) -> Hashable:
        """Equal for constraints that can share their caches."""
        return self

    @property
    def _named_tokens(self) -> Mapping[str, bool]:
        """The tokens that it names, each with whether the vocabulary must have it."""
        return {}


@serialised
def matcher_for(constraint: Bindable, vocab: Vocabulary) -> Matcher[Any]:
    """A constraint's matcher for one vocabulary. Equal constraints share it, and its caches."""
    return _bound(_Key(constraint._identity(), constraint), as_vocabulary(vocab))


@dataclass(frozen=True)
class _Key:
    identity: Hashable
    constraint: Bindable = field(compare=False)


@lru_cache(MATCHERS_KEPT)
def _bound(key: _Key, vocab: Vocabulary) -> Matcher[Any]:
    return key.constraint._bind(vocab)


@serialised
def whole_matcher(constraint: Bindable, vocab: Vocabulary) -> Matcher[Any]:
    """The matcher of a constraint that is no part of another. It reads the named tokens."""
    bind = _bound_with_names if constraint._named_tokens else _bound
    return bind(_Key(constraint._identity(), constraint), as_vocabulary(vocab))


@lru_cache(MATCHERS_KEPT)
def _bound_with_names(key: _Key, vocab: Vocabulary) -> Matcher[Any]:
    matcher, names = _bound(key, vocab), key.constraint._named_tokens
    required = [name for name in names if names[name]]
    escapes = {} if vocab is byte_vocabulary() else named_tokens.resolve(names, vocab)
    return NamedTokenMatcher(matcher, required, escapes)


def token_escapes(constraint: Bindable, vocab: Vocabulary) -> Mapping[int, bytes]:
    """What a constraint reads for each token that it names, by id."""
    return whole_matcher(constraint, vocab).escapes if constraint._named_tokens else {}


def token_names(constraint: Bindable) -> Mapping[str, bool]:
    """The tokens that a constraint names, each with whether a vocabulary must have it."""
    return constraint._named_tokens


@cache
def byte_vocabulary() -> Vocabulary:
    """One token for each byte, and an EOS."""
    tokens = [bytes([byte]) for byte in range(256)]
    return Vocabulary([*tokens, b"<eos>"], eos_ids=[256], control_ids=[256])
