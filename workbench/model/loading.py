"""From a name or a transformers model to a runner that is known to reproduce it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch

from workbench.errors import InputError, ModelError, WorkbenchWarning, describe
from workbench.model import architecture
from workbench.model.architecture import UnsupportedError
from workbench.model.fused import FusedRunner, is_llama_shaped
from workbench.model.fused_gpt2 import FusedGPT2Runner, is_gpt2_shaped
from workbench.model.identity import Identity, identify
from workbench.model.packed import PackedRunner
from workbench.model.plain import PlainRunner
from workbench.model.probe import NARROW_WINDOW, ParityProbe
from workbench.model.runner import Runner
from workbench.text import hub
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
    """The model and tokenizer in a folder or on the hub. No code from there is run."""
    from transformers import AutoConfig, AutoModelForCausalLM

    with hub.reading(source) as name:
        architecture.check_decoder(AutoConfig.from_pretrained(name, trust_remote_code=False))
        tokenizer = hub.read_tokenizer(name)
        with _without_progress_bar():
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                name, dtype=dtype, trust_remote_code=False, output_loading_info=True
            )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{name!r} lacks {len(missing)} of a causal language model's weights, "
            f"such as {missing[0]}, which would be left random"
        )
    return model, tokenizer


def prepare(
    model: Any, tokenizer: Any, device: torch.device, dtype: torch.dtype, choice: RunnerChoice
) -> Model:
    """Check the model and give it a runner. The model itself is left as it was."""
    if choice not in ("auto", *_RUNNERS):
        raise InputError(f"runner must be one of auto, {', '.join(_RUNNERS)}, not {choice!r}")
    architecture.check_decoder(model.config)
    original, model = model, architecture.private_copy(model, device, dtype)
    config = model.config.get_text_config()
    if getattr(config, "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # transformers' default attention skips the cap
    name = model.name_or_path or type(model).__name__
    probe = ParityProbe(model)
    generation = getattr(model, "generation_config", None)
    vocab = Vocabulary.from_tokenizer(tokenizer, config, generation, size=probe.width)
    runner = _choose_runner(model, name, probe, choice)
    return Model(
        name, vocab, runner, _context(config, name), identify(model, original, probe.last_logits)
    )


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
