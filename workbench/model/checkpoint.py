"""Reading a model, its tokenizer and an adapter, through transformers and peft. No code is run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from workbench.checks import check_installed
from workbench.errors import InputError, ModelError
from workbench.forking import new_lock
from workbench.interrupts import guarded
from workbench.model import adapters, architecture, fitting, vision
from workbench.model.conversion import Quantize, Target, convert, resolve_dtype
from workbench.text import hub
from workbench.text.tokenizer import Tokenizer

_NAMING_A_GGUF = "For a GGUF file, give its folder or hub id, and its name as gguf_file="
_patching = new_lock()


@dataclass(frozen=True)
class Checkpoint:
    """The files of a model, as `load` names them."""

    source: hub.Source
    revision: str | None = None
    adapter: hub.Source | None = None
    gguf_file: str | None = None
    token: str | bool | None = field(default=None, repr=False)


class Loaded(NamedTuple):
    model: Any
    tokenizer: Any
    """Or the processor, for a model whose images can be run."""
    dtype: torch.dtype
    pinned: dict[str, str]
    """The options of `load` that give the same weights later, and on another machine."""
    notes: dict[str, str]
    """What else a run should record of it."""


@guarded
def read(
    checkpoint: Checkpoint,
    device: torch.device,
    dtype: str | torch.dtype,
    quantize: Quantize,
    *,
    check_memory: bool = True,
) -> Loaded:
    """Read the model onto the device. Whatever can be checked without its weights comes first."""
    from transformers import AutoConfig

    target = Target(device, resolve_dtype(dtype, None), quantize)
    gguf, token = checkpoint.gguf_file, checkpoint.token
    if gguf is not None:
        if not isinstance(gguf, str):
            raise InputError(f"gguf_file is a file's name in the source, not {gguf!r:.80}")
        for package in ("gguf", "accelerate"):
            check_installed("gguf_file", package, extra="gguf")
    elif str(checkpoint.source).endswith(".gguf") and Path(checkpoint.source).is_file():
        raise ModelError(f"{checkpoint.source} is a file. {_NAMING_A_GGUF}")
    adapter = None
    if checkpoint.adapter is not None:
        check_installed("adapter", "peft", extra="adapters")
        try:
            adapter = adapters.find(checkpoint.adapter, token)
        except ModelError as error:
            raise ModelError(f"adapter: {error}") from error.__cause__
    with hub.reading(checkpoint.source, checkpoint.revision, token) as (name, options):
        if not gguf and not hub.find(name, "config.json", options):
            _explain_missing_config(name, options)
        commit = hub.commit_of(name, gguf or "config.json", options)
        options |= {"revision": commit} | ({"gguf_file": gguf} if gguf else {})
        config = AutoConfig.from_pretrained(name, **options)
        architecture.check_decoder(config)
        sees = vision.is_supported(config)
        tokenizer = (vision.read_processor if sees else hub.read_tokenizer)(name, options)
        Tokenizer(tokenizer.tokenizer if sees else tokenizer)
        target = replace(target, dtype=resolve_dtype(dtype, config.dtype))
        if check_memory:
            fitting.check_fits(name, _model_class(config), config, target, widened=bool(gguf))
        auto = isinstance(dtype, str) and dtype == "auto"
        model = _read_weights(name, config, "auto" if auto else target.dtype, device, options)
    target = replace(target, dtype=resolve_dtype(dtype, model.dtype))
    # A file in the hub's cache never changes, and one in a folder may be written over.
    convert(model, target, copy=commit is None, consume=True)
    if adapter:
        adapters.attach(model, adapter)
    pinned = {"revision": commit, "adapter": adapter.name if adapter else None}
    pinned |= {"gguf_file": gguf, "quantize": quantize}
    given = {key: value for key, value in pinned.items() if value}
    return Loaded(model, tokenizer, target.dtype, given, architecture.quantization_of(config))


def _explain_missing_config(name: str, options: hub.Options) -> None:
    if hub.find(name, "adapter_config.json", options):
        raise ModelError(f"{name!r} is an adapter: load its base model, with adapter={name!r}")
    if "gguf" in name.lower() or any(Path(name).glob("*.gguf")):
        raise ModelError(f"{name!r} has no config.json. {_NAMING_A_GGUF}")


def _model_class(config: Any) -> Any:
    """The auto class to read it with. A multimodal model with none for its text is read whole."""
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    causal, multimodal = (
        type(config) in kind._model_mapping
        for kind in (AutoModelForCausalLM, AutoModelForImageTextToText)
    )
    if not (causal or multimodal):
        raise ModelError(
            f"transformers has no causal language model of the type {config.model_type}"
        )
    return AutoModelForCausalLM if causal else AutoModelForImageTextToText


def _read_weights(
    name: str, config: Any, dtype: str | torch.dtype, device: torch.device, options: hub.Options
) -> Any:
    quantized = bool(getattr(config, "quantization_config", None))
    # transformers gives an adapter that lies beside the weights the type that they were read in.
    as_stored = dtype == torch.float32 and not (
        quantized or "gguf_file" in options or hub.find(name, "adapter_config.json", options)
    )
    # With peft installed, transformers looks for an adapter, and forgets that it is offline.
    options = {**options, "adapter_kwargs": {"local_files_only": options["local_files_only"]}}
    if quantized:  # its layers cannot be moved afterwards
        options["device_map"] = {"": device}
    with _without_progress_bar(), _matrices_as_stored() if as_stored else nullcontext():
        model, report = _model_class(config).from_pretrained(
            name, dtype=dtype, output_loading_info=True, **options
        )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{name!r} lacks {len(missing)} of a causal language model's weights, "
            f"such as {missing[0]}, which would be left random"
        )
    return model


@contextmanager
def _matrices_as_stored() -> Iterator[None]:
    """Have `from_pretrained` build a float32 model, and leave each matrix as its file has it.

    There is no option for that. Reading in 16 bits would round the tensors that a checkpoint
    keeps in float32, and the constants that a model computes for itself.
    """
    from transformers import PreTrainedModel

    thread = threading.get_ident()

    def plan(model: Any, dtype: torch.dtype) -> Any:
        if threading.get_ident() != thread:
            return usual(model, dtype)
        named = model.named_parameters(remove_duplicate=False)
        return {name: None for name, parameter in named if parameter.ndim > 1}

    with _patching:
        usual = PreTrainedModel._get_dtype_plan
        try:
            PreTrainedModel._get_dtype_plan = plan  # type: ignore[method-assign,assignment]
            yield
        finally:
            PreTrainedModel._get_dtype_plan = usual  # type: ignore[method-assign]


@contextmanager
def _without_progress_bar() -> Iterator[None]:
    """Hide transformers' bar, which leaves a dead widget in a notebook. Downloads keep theirs."""
    from transformers.utils.logging import set_tqdm_hook

    previous = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous)
