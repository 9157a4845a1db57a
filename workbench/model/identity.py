"""Telling one model from another. A runner may not keep the weights, so this is done at load."""

import json
import weakref
from dataclasses import dataclass
from typing import Any

import torch
import xxhash

from workbench.errors import ModelError
from workbench.fingerprint import bytes_of

_NOT_SETTINGS = ("_name_or_path", "transformers_version", "architectures", "dtype", "use_cache")
_SAMPLE = 32


@dataclass(frozen=True)
class Identity:
    weights: str
    """A digest of the parameters. Snapshots hold it, so how it is made must not change."""
    sample: tuple[float, ...]
    """Some logits of the probe, which show settings and hooks too, in any version of a library."""
    rest: object
    """What else to take the fingerprint of, where a false alarm costs only time."""
    live: tuple[tuple[weakref.ref[torch.Tensor], bytes], ...] = ()
    """The caller's parameters whose memory the runner may share, with their digests."""

    def check_unchanged(self, name: str) -> None:
        for reference, digest in self.live:
            if (parameter := reference()) is not None and _digest(parameter) != digest:
                raise ModelError(
                    f"the weights of {name} have changed since it was loaded, and only in part "
                    "of the engine; call wb.from_transformers again"
                )


def _digest(parameter: torch.Tensor) -> bytes:
    return xxhash.xxh3_128_digest(bytes_of(parameter))


def identify(model: Any, original: Any, logits: torch.Tensor) -> Identity:
    """`model` is our copy of `original`, and `logits` are for a fixed input."""
    settings = model.config.to_diff_dict()
    stated = {name: value for name, value in settings.items() if name not in _NOT_SETTINGS}
    hooks = [
        (name, hook)
        for name, module in model.named_modules()
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
        if not getattr(hook, "__module__", "").startswith("transformers.")
    ]
    digests = [(one.data_ptr(), _digest(one)) for one in model.parameters()]
    weights = xxhash.xxh3_128_hexdigest(b"".join(sorted(digest for _, digest in digests)))
    ours = dict(digests)
    shared = (one for one in original.parameters() if one.data_ptr() in ours)
    live = tuple((weakref.ref(one), ours[one.data_ptr()]) for one in shared if one.numel())
    sample = logits.flatten()[:: max(1, logits.numel() // _SAMPLE)].clamp(min=-1e4)
    rest = json.dumps(stated, sort_keys=True, default=str), hooks
    return Identity(weights, tuple(sample.tolist()), rest, live)
