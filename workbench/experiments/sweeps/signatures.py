"""Telling apart the models of a folder that have one fingerprint, by their structure and logits.

A fingerprint is exact, so it cannot hold logits, which another machine rounds otherwise. The first
model that a folder meets under a fingerprint keeps it, and any other gets one derived from it.
"""

from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from workbench.engine.engine import Engine
from workbench.fingerprint import fingerprint

_TOKENIZER_PROBE = "The tokenizer's  probe:\n\t1234567 naïve 中文 ﬁ!"


class Signature(NamedTuple):
    """What a model is made of and what it does, beyond its fingerprint."""

    transformers: str
    structure: dict[str, str]
    logits: list[float]

    @classmethod
    def of(cls, engine: Engine) -> "Signature":
        identity, tokenizer = engine.identity, engine.vocab.tokenizer
        assert tokenizer is not None
        text = {
            "chat template": fingerprint(tokenizer.chat_template),
            "tokenizer": fingerprint(tokenizer.encode(_TOKENIZER_PROBE, add_special_tokens=True)),
        }
        return cls(version("transformers"), {**identity.structure, **text}, list(identity.logits))

    def matches(self, other: "Signature", tolerance: float) -> bool:
        ours, theirs = self.structure, other.structure
        # Attributes come and go with transformers' versions.
        same_version = self.transformers == other.transformers
        names = ours.keys() | theirs if same_version else ours.keys() & theirs
        return all(ours.get(name) == theirs.get(name) for name in names) and np.allclose(
            self.logits, other.logits, rtol=0, atol=tolerance
        )


@dataclass
class KnownModels:
    """The signatures that a folder has met."""

    signatures: dict[str, Signature] = field(default_factory=dict)
    first: dict[str, str] = field(default_factory=dict)
    """By fingerprint, a digest of the signatures and patches that it first came with."""

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "KnownModels":
        return cls({n: Signature(**one) for n, one in data["signatures"].items()}, data["first"])

    def to_data(self) -> dict[str, Any]:
        signatures = {name: one._asdict() for name, one in self.signatures.items()}
        return {"signatures": signatures, "first": self.first}

    def copy(self) -> "KnownModels":
        return KnownModels(dict(self.signatures), dict(self.first))

    def name_of(self, engine: Engine) -> str:
        """The name of the engine's signature, which is added if none matches it."""
        own = Signature.of(engine)
        for name, known in self.signatures.items():
            if own.matches(known, engine.identity.tolerance):
                return name
        self.signatures[name := fingerprint(own._asdict())] = own
        return name

    def distinguish(self, digest: str, details: str) -> str:
        is_first = self.first.setdefault(digest, details) == details
        return digest if is_first else fingerprint(f"{digest} {details}")
