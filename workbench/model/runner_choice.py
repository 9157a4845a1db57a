"""Choosing the quickest runner that reproduces a model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import torch

from workbench.errors import ModelError, describe
from workbench.model import architecture, hooks
from workbench.model.architecture import UnsupportedError
from workbench.model.conversion import Target, convert, quantized_layers
from workbench.model.fused import FUSED_MODELS, FusedRunner, is_llama_shaped
from workbench.model.fused_gpt2 import FusedGPT2Runner, is_gpt2_shaped
from workbench.model.packed import PackedRunner
from workbench.model.plain import Continuation, PlainRunner
from workbench.model.probe import NARROW_WINDOW, ParityProbe
from workbench.model.runner import Runner
from workbench.model.shape_reads import find_shape_read
from workbench.model.stepwise import StepwiseRunner, check_against_generate

RunnerChoice = Literal["auto", "fused", "packed", "plain", "stepwise"]

RUNNERS: dict[str, list[Callable[[Any], Runner]]] = {
    "fused": [lambda model: (FusedGPT2Runner if is_gpt2_shaped(model) else FusedRunner)(model)],
    "packed": [PackedRunner],
    "plain": [partial(PlainRunner, continues=how) for how in get_args(Continuation)],
    "stepwise": [StepwiseRunner],
}
_USUAL_REASONS = {
    "fused": "it knows the model's architecture, and the model has no hooks",
    "packed": f"the fused runner is for {FUSED_MODELS}",
}


class PassDependence(NamedTuple):
    """A sign that a token's logits depend on the pass that it is in."""

    reason: str
    shown: bool
    """Whether the probe's logits show it. Otherwise a runner that is asked for by name is used."""


def probe_model(model: Any) -> tuple[ParityProbe, PassDependence | None]:
    """The model's probe, and any sign that a token's logits depend on the pass that it is in."""
    try:
        probe = ParityProbe(model)
    except ModelError as error:
        if not (isinstance(error.__cause__, IndexError) and hooks.hooks_of(model)):
            raise
        why = f"a hook fails on a short pass ({describe(error.__cause__):.200})"
        return ParityProbe(hooks.without_hooks(model)), PassDependence(why, shown=True)
    probe.check_causal()
    if architecture.is_unmodified(model) and not hooks.code_of(model):
        return probe, None
    probe.check_repeatable()
    reader, shown = find_shape_read(model, probe.tokens), probe.depends_on_the_pass()
    why = f"{reader or 'a hook or a patched module'} reads the shape of a pass or a position in it"
    return probe, PassDependence(why, shown) if reader or shown else None


def passes_probe(runner: Runner, probe: ParityProbe) -> bool:
    try:
        probe.check(runner)
    except Exception:  # choosing a runner anew gives the reason
        return False
    return True


def choose_runner(
    model: Any,
    name: str,
    probe: ParityProbe,
    choice: RunnerChoice,
    dependence: PassDependence | None,
) -> tuple[Runner, tuple[str, ...]]:
    """The first runner that passes the probe, with a warning if a quicker one did not."""
    fusable = is_llama_shaped(model) or is_gpt2_shaped(model)
    automatic = ["fused", "packed", "plain"] if fusable else ["packed", "plain"]
    kinds, reason = automatic if choice == "auto" else [choice], None
    if dependence and choice == "packed" and not dependence.shown:
        runner, _ = choose_runner(model, name, probe, choice, None)
        return runner, (f"{dependence.reason}, which on the packed runner holds many sequences",)
    if dependence and choice != "stepwise":
        reason = f"the {kinds[0]} runner cannot run {name}: {dependence.reason}"
        kinds = ["stepwise"] if choice in ("auto", "plain") else []
    for kind in kinds:
        try:
            runner = _build(kind, model, probe)
        except UnsupportedError as error:
            before = f"{reason}; and " if dependence and reason else ""
            reason = f"{before}the {kind} runner cannot run {name}: {error}"
            continue
        runner.reason = reason or (_USUAL_REASONS[kind] if choice == "auto" else "it was asked for")
        return runner, (f"{reason}. Using the {kind} runner, which is slower",) if reason else ()
    raise ModelError(reason)


def _sharper_variants(model: Any) -> Iterator[Any]:
    """Copies on which the probe shows faults that it cannot show on the model itself.

    The noise of 16-bit arithmetic hides a small fault, and a real window is longer than the probe.
    """
    if model.dtype != torch.float32 and not quantized_layers(model):
        wide = hooks.without_hooks(model)  # they may be written for the model's own type
        if architecture.is_unmodified(wide):
            convert(model := wide, Target(wide.device, torch.float32), copy=False)
            yield model
    if (narrow := architecture.with_narrow_windows(model, NARROW_WINDOW)) is not None:
        yield narrow


def _build(kind: str, model: Any, probe: ParityProbe) -> Runner:
    for build in RUNNERS[kind]:
        try:
            if build is StepwiseRunner:
                check_against_generate(probe)
                return build(model)
            for variant in _sharper_variants(model):
                ParityProbe(variant).check(build(variant))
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
