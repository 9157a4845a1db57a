"""From a transformers model to a runner that is known to reproduce it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.checks import check_choice
from workbench.errors import InputError, ModelError, describe
from workbench.interrupts import guarded
from workbench.model import architecture, hooks, vision
from workbench.model.conversion import Target, convert, quantized_layers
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
from workbench.text.images import ImageEncoder
from workbench.text.vocabulary import Vocabulary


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
    origin: Mapping[str, str] = field(default_factory=dict)
    """What a run records of it beside its name: the commit, the adapter, the quantization."""


@guarded
def prepare(
    model: Any,
    tokenizer: Any,
    target: Target,
    choice: RunnerChoice,
    image_options: Mapping[str, Any] | None,
) -> Model:
    """Check the model and give it a runner. The model itself is left as it was."""
    check_choice("runner", choice, ["auto", *RUNNERS])
    architecture.check_decoder(model.config)
    whole, dtype = architecture.private_copy(model), target.dtype
    convert(whole, target, copy=True)  # after `checkpoint.read`, only an adapter is left to convert
    name, sees = whole.name_or_path or type(whole).__name__, vision.is_supported(whole.config)
    if image_options is not None and not (sees and isinstance(image_options, Mapping)):
        problem = "it must be a dict" if sees else vision.refusal(whole.config, name)
        raise InputError(f"image_options cannot be used: {problem}")
    text = vision.language_model(whole) if sees else whole
    config = text.config.get_text_config()
    architecture.honour_softcap(text)
    identity, code = identify(whole, model), hooks.code_of(whole)
    try:
        probe, dependence = probe_model(text)
    except ModelError as error:
        if error.__cause__ and (kinds := quantized_layers(whole)):
            raise ModelError(
                f"the quantized layers ({min(kinds)}) of {name} cannot run on {target.device}. "
                f"{describe(error.__cause__)}"
            ) from error.__cause__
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
    origin = {"quantize": str(target.quantize)} if target.quantize else {}
    notes = slower + shorter, origin | architecture.quantization_of(whole.config)
    return Model(name, vocab, runner, context, identity, images, code, reference, choice, *notes)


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
