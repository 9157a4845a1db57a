"""The container of a snapshot: its version, its checksum, and the model that it is of."""

import json
from typing import Any

import numpy as np
import safetensors.torch
import torch
import xxhash

from workbench.engine.engine import Engine
from workbench.errors import FileError, describe
from workbench.files import FilePath, as_path, write_atomically
from workbench.fingerprint import bytes_of, fingerprint
from workbench.trace.storage.manifest import check_version

FORMAT = "controller-workbench snapshot"
VERSION = 4
"""2 adds a conversation's options, 3 checkpoints and 4 steering. A file takes the oldest it can."""

Tensors = dict[str, torch.Tensor]


def write(path: FilePath, engine: Engine, contents: dict[str, Any], tensors: Tensors) -> None:
    text = json.dumps({"model": _describe(engine), **contents})
    has_options = any("options" in item for item in contents["items"])
    version = 4 if "steering" in contents else 3 if "states" in tensors else 2 if has_options else 1
    metadata = {"format": FORMAT, "version": str(version), "contents": text}
    metadata["checksum"] = _checksum(text, tensors)
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def read(path: FilePath, engine: Engine) -> tuple[dict[str, Any], Tensors]:
    source = as_path(path)
    if not source.is_file():
        raise FileError(f"cannot read {path}: there is no such file")
    try:
        with safetensors.safe_open(source, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise FileError(f"{path} is a safetensors file, but no snapshot")
            check_version(
                {**metadata, "version": int(metadata["version"])}, FORMAT, VERSION, str(path)
            )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["checksum"] != _checksum(metadata["contents"], tensors):
            raise FileError(f"{path} is damaged: its checksum does not match")
    except FileError:
        raise
    except Exception as error:
        raise FileError(f"{path} is damaged, or no snapshot ({describe(error):.200})") from error
    contents: dict[str, Any] = json.loads(metadata["contents"])
    if differs := _difference(contents["model"], _describe(engine)):
        raise FileError(
            f"{path} is a snapshot of {contents['model']['name']}, and cannot be loaded on "
            f"{engine.name}: {differs}"
        )
    return contents, tensors


def _checksum(text: str, tensors: Tensors) -> str:
    hasher = xxhash.xxh3_128(text.encode())
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        hasher.update(bytes_of(tensor))
    return hasher.hexdigest()


def _describe(engine: Engine) -> dict[str, Any]:
    identity, runner = engine.identity, engine.runner
    return {
        "name": engine.name,
        "dtype": runner.dtype_name,
        "weights": identity.weights or fingerprint(identity.rest),
        "vocabulary": xxhash.xxh3_128_hexdigest(b" ".join(t.hex().encode() for t in engine.vocab)),
        "bytes_per_token": runner.bytes_per_token,
        "bytes_per_checkpoint": runner.bytes_per_checkpoint,
        "sample": list(identity.sample),
    }


def _sizes(model: dict[str, Any]) -> tuple[int, int]:
    return model["bytes_per_token"], model.get("bytes_per_checkpoint", 0)


def keeps_the_same(contents: dict[str, Any], engine: Engine) -> bool:
    """False if just one of the two runners keeps nothing but tokens, which are then computed."""
    return _sizes(contents["model"]) == _sizes(_describe(engine))


def code_digest(engine: Engine) -> str:
    """A digest of the user's hooks and patches, which may act on tokens that the probe lacks."""
    code = engine.identity.hooks, engine.identity.patches
    return fingerprint(code) if any(code) else ""


def _difference(saved: dict[str, Any], own: dict[str, Any]) -> str | None:
    if saved["dtype"] != own["dtype"]:
        return f"it is in {saved['dtype']}, and this model in {own['dtype']}"
    if saved["weights"] != own["weights"]:
        return "their weights differ" if own["sample"] else "their functions differ"
    if saved["vocabulary"] != own["vocabulary"]:
        return "their vocabularies differ"
    if _sizes(saved) != _sizes(own) and any(_sizes(saved)) and any(_sizes(own)):
        return "their runners keep different KV"
    # Another device rounds in another way, and in 16 bits that shows.
    tolerance = np.std(own["sample"] or [0]) * (2e-3 if own["dtype"] == "float32" else 0.25)
    if not np.allclose(saved["sample"], own["sample"], rtol=0, atol=tolerance):
        return "they give different logits, so their settings or hooks differ"
    return None
