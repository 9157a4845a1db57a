"""From a name or a transformers model to a runner that is known to reproduce it."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch

from workbench.checks import check_choice
from workbench.errors import InputError, ModelError, WorkbenchWarning, describe
from workbench.model import architecture, vision
from workbench.model.architecture import UnsupportedError
from workbench.model.fused import FusedRunner, is_llama_shaped
from workbench.model.fused_gpt2 import FusedGPT2Runner, is_gpt2_shaped
from workbench.model.identity import Identity, identify
from workbench.model.packed import PackedRunner
from workbench.model.plain import PlainRunner
from workbench.model.probe import NARROW_WINDOW, ParityProbe
from workbench.model.runner import Runner
from workbench.text import hub
from workbench.text.images import ImageEncoder
from workbench.text.vocabulary import Vocabulary

RunnerChoice = Literal["auto", "fused", "packed", "plain"]

_RUNNERS: dict[str, list[Callable[[Any], Runner]]] = {
    "fused": [lambda model: (FusedGPT2Runner if is_gpt2_shaped(model) else FusedRunner)(model)],
    "packed": [PackedRunner],
    "plain": [partial(PlainRunner, continues=True), partial(PlainRunner, continues=False)],
}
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


def resolve_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.zeros(1, device=device).device
    except Exception as error:
        raise InputError(f"the device {device!r} cannot be used. {describe(error)}") from error


def resolve_dtype(dtype: str | torch.dtype) -> torch.dtype:
    found: torch.dtype = _DTYPES.get(dtype, dtype) if isinstance(dtype, str) else dtype
    if found not in _DTYPES.values():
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
        with _without_progress_bar():
            loaded = kind.from_pretrained(name, dtype=dtype, output_loading_info=True, **options)
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{name!r} lacks {len(missing)} of a causal language model's weights, "
            f"such as {missing[0]}, which would be left random"
        )
    return model, tokenizer


def prepare(
    model: Any,
    tokenizer: Any,
    device: torch.device,
    dtype: torch.dtype,
    choice: RunnerChoice,
    image_options: Mapping[str, Any] | None,
) -> Model:
    """Check the model and give it a runner. The model itself is left as it was."""
    check_choice("runner", choice, ["auto", *_RUNNERS])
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
    probe = ParityProbe(text)
    processor: Any = tokenizer if hasattr(tokenizer, "image_processor") else None
    tokenizer = processor.tokenizer if processor else tokenizer
    generation = getattr(text, "generation_config", None)
    vocab = Vocabulary.from_tokenizer(tokenizer, config, generation, size=probe.width)
    runner, context = _choose_runner(text, name, probe, choice), _context(config, name)
    identity = identify(whole, model, probe.last_logits)
    if refusal := _why_no_images(whole, name, processor, runner):
        return Model(name, vocab, runner, context, identity, ImageEncoder(refusal))
    vision.check_parity(whole, runner)
    images = vision.VisionEncoder(whole, processor, image_options or {}, identity.weights, context)
    if vocab.tokenizer and processor.chat_template:
        vocab.tokenizer.chat_template = processor.chat_template
    return Model(name, vocab, runner, context, identity, images)


def _why_no_images(model: Any, name: str, processor: Any, runner: Runner) -> str | None:
    if not vision.is_supported(model.config):
        return vision.refusal(model.config, name)
    if processor is None:
        return "for images, give from_transformers the processor, not the tokenizer"
    if not isinstance(runner, FusedRunner):
        return f"images need the fused runner, and {name} is on the {runner.kind}"
    return None


def _choose_runner(model: Any, name: str, probe: ParityProbe, choice: RunnerChoice) -> Runner:
    """The first runner that passes the probe, with a warning if a quicker one did not."""
    fusable = is_llama_shaped(model) or is_gpt2_shaped(model)
    automatic = ["fused", "packed", "plain"] if fusable else ["packed", "plain"]
    reason = None
    for kind in automatic if choice == "auto" else [choice]:
        try:
            runner = _build(kind, model, probe)
        except UnsupportedError as error:
            reason = f"the {kind} runner cannot run {name}: {error}"
            continue
        if reason:
            _warn(f"{reason}. Using the {kind} runner, which is slower")
        return runner
    raise ModelError(reason)


def _build(kind: str, model: Any, probe: ParityProbe) -> Runner:
    for build in _RUNNERS[kind]:
        try:
            if (narrow := architecture.with_narrow_windows(model, NARROW_WINDOW)) is not None:
                ParityProbe(narrow).check(build(narrow))
            runner = build(model)
            probe.check(runner)
        except UnsupportedError as error:
            failure = error
        except Exception as error:  # a model may fail in any way under an attention not its own
            failure = UnsupportedError(f"it raised {describe(error)}")
        else:
            runner.probed = True
            return runner
    raise failure


def _context(config: Any, name: str) -> int:
    stated = architecture.stated_context(config)
    if (switch := architecture.rope_switch(config)) is None:
        return stated
    kind, length = switch
    _warn(
        f"the context of {name} is limited to {length} tokens: past that, its {kind} RoPE "
        "changes the keys of earlier tokens, so their KV could not be kept"
    )
    return min(stated, length)


def _warn(message: str) -> None:
    warnings.warn(message, WorkbenchWarning, stacklevel=5)
