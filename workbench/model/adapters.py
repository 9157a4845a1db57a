"""Adding a peft adapter to a model. It is not merged, so the model's weights stay as they are."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from workbench.errors import InputError, ModelError, describe
from workbench.text import hub

_CONFIG, _WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")


class Adapter(NamedTuple):
    name: str
    """Its folder's full path, or `hub id@commit`."""
    folder: Path
    config: Any


def find(source: hub.Source, token: str | bool | None) -> Adapter:
    """Fetch an adapter from a folder, a hub id or `hub id@revision`."""
    import peft

    if not isinstance(source, str | os.PathLike):
        raise InputError(f"adapter must be a folder or a hub id, not a {type(source).__name__}")
    revision = None
    if isinstance(source, str) and "@" in source and not Path(source).expanduser().is_dir():
        source, revision = source.split("@", 1)
    with hub.reading(source, revision, token) as (name, options):
        commit = options["revision"] = hub.commit_of(name, _CONFIG, options)
        settings = hub.find(name, _CONFIG, options)
        if not (settings and any(hub.find(name, file, options) for file in _WEIGHTS)):
            raise ModelError(f"{name!r} is no peft adapter, which has {_CONFIG} and {_WEIGHTS[0]}")
        config = peft.PeftConfig.from_pretrained(str(settings.parent))
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise ModelError(
            f"the adapter {name!r} adds to the prompt or looks for tokens in it; only one that "
            "changes a model's layers, as LoRA does, can be loaded"
        )
    pinned = f"{name}@{commit}" if commit else str(settings.parent.resolve())
    return Adapter(pinned, settings.parent, config)


def attach(model: Any, adapter: Adapter) -> None:
    """Put the adapter's layers into the model, or raise if any of its weights has no place."""
    import peft

    adapter.config.base_model_name_or_path = None  # or peft warns of a model that has been moved
    try:
        wrapper = peft.PeftModel(model, adapter.config)
        report = wrapper.load_adapter(str(adapter.folder), "default", torch_device="cpu")
    except Exception as error:
        raise ModelError(
            f"the adapter {adapter.name} does not fit. {describe(error):.400}"
        ) from error
    for keys, fault in [(report.missing_keys, "lacks"), (report.unexpected_keys, "has a stray")]:
        if keys:
            raise ModelError(f"the adapter {adapter.name} does not fit: it {fault} {min(keys)}")
    model.eval().requires_grad_(False)
