"""The basic stages. None is applied unless it is asked for, and they run in the order given."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from workbench.sampling.parameters import Parameters
from workbench.sampling.stage import StageContext


def keep_from(logits: torch.Tensor, lowest: torch.Tensor) -> torch.Tensor:
    """Remove the tokens whose logit is below `lowest`."""
    return logits.masked_fill(logits < lowest, -math.inf)


def keep_only(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Remove all tokens but those with these ids."""
    kept = torch.full_like(logits, -math.inf)
    kept[tokens] = logits[tokens]
    return kept


def divisor(temperature: float) -> float:
    """0 for a temperature so low that the quotients could leave the range of float32."""
    return 0 if temperature < 1e-20 else min(temperature, 1e30)


def entropy(probabilities: torch.Tensor) -> float:
    """The entropy in nats. An impossible token adds nothing."""
    # The floor keeps 0 * -inf out of the sum.
    return max(0.0, -float((probabilities * probabilities.clamp(min=1e-37).log()).sum()))


@dataclass(frozen=True, repr=False)
class Greedy(Parameters):
    """Keep the likeliest token alone; of equals, the one with the lowest id."""

    commutes_with_mask = True

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return keep_only(logits, logits.argmax())


@dataclass(frozen=True, repr=False)
class Temperature(Parameters):
    """Divide the logits by `t`. Zero, the limit, is greedy.

    It acts where it stands in the list: transformers puts it before truncation, llama.cpp after.
    """

    t: float
    commutes_with_mask = True

    def __post_init__(self) -> None:
        self._number("t", 0)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return logits / by if (by := divisor(self.t)) else Greedy()(logits, context)


@dataclass(frozen=True, repr=False)
class DynamicTemperature(Parameters):
    """A temperature from `t - delta`, where the model is sure, to `t + delta`, where it is not.

    Its place in that range is (entropy / the highest possible entropy) ** `exponent`, and the
    range starts no lower than 0, as in llama.cpp. The highest entropy is that of the tokens
    still possible, not of the whole vocabulary, so a mask does not make the model look sure.
    """

    t: float = 1.0
    delta: float = 0.5
    exponent: float = 1.0

    def __post_init__(self) -> None:
        self._number("t", 0)
        self._number("delta", 0)
        self._number("exponent", 0)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        possible = int((logits > -math.inf).sum())
        if possible < 2:
            return logits
        normalised_entropy = min(1.0, entropy(logits.softmax(-1)) / math.log(possible))
        low, high = max(0, self.t - self.delta), self.t + self.delta
        return Temperature(low + (high - low) * normalised_entropy**self.exponent)(logits, context)


@dataclass(frozen=True, repr=False)
class TopK(Parameters):
    """Keep the `k` likeliest tokens and, as transformers does, any that tie with the last."""

    k: int

    def __post_init__(self) -> None:
        self._integer("k", 1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return keep_from(logits, logits.topk(min(self.k, len(logits))).values[-1])


@dataclass(frozen=True, repr=False)
class TopP(Parameters):
    """Keep the fewest likeliest tokens that hold probability `p`; of equals, the lower ids."""

    p: float

    def __post_init__(self) -> None:
        self._number("p", 0, 1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        if self.p == 1:
            return logits
        row, probabilities = (x.float().numpy(force=True) for x in (logits, logits.softmax(-1)))
        # Sorting is the cost, so the likeliest tokens are tried first. Those below the last floor
        # hold less than 1 - p together.
        lowest = (1 - self.p) / len(row) / 2
        for floor in (max(lowest, 1e-3), max(lowest, 3e-5), lowest):
            tokens = (probabilities >= floor).nonzero()[0]
            if probabilities[tokens].sum(dtype=np.float64) > self.p + 1e-6:
                break
        tokens = tokens[np.argsort(-row[tokens], kind="stable")]
        count = np.count_nonzero(probabilities[tokens].cumsum(dtype=np.float64) < self.p) + 1
        return keep_only(logits, torch.from_numpy(tokens[:count]))


@dataclass(frozen=True, repr=False)
class MinP(Parameters):
    """Keep the tokens that are at least `p` times as likely as the likeliest."""

    p: float

    def __post_init__(self) -> None:
        self._number("p", 0, 1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return keep_from(logits, logits.max() + math.log(self.p)) if self.p else logits
