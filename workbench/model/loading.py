"""From a name or a transformers model to a runner that is known to reproduce it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from workbench.checks import check_choice
from workbench.errors import InputError, ModelError, describe
from workbench.interrupts import guarded
from workbench.model import architecture, hooks, vision
from workbench.model.architecture import UnsupportedError
from workbench.model.fused import FusedRunner, is_llama_shaped
from workbench.model.fused_gpt2 import FusedGPT2Runner, is_gpt2_shaped
from workbench.model.identity import Identity, identify
from workbench.model.packed import PackedRunner
from workbench.model.plain import PlainRunner
from workbench.model.probe import NARROW_WINDOW, ParityProbe
from workbench.model.runner import Runner
from workbench.model.stepwise import StepwiseRunner, check_against_generate
from workbench.text import hub
from workbench.text.images import ImageEncoder
from workbench.text.vocabulary import Vocabulary

RunnerChoice = Literal["auto", "fused", "packed", "plain", "stepwise"]

_RUNNERS: dict[str, list[Callable[[Any], Runner]]] = {
    "fused": [lambda model: (FusedGPT2Runner if is_gpt2_shaped(model) else FusedRunner)(model)],
    "packed": [PackedRunner],
    "plain": [partial(PlainRunner, continues=True), partial(PlainRunner, continues=False)],
    "stepwise": [StepwiseRunner],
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
    identity, code = identify(whole, model), hooks.code_of(whole)
    probe, dependence = _probe(text)
    if code and probe.model is text:
        _check_copy(probe, model)
    processor: Any = tokenizer if hasattr(tokenizer, "image_processor") else None
    tokenizer = processor.tokenizer if processor else tokenizer
    generation = getattr(text, "generation_config", None)
    vocab = Vocabulary.from_tokenizer(tokenizer, config, generation, size=probe.width)
    runner, slower = _choose_runner(text, name, probe, choice, dependence)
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
        return replace(model)
    (probe, dependence), runner = _probe(model.reference), model.runner
    if not isinstance(runner, StepwiseRunner) and (dependence or not _passes(runner, probe)):
        runner, slower = _choose_runner(
            model.reference, model.name, probe, model.choice, dependence
        )
        model = replace(model, runner=runner, warnings=model.warnings + slower)
    return replace(model, identity=model.identity.probed(probe))


def logits_moved(model: Model) -> bool:
    """Whether the probe now gives other logits than it last did."""
    if model.reference is None:
        return False
    now = model.identity.probed(_probe(model.reference)[0]).logits
    # On one machine, far less than the tolerance is rounding.
    return not np.allclose(now, model.identity.logits, rtol=0, atol=model.identity.tolerance / 20)


def _probe(model: Any) -> tuple[ParityProbe, str | None]:
    """The model's probe; and if a token's logits depend on the pass that it is in, a clause."""
    try:
        probe = ParityProbe(model)
    except ModelError as error:
        if not (isinstance(error.__cause__, IndexError) and hooks.hooks_of(model)):
            raise
        why = f"a hook fails on a short pass ({describe(error.__cause__):.200})"
        return ParityProbe(hooks.without_hooks(model)), why
    probe.check_causal()
    if architecture.is_unmodified(model) and not hooks.code_of(model):
        return probe, None
    probe.check_repeatable()
    with torch.inference_mode():
        module = hooks.hook_that_reads_the_pass(model, probe.tokens[:1])
    if module is None and not probe.depends_on_the_pass():
        return probe, None
    culprit = f"the hook on {module}" if module else "a module that was added or patched"
    return probe, f"{culprit} reads the shape of its input or a position in it"


def _check_copy(probe: ParityProbe, original: Any) -> None:
    """Refuse a model whose hooks act otherwise on our copy, where the two can be compared."""
    ours = probe.model
    kinds = {(type(one), one.training, one.dtype, one.device) for one in (ours, original)}
    capped = getattr(ours.config, "attn_logit_softcapping", None)
    if len(kinds) == 1 and not capped and not probe.agrees_with(original):
        raise ModelError(
            "a hook acts otherwise on the workbench's copy of the model. It is called with a "
            "copy of its module, so it cannot know that by `is` or as a dict's key: give each "
            "module's hook its values in a closure"
        )


def _passes(runner: Runner, probe: ParityProbe) -> bool:
    runner.forget()
    try:
        probe.check(runner)
    except Exception:  # choosing a runner anew gives the reason
        return False
    return True


def _why_no_images(model: Any, name: str, processor: Any, runner: Runner) -> str | None:
    if not vision.is_supported(model.config):
        return vision.refusal(model.config, name)
    if processor is None:
        return "for images, give from_transformers the processor, not the tokenizer"
    if not isinstance(runner, FusedRunner):
        return f"images need the fused runner, and {name} is on the {runner.kind}"
    return None


def _choose_runner(
    model: Any, name: str, probe: ParityProbe, choice: RunnerChoice, dependence: str | None
) -> tuple[Runner, tuple[str, ...]]:
    """The first runner that passes the probe, with a warning if a quicker one did not."""
    fusable = is_llama_shaped(model) or is_gpt2_shaped(model)
    automatic = ["fused", "packed", "plain"] if fusable else ["packed", "plain"]
    kinds, reason = automatic if choice == "auto" else [choice], None
    if dependence and choice != "stepwise":
        reason = f"the {kinds[0]} runner cannot run {name}: {dependence}"
        kinds = ["stepwise"] if choice in ("auto", "plain") else []
    for kind in kinds:
        try:
            runner = _build(kind, model, probe)
        except UnsupportedError as error:
            reason = f"the {kind} runner cannot run {name}: {error}"
            continue
        return runner, (f"{reason}. Using the {kind} runner, which is slower",) if reason else ()
    raise ModelError(reason)


def _build(kind: str, model: Any, probe: ParityProbe) -> Runner:
    for build in _RUNNERS[kind]:
        try:
            if build is StepwiseRunner:
                check_against_generate(probe.model, probe.tokens[:1])
                return build(model)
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
