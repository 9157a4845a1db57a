"""Telling one model from another. A runner may not keep the weights, so this is done at load."""

import json
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
import xxhash

from workbench.fingerprint import bytes_of, fingerprint
from workbench.fingerprint.state import ATOMS, attributes_of
from workbench.model.architecture import is_stock
from workbench.model.compact import CompactWeight
from workbench.model.hooks import hooks_of, patches_of
from workbench.model.probe import ParityProbe

_NOT_SETTINGS = ("_name_or_path", "transformers_version", "architectures", "dtype", "use_cache")
_NOT_STRUCTURE = ("name_or_path", "gradient_checkpointing", "hf_device_map", "_is_hf_initialized")
_SAMPLE = 32


@dataclass(frozen=True)
class Identity:
    weights: str
    """A digest of the parameters. Snapshots hold it, so how it is made must not change."""
    rest: object
    """What else is in the model's fingerprint. Sweep folders hold that, so nothing can be added."""
    structure: Mapping[str, str] = field(default_factory=dict)
    """Digests of the modules' classes, and of their buffers and attributes by name."""
    hooks: Sequence[tuple[str, object]] = ()
    """The user's forward hooks, each with its module's name. They are in `rest` too."""
    patches: Mapping[str, object] = field(default_factory=dict)
    """The user's code in it, apart from the hooks."""
    shared: tuple[tuple[weakref.ref[torch.Tensor], bytes], ...] = ()
    """The caller's parameters whose memory the runner may share, with their digests."""
    sample: tuple[float, ...] = ()
    """Some logits of the probe, which show settings and hooks too, in any version of a library."""
    logits: tuple[float, ...] = ()
    """A summary of all the probe's logits."""
    tolerance: float = 0.0
    """How far rounding may move a logit, as on another machine."""

    def probed(self, probe: ParityProbe) -> Self:
        """With the logits that this probe found."""
        last = probe.last_logits.flatten()
        sample = last[:: max(1, last.numel() // _SAMPLE)].clamp(min=-1e4)
        found = tuple(sample.tolist()), tuple(probe.summary().tolist())
        return replace(self, sample=found[0], logits=found[1], tolerance=probe.tolerance)

    def shared_have_changed(self) -> bool:
        alive = ((reference(), digest) for reference, digest in self.shared)
        return any(one is not None and digest_of(one) != digest for one, digest in alive)


def digest_of(parameter: torch.Tensor) -> bytes:
    """Of its values in the model's type, however they are stored."""
    if not isinstance(parameter, CompactWeight):
        return xxhash.xxh3_128_digest(bytes_of(parameter))
    hasher, matrix = xxhash.xxh3_128(), parameter.matrix
    for rows in matrix.blocks():
        hasher.update(bytes_of(matrix.rows(rows).values(parameter.dtype)))
    return hasher.digest()


def identify(model: Any, original: Any) -> Identity:
    """`model` is our copy of `original`, and has not run yet."""
    settings = model.config.to_diff_dict()
    stated = {name: value for name, value in settings.items() if name not in _NOT_SETTINGS}
    digests = {name: digest_of(one) for name, one in model.named_parameters()}
    weights = xxhash.xxh3_128_hexdigest(b"".join(sorted(digests.values())))
    plain = (pair for pair in model.named_parameters() if not isinstance(pair[1], CompactWeight))
    ours = {one.data_ptr(): digests[name] for name, one in plain}
    theirs = (one for one in original.parameters() if one.data_ptr() in ours and one.numel())
    shared = tuple((weakref.ref(one), ours[one.data_ptr()]) for one in theirs)
    structure = defaultdict(list)
    for path, module in model.named_modules():
        for name, value in _structure_of(module):
            structure[name].append((path, value))
    # `weights` does not tell which parameter is where.
    structure["order of weights"] = sorted(digests.items())
    hooks = hooks_of(model)
    return Identity(
        weights,
        (json.dumps(stated, sort_keys=True, default=str), hooks),
        {name: fingerprint(values) for name, values in structure.items()},
        hooks,
        patches_of(model),
        shared,
    )


def _structure_of(module: torch.nn.Module) -> Iterator[tuple[str, object]]:
    stock = is_stock(module)
    yield "modules", type(module).__name__
    for name, value in (attributes_of(module) | dict(module.named_buffers(recurse=False))).items():
        if name in _NOT_STRUCTURE or (stock and name.startswith("_")):
            continue
        if isinstance(value, torch.Tensor):
            # transformers computes its buffers, whose last bits depend on the machine.
            yield name, value.bfloat16() if stock and value.is_floating_point() else value
        elif callable(value):
            yield name, getattr(value, "__name__", type(value).__name__)
        elif _is_plain(value):
            yield name, value


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, set, dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return type(value) in ATOMS or isinstance(value, torch.Tensor)
