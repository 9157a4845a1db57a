"""transformers' logits processors as stages. This module does not import transformers."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch

from workbench.checks import check_flag
from workbench.errors import InputError, SamplerError
from workbench.sampling.global_rng import global_generators_seeded
from workbench.sampling.stage import Stage, StageContext

_KNOWN_TO_KEEP_STATE = (
    "SynthIDTextWatermarkLogitsProcessor",
    "UnbatchedClassifierFreeGuidanceLogitsProcessor",
)
_FEW = 64


@dataclass(frozen=True, repr=False)
class ProcessorStage:
    """A function `(input_ids, scores) -> scores` on batches, as transformers has them, as a stage.

    A `LogitsProcessor` in a sampler is wrapped in this without asking. It gets a batch of one, on
    the CPU, with the whole history. The global generators of torch, NumPy and Python are seeded
    from `context.rng` for the call, and then put back. Off the main thread, that happens only if
    it uses one.

    One processor serves every branch, so state inside it would not follow forks, backtracking or
    replays. One that is seen to change its attributes is therefore refused. `allow_state=True`
    admits it, which is right for a cache or a log, or for a single run that never forks or goes
    back. State that is hidden deeper, in another object or a closure, is not noticed.
    """

    processor: Callable[..., Any]
    _: KW_ONLY
    allow_state: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.processor, type) or not callable(self.processor):
            raise InputError(
                f"a processor is a callable (input_ids, scores), not {self.processor!r:.80}"
            )
        check_flag("allow_state", self.allow_state, or_none=True)
        if not self.allow_state and _is_a(self.processor, *_KNOWN_TO_KEEP_STATE):
            raise InputError(self._refusal("keeps state between calls"))

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        # transformers' sequence bias builds its tables in the first call, and only then.
        watched = not (self.allow_state or _is_a(self.processor, "SequenceBiasLogitsProcessor"))
        before = _attributes(self.processor) if watched else {}
        input_ids = torch.tensor([context.history], dtype=torch.long)
        with global_generators_seeded(context.rng):
            scores = self.processor(input_ids, logits[None])
        after = _attributes(self.processor) if watched else {}
        for name, value in before.items():
            # An attribute that was None or missing is taken to be set up on first use.
            if value is not None and after.get(name) != value:
                raise SamplerError(self._refusal(f"changed its attribute {name!r}"))
        if not isinstance(scores, torch.Tensor) or scores.shape != (1, len(logits)):
            found = tuple(scores.shape) if isinstance(scores, torch.Tensor) else f"{scores!r:.40}"
            raise SamplerError(f"its scores must have shape {(1, len(logits))}, not {found}")
        return scores[0]

    def _refusal(self, reason: str) -> str:
        return (
            f"{self!r} {reason}, and a processor's state cannot follow forks or backtracking. "
            "Write it as a wb.StatefulStage or, if this is harmless here, "
            "use wb.ProcessorStage(processor, allow_state=True)"
        )

    def __repr__(self) -> str:
        """Without attributes: those that are set on first use would change the name."""
        return str(getattr(self.processor, "__name__", type(self.processor).__name__))


def adapted(stage: Any) -> list[Stage]:
    """The stages for one entry of a sampler: itself, unless it comes from transformers."""
    if _is_a(stage, "LogitsProcessorList"):
        return [own if isinstance(own, ProcessorStage) else ProcessorStage(own) for own in stage]
    return [ProcessorStage(stage) if _is_a(stage, "LogitsProcessor") else stage]


def _is_a(value: object, *names: str) -> bool:
    """`isinstance` for transformers' classes, whose import would take seconds."""
    return any(
        kind.__name__ in names and kind.__module__.startswith("transformers.")
        for kind in type(value).__mro__
    )


def _attributes(processor: object) -> dict[str, object]:
    return {name: _sketch(value) for name, value in getattr(processor, "__dict__", {}).items()}


def _sketch(value: object, depth: int = 2) -> object:
    """Enough of a value to see most changes, at a cost that does not grow with its size."""
    if value is None or isinstance(value, bool | int | str | bytes):
        return value
    if isinstance(value, float | np.generic):
        return repr(value)  # NaN is not equal to itself
    if isinstance(value, torch.Tensor | np.ndarray):
        return repr(value.tolist()) if np.prod(value.shape) <= _FEW else tuple(value.shape)
    if isinstance(value, Mapping | list | tuple | set | deque):
        items = value.values() if isinstance(value, Mapping) else value
        looked_into = depth > 0 and len(value) <= _FEW
        return [_sketch(item, depth - 1) for item in items] if looked_into else len(value)
    return id(value)
