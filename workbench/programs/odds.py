"""`Odds`: the next token's distribution, as a controller or a search sees it."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from workbench.checks import check_integer
from workbench.engine.activations import Activations
from workbench.errors import InputError
from workbench.generation.chooser import PendingDraw, intersection
from workbench.sampling.chain import SamplerChain
from workbench.text.token_set import Mask


class Odds:
    """The next token's distribution: `seq.odds`, or what `await writer.look()` gives.

    Each part is worked out on first use. The tensors are float32 logprobs, [vocabulary], with -inf
    for what cannot come. Reading one again gives the same tensor, so copy it before writing to it.
    """

    def __init__(self, draw: PendingDraw) -> None:
        assert draw.model is not None
        self._draw = draw.frozen() if draw.stages else draw  # only stages read the history
        self._prediction = draw.model

    @cached_property
    def model(self) -> torch.Tensor:
        """The model's own distribution."""
        return self._prediction.logprobs()

    @property
    def entropy(self) -> float:
        """The entropy of `model`, in nats."""
        return self._prediction.entropy

    def top(self, k: int) -> list[tuple[int, float]]:
        """The `k` likeliest token ids under `model`, each with its probability, likeliest first.

        Of equals, the lower id comes first. A token of no probability is left out.
        """
        top = self._prediction.top_logprobs(check_integer("k", k, minimum=0))
        return [(token, math.exp(logprob)) for token, logprob in top.items()]

    @cached_property
    def logprobs(self) -> torch.Tensor:
        """The distribution after the stages, with no constraint: what a constraint conditions."""
        return _logprobs(unconstrained_chain(self._draw))

    @cached_property
    def mask(self) -> Mask:
        """A boolean array of the tokens that may come."""
        mask = intersection(self._draw.masks())
        return np.ones(len(self._draw.vocab), dtype=np.bool_) if mask is None else mask

    def allows(self, token: int) -> bool:
        """`mask[token]`, without making the mask."""
        draw = self._draw
        (token,) = draw.vocab.table.check([token])
        in_masks = all(mask[token] for _, mask in draw.masks(constrained=False))
        return in_masks and (draw.lazy_mask is None or draw.lazy_mask.allows(token))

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
        return _logprobs(self._draw.resolve().funnel())

    def hidden(self, layer: int) -> torch.Tensor:
        """The output of one of the `layers` at the last token: a new tensor, [hidden size]."""
        return self._activations(layer).hidden(layer)

    def lens(self, layer: int) -> torch.Tensor:
        """The logit lens's logprobs at one of the `layers`: a new tensor, [vocabulary]."""
        return self._activations(layer).lens(layer)

    def _activations(self, layer: int) -> Activations:
        if self._draw.activations is None:
            raise InputError(f"no layer was read; give the run or the writer layers=[{layer}]")
        return self._draw.activations

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<Odds of {len(self._draw.vocab):,} tokens>"


def unconstrained_chain(draw: PendingDraw) -> SamplerChain:
    """The stages applied to the model's distribution, with only the padding masked."""
    return replace(draw, mask=None).resolve(constrained=False).funnel()


def _logprobs(chain: SamplerChain) -> torch.Tensor:
    if chain.is_empty:
        return torch.full(chain.model.logits.shape, -math.inf)
    return chain.final.logprobs()
