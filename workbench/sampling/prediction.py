"""One row of logits, with its logprobs, entropy and top tokens."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

Logits = NDArray[np.float32]
TokenIds = NDArray[np.intp]

_FLOOR = np.float32(-80)
"""A floor for logprobs that keeps 0 * -inf out of a sum, and is too low to add anything to it."""


class Prediction:
    """An immutable distribution over the next token. Each statistic is computed once, lazily."""

    __slots__ = ("_entropy", "_log_total", "_peak", "logits")

    def __init__(self, logits: Logits) -> None:
        self.logits = logits
        """[vocabulary], with -inf for impossible tokens. Shared: copy it before writing."""
        self._peak: float | None = None
        self._log_total: float | None = None
        self._entropy = 0.0

    @property
    def peak(self) -> float:
        """The largest logit: NaN if any is, and -inf when no token is possible."""
        if self._peak is None:
            self._peak = float(self.logits.max())
        return self._peak

    @property
    def possible(self) -> NDArray[np.bool_]:
        """Not kept, as it would add a quarter to each row that the engine caches."""
        return self.logits > -np.inf

    def _normalise(self) -> float:
        """The log of the total weight. The entropy comes from the same pass."""
        if self._log_total is None:
            gaps = self.logits - np.float32(self.peak)
            weights = np.exp(np.maximum(gaps, _FLOOR, out=gaps))
            total = float(weights.sum())
            mean_gap = float(np.multiply(weights, gaps, out=gaps).sum()) / total
            self._entropy = max(0.0, math.log(total) - mean_gap)
            self._log_total = math.log(total)
        return self._log_total

    @property
    def entropy(self) -> float:
        """The entropy in nats."""
        self._normalise()
        return self._entropy

    def logprob(self, token: int) -> float:
        return float(self.logits[token]) - self.peak - self._normalise()

    def logprobs_of(self, tokens: TokenIds | slice) -> Logits:
        return self.logits[tokens] - np.float32(self.peak) - np.float32(self._normalise())

    def logprobs(self) -> torch.Tensor:
        """All the logprobs, as a new float32 tensor, [vocabulary]."""
        return torch.from_numpy(self.logprobs_of(slice(None)))

    def top(self, k: int) -> TokenIds:
        """The `k` likeliest possible tokens in order, of equals the lower id first."""
        kept = self.possible
        if 0 < k < len(self.logits):
            kept &= self.logits >= np.partition(self.logits, -k)[-k]
        tokens = np.flatnonzero(kept)
        return tokens[np.argsort(-self.logits[tokens], kind="stable")[:k]]

    def top_logprobs(self, k: int) -> dict[int, float]:
        return {token: self.logprob(token) for token in self.top(k).tolist()} if k else {}

    def mass(self, kept: NDArray[np.bool_]) -> float:
        """The probability of the tokens in `kept`."""
        weights = np.exp(self.logits - np.float32(self.peak))
        return float((weights * kept).sum() / weights.sum())
