"""From a name or a transformers model to a runner that is known to reproduce it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from workbench.checks import check_choice
from workbench.errors import InputError, ModelError, describe
from workbench.interrupts import guarded
from workbench.model import architecture, hooks, vision
from workbench.model.fused import FusedRunner
from workbench.model.identity import Identity, identify
from workbench.model.runner import Runner
from workbench.model.runner_choice import (
    RUNNERS,
    RunnerChoice,
    choose_runner,
    passes_probe,
    probe_model,
)
from workbench.model.stepwise import StepwiseRunner
from workbench.text import hub
from workbench.text.images import ImageEncoder
from workbench.text.vocabulary import Vocabulary

_DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16")}


@dataclass(frozen=True)
class Model:
    """Everything that an engine needs to know of a model."""

    name: str
    vocab: Vocabulary
    runner: Runner
    context_length: int
    identity: Identity
    images: ImageEncoder
    code: Mapping[str, object] = field(default_factory=dict)
    """The user's hooks and patches in it, by name."""
    reference: Any = None
    """Our transformers model, to probe again, if the runner runs that code."""
    choice: RunnerChoice = "auto"
    warnings: tuple[str, ...] = ()
    """What its user should be told."""


def resolve_device(device: str | torch.device) -> torch.device:
    if isinstance(device, str) and device == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.zeros(1, device=device).device
    except Exception as error:
        raise InputError(f"the device {device!r} cannot be used. {describe(error)}") from error


def resolve_dtype(dtype: str | torch.dtype) -> torch.dtype:
    found: torch.dtype = _DTYPES.get(dtype, dtype) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype) or found not in _DTYPES.values():
        raise InputError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
    return found


@contextmanager
def _without_progress_bar() -> Iterator[None]:
    """transformers' bar would leave a dead widget in a saved notebook. Downloads keep theirs."""
    from transformers.utils.logging import set_tqdm_hook

    previous = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous)


@guarded
def read_model(source: hub.Source, dtype: torch.dtype) -> tuple[Any, Any]:
    """The model, and its tokenizer or processor, in a folder or on the hub. No code is run."""
    import transformers

    with hub.reading(source) as (name, options):
        config = transformers.AutoConfig.from_pretrained(name, **options)
        architecture.check_decoder(config)
        kind: Any = transformers.AutoModelForCausalLM
        if vision.is_supported(config):
            kind = transformers.AutoModelForImageTextToText
            tokenizer = vision.read_processor(name, options)
        elif hasattr(config, "vision_config") and type(config) not in kind._model_mapping:
            raise ModelError(vision.refusal(config, name))
        else:
            tokenizer = hub.read_tokenizer(name, options)
        # With peft installed, transformers looks for an adapter, and forgets that it is offline.
        options = {**options, "adapter_kwargs": {"local_files_only": options["local_files_only"]}}
        with _without_progress_bar():
            loaded = kind.from_pretrained(name, dtype=dtype, output_loading_info=True, **options)
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{name!r} lacks {len(missing)} of a causal language model's weights, "
            f"such as {missing[0]}, which would be left random"
        )
    return model, tokenizer


@guarded
def prepare(
    model: Any,
    tokenizer: Any,
    device: torch.device,
    dtype: torch.dtype,
    choice: RunnerChoice,
    image_options: Mapping[str, Any] | None,
) -> Model:
    """Check the model and give it a runner. The model itself is left as it was."""
    check_choice("runner", choice, ["auto", *RUNNERS])
    architecture.check_decoder(model.config)
    whole = architecture.private_copy(model, device, dtype)
    name, sees = whole.name_or_path or type(whole).__name__, vision.is_supported(whole.config)
    if image_options is not None and not (sees and isinstance(image_options, Mapping)):
        problem = "it must be a dict" if sees else vision.refusal(whole.config, name)
        raise InputError(f"image_options cannot be used: {problem}")
    text = vision.language_model(whole) if sees else whole
    config = text.config.get_text_config()
    if getattr(config, "attn_logit_softcapping", None):
        text.set_attn_implementation("eager")  # transformers' default attention skips the cap
    identity, code = identify(whole, model), hooks.code_of(whole)
    try:
        probe, dependence = probe_model(text)
    except ModelError as error:
        if not (code and error.__cause__ and model.dtype != dtype):
            raise
        raise ModelError(
            f"{error}. The LM runs a copy in {dtype} of a model in {model.dtype}, which a hook or "
            "patch may still call: convert the model first, or pass its type as dtype="
        ) from error.__cause__
    processor: Any = tokenizer if hasattr(tokenizer, "image_processor") else None
    tokenizer = processor.tokenizer if processor else tokenizer
    generation = getattr(text, "generation_config", None)
    vocab = Vocabulary.from_tokenizer(tokenizer, config, generation, size=probe.width)
    runner, slower = choose_runner(text, name, probe, choice, dependence)
    identity, (context, shorter) = identity.probed(probe), _context(config, name)
    if refusal := _why_no_images(whole, name, processor, runner):
        images = ImageEncoder(refusal)
    else:
        vision.check_parity(whole, runner)
        options = image_options or {}
        images = vision.VisionEncoder(whole, processor, options, identity.weights, context)
        if vocab.tokenizer and processor.chat_template:
            vocab.tokenizer.chat_template = processor.chat_template
    reference = text if code and runner.kind != "fused" else None
    return Model(
        name, vocab, runner, context, identity, images, code, reference, choice, slower + shorter
    )


@guarded
def with_new_settings(model: Model) -> Model:
    """The model, probed again after something that its hooks read has changed."""
    if model.reference is None:
        return replace(model)  # a new one tells the engine to look at its images
    (probe, dependence), runner = probe_model(model.reference), model.runner
    if not isinstance(runner, StepwiseRunner) and (dependence or not passes_probe(runner, probe)):
        runner, slower = choose_runner(model.reference, model.name, probe, model.choice, dependence)
        model = replace(model, runner=runner, warnings=model.warnings + slower)
    return replace(model, identity=model.identity.probed(probe))


def logits_moved(model: Model) -> bool:
    """Whether the probe now gives other logits than it last did."""
    if model.reference is None:
        return False
    now = model.identity.probed(probe_model(model.reference)[0]).logits
    # On one machine, far less than the tolerance is rounding.
    return not np.allclose(now, model.identity.logits, rtol=0, atol=model.identity.tolerance / 20)


def _why_no_images(model: Any, name: str, processor: Any, runner: Runner) -> str | None:
    if not vision.is_supported(model.config):
        return vision.refusal(model.config, name)
    if processor is None:
        return "for images, give from_transformers the processor, not the tokenizer"
    if not isinstance(runner, FusedRunner):
        return f"images need the fused runner, and {name} is on the {runner.kind}"
    return None


def _context(config: Any, name: str) -> tuple[int, tuple[str, ...]]:
    """The length of the context, with a warning if that is less than the stated one."""
    stated = architecture.stated_context(config)
    if (switch := architecture.rope_switch(config)) is None:
        return stated, ()
    kind, length = switch
    warning = (
        f"the context of {name} is limited to {length} tokens: past that, its {kind} RoPE "
        "changes the keys of earlier tokens, so their KV could not be kept"
    )
    return min(stated, length), (warning,)
