"""One row of logits, with the figures that follow from it."""

import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

Logits = NDArray[np.float32]

TOP_CANDIDATES = 8


class Prediction:
    """An immutable distribution over the next token. Each figure is worked out once, on demand."""

    def __init__(self, logits: Logits) -> None:
        self.logits = logits
        """[vocabulary], with -inf for impossible tokens. Shared: copy it before writing."""
        self.peak = float(logits.max())
        """The largest logit: NaN if any is, and -inf when no token is possible."""

    def _weights(self) -> Logits:
        weights: Logits = self.logits - np.float32(self.peak)
        np.exp(weights, out=weights)
        return weights

    @cached_property
    def _log_total(self) -> float:
        return math.log(self._weights().sum())

    def logprob(self, token: int) -> float:
        return float(self.logits[token]) - self.peak - self._log_total

    def logprobs_of(self, tokens: NDArray[np.intp] | slice) -> Logits:
        return self.logits[tokens] - np.float32(self.peak) - np.float32(self._log_total)

    def logprobs(self) -> torch.Tensor:
        """A new float32 tensor, [vocabulary]."""
        return torch.from_numpy(self.logprobs_of(slice(None)))

    def mass(self, kept: NDArray[np.bool_]) -> float:
        """The probability of the tokens in `kept`."""
        weights = self._weights()
        return float((weights * kept).sum() / weights.sum())

    @cached_property
    def entropy(self) -> float:
        """In nats."""
        # The floor keeps 0 * -inf out of the sum, and is too low to add anything to it.
        logprobs = np.maximum(self.logprobs_of(slice(None)), np.float32(-80))
        return max(0.0, -float((np.exp(logprobs) * logprobs).sum()))

    @cached_property
    def top(self) -> NDArray[np.intp]:
        """The likeliest possible tokens, TOP_CANDIDATES at most, in no order."""
        # Few tokens are near the peak, and selecting among those alone is much quicker.
        tokens = np.flatnonzero(self.logits >= self.peak - 8)
        if len(tokens) < TOP_CANDIDATES:
            tokens = np.flatnonzero(self.logits > -np.inf)
        if len(tokens) <= TOP_CANDIDATES:
            return tokens
        return tokens[np.argpartition(self.logits[tokens], -TOP_CANDIDATES)[-TOP_CANDIDATES:]]
