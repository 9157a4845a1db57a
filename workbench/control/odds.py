"""The next token's distribution, as a script that chooses tokens itself needs to see it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from workbench.constraints.state import ConstraintState
from workbench.control.branch import Branch
from workbench.sampling.chain import SamplerChain
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import Stage
from workbench.text.token_set import Mask
from workbench.trace.draw import Draw


class Odds:
    """From `await writer.look()`. Each part is worked out on first use.

    The tensors are float32 logprobs, [vocabulary], with -inf for what cannot come. A writer's
    forks share them, so copy one before writing to it.
    """

    def __init__(
        self,
        branch: Branch,
        prediction: Prediction,
        stages: Sequence[Stage],
        state: ConstraintState | None,
        *,
        must_end: bool,
    ) -> None:
        self._prediction, self._state = prediction, state
        self._vocab, self._node, self._must_end = branch.vocab, branch.tip, must_end
        self._unmasked = Draw(
            model=prediction,
            mask=None,
            stages=tuple(stages),
            history=tuple(branch.tokens) if stages else (),
            start=branch.marks[0].index,
            vocab=branch.vocab,
            key=branch.draw_key,
            memory=branch.memory,
        )

    @cached_property
    def model(self) -> torch.Tensor:
        """The model's own distribution."""
        return self._prediction.logprobs()

    @cached_property
    def logprobs(self) -> torch.Tensor:
        """The model's after the stages, with no constraint: what a constraint is to condition."""
        return _logprobs(self._unconstrained)

    @cached_property
    def mask(self) -> Mask:
        """A boolean array of the tokens that may come."""
        if self._must_end:
            return self._vocab.eos.mask
        if self._state is not None:
            return self._state.mask()
        drawable = self._vocab.table.drawable
        return np.ones(len(self._vocab), dtype=np.bool_) if drawable is None else drawable.mask

    def allows(self, token: int) -> bool:
        """`mask[token]`, without making the mask."""
        if self._state is None or self._must_end or "mask" in vars(self):
            return bool(self.mask[self._vocab.table.check([token])[0]])
        return self._state.allows(token)

    @cached_property
    def allowed(self) -> torch.Tensor:
        """`logprobs` of the tokens in the mask, not renormalised."""
        return torch.from_numpy(np.where(self.mask, self.logprobs.numpy(), np.float32(-np.inf)))

    @cached_property
    def log_kept(self) -> float:
        """The log of the probability that those tokens have together; -inf at a dead end."""
        return float(self.allowed.logsumexp(0))

    @cached_property
    def drawn(self) -> torch.Tensor:
        """What an ordinary draw would use: the mask first, then the stages."""
        return _logprobs(self._ordinary)

    @cached_property
    def _ordinary(self) -> SamplerChain:
        return self._funnel(self.mask)

    @cached_property
    def _unconstrained(self) -> SamplerChain:
        drawable = self._vocab.table.drawable
        return self._funnel(None if drawable is None else drawable.mask)

    @property
    def _looked_at(self) -> SamplerChain:
        """What the script chose its token from, which is what a stage with memory must be told."""
        return self._ordinary if "drawn" in vars(self) else self._unconstrained

    def _funnel(self, mask: Mask | None) -> SamplerChain:
        return replace(self._unmasked, mask=mask).funnel()

    def __repr__(self) -> str:
        return f"<Odds of {len(self._vocab):,} tokens>"


def _logprobs(funnel: SamplerChain) -> torch.Tensor:
    if funnel.is_empty:
        return torch.full(funnel.model.logits.shape, -math.inf)
    return funnel.final.logprobs()
