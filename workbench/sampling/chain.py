"""The sampler chain: applies the mask and then each stage to the model's logits."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from workbench.checks import check_integer, is_list
from workbench.errors import InputError, SamplerError, describe
from workbench.sampling.noise import address
from workbench.sampling.parameters import check_tokens
from workbench.sampling.prediction import Logits, Prediction
from workbench.sampling.processors import adapted
from workbench.sampling.stage import (
    Sampler,
    Stage,
    StageContext,
    StatefulStage,
    stage_name,
)
from workbench.text.token_set import Mask, TokenSet, as_mask
from workbench.text.vocabulary import Vocabulary

StageStates = tuple[tuple[Stage, Any], ...]
"""The state of each stateful stage that has drawn so far. Stages need not be hashable."""


class SamplerChain:
    """One draw's distributions: the model's, the masked one, and one after each stage."""

    def __init__(self, model: Prediction, mask: Mask | None = None) -> None:
        self.model = model
        self.mask = mask
        self._masked = model if mask is None else None
        self.stages: list[tuple[Stage, Prediction]] = []
        self.random_stages: list[Stage] = []
        """Those that asked for `context.rng`."""

    @property
    def masked(self) -> Prediction:
        if self._masked is None:
            self._masked = Prediction(self._apply_mask(self.model.logits))
        return self._masked

    @property
    def final(self) -> Prediction:
        return self.stages[-1][1] if self.stages else self.masked

    @property
    def is_empty(self) -> bool:
        """Whether no token is left to draw."""
        return self.final.peak == -math.inf

    def _apply_mask(self, logits: Logits) -> Logits:
        return logits if self.mask is None else np.where(self.mask, logits, np.float32(-np.inf))

    def run(
        self,
        stages: Sequence[Stage],
        *,
        tokens: Sequence[int],
        start: int,
        vocab: Vocabulary | None,
        key: int,
        memory: StageStates = (),
    ) -> None:
        """Apply the stages in order, for as long as a token is left."""
        for stage in stages:
            if self.is_empty:
                return
            with _errors_naming(stage):
                stage_key = address(key, len(self.stages))
                context = StageContext(tokens, start, vocab, stage_key, _state_of(stage, memory))
                result = stage(torch.from_numpy(self.final.logits.copy()), context)
            if "rng" in vars(context):
                self.random_stages.append(stage)
            # The mask is applied again because no stage may bring back a masked token.
            shaped = Prediction(self._apply_mask(self._as_logits(result, stage)))
            if not shaped.peak < math.inf:
                value = "NaN" if math.isnan(shaped.peak) else "+inf"
                raise SamplerError(f"the stage {stage_name(stage)} returned {value} as a logit")
            self.stages.append((stage, shaped))

    def _as_logits(self, result: object, stage: Stage) -> Logits:
        shape = self.model.logits.shape
        logits = torch.tensor(result) if isinstance(result, np.ndarray) else result
        if not isinstance(logits, torch.Tensor):
            found = "None" if result is None else f"a {type(result).__name__}"
        elif logits.shape != shape or not logits.is_floating_point():
            found = f"{logits.dtype} of shape {tuple(logits.shape)}"
        else:
            return logits.float().numpy(force=True)
        raise SamplerError(
            f"the stage {stage_name(stage)} must return float logits of shape {shape}, not {found}"
        )

    def remember(self, token: int, memory: StageStates) -> StageStates:
        """The stages' states after `token` was drawn."""
        before = memory
        for stage, shaped in self.stages:
            if isinstance(stage, StatefulStage):
                with _errors_naming(stage):
                    logits = torch.from_numpy(shaped.logits.copy())
                    state = stage.advance(_state_of(stage, before), token, logits)
                memory = (*(entry for entry in memory if entry[0] != stage), (stage, state))
        return memory


def _state_of(stage: Stage, memory: StageStates) -> Any:
    if not isinstance(stage, StatefulStage):
        return None
    for known, state in memory:
        if known == stage:
            return state
    return stage.start()


@contextmanager
def _errors_naming(stage: Stage) -> Iterator[None]:
    """Turn any exception into a SamplerError that names the stage."""
    try:
        yield
    except Exception as error:
        raise SamplerError(f"the stage {stage_name(stage)} raised {describe(error)}") from error


def as_stages(sampler: Sampler | None) -> tuple[Stage, ...]:
    """One stage or several as a tuple, checked. transformers' processors become stages."""
    if sampler is None:
        return ()
    stages = tuple(sampler) if is_list(sampler) else (sampler,)
    for stage in stages:
        if isinstance(stage, type):
            raise InputError(f"a stage is an instance, not a class: write {stage.__name__}(...)")
        if not callable(stage):
            if type(stage).__name__ == "GenerationConfig":
                raise InputError("for a GenerationConfig, write wb.stages_from_config(config)")
            raise InputError(
                f"a sampler is a list of stages, each a callable (logits, context) -> logits, "
                f"such as [wb.Temperature(0.8)]; got {sampler!r:.80}"
            )
    return tuple(own for stage in stages for own in adapted(stage))


def distribution(
    sampler: Sampler | None,
    logits: ArrayLike | torch.Tensor,
    history: Sequence[int] = (),
    *,
    mask: TokenSet | Mask | None = None,
    seed: int = 0,
) -> torch.Tensor:
    """The probabilities that a draw would use, as a float32 tensor. No model is needed."""
    try:
        row = torch.as_tensor(logits, dtype=torch.float32).numpy(force=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"logits are a row of numbers: {error}") from error
    if row.ndim != 1 or not len(row):
        raise InputError(f"logits are one row of numbers, not an array of shape {row.shape}")
    if not (row < np.inf).all():
        raise InputError("the logits hold NaN or +inf")
    chain = SamplerChain(Prediction(row), None if mask is None else as_mask(mask, len(row)))
    key = check_integer("seed", seed, minimum=0)
    tokens = check_tokens("the history", history, len(row))
    chain.run(as_stages(sampler), tokens=tokens, start=0, vocab=None, key=key)
    if chain.is_empty:
        raise SamplerError("no token is left to draw: every logit is -inf")
    return chain.final.logprobs().exp()
