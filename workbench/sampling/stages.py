"""The basic stages. None is applied unless it is asked for, and they run in the order given."""

import math
from dataclasses import dataclass

import torch

from workbench.errors import check_integer, check_number
from workbench.sampling.stage import StageContext


def _keep_from(logits: torch.Tensor, lowest: torch.Tensor) -> torch.Tensor:
    return logits.masked_fill(logits < lowest, -math.inf)


@dataclass(frozen=True)
class Greedy:
    """Keep the likeliest token alone; of equals, the one with the lowest id."""

    commutes_with_mask = True

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        best = logits.argmax()
        kept = torch.full_like(logits, -math.inf)
        kept[best] = logits[best]
        return kept


@dataclass(frozen=True)
class Temperature:
    """Divide the logits by `t`. Zero, the limit, is greedy."""

    t: float
    commutes_with_mask = True

    def __post_init__(self) -> None:
        check_number("Temperature's t", self.t, minimum=0)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        if self.t < 1e-20:  # any lower, and the quotients could leave the range of float32
            return Greedy()(logits, context)
        return logits / min(self.t, 1e30)


@dataclass(frozen=True)
class TopK:
    """Keep the `k` likeliest tokens and, as transformers does, any that tie with the last."""

    k: int

    def __post_init__(self) -> None:
        check_integer("TopK's k", self.k, minimum=1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return _keep_from(logits, logits.topk(min(self.k, len(logits))).values[-1])


@dataclass(frozen=True)
class TopP:
    """Keep the fewest likeliest tokens that hold probability `p`; of equals, the lower ids."""

    p: float

    def __post_init__(self) -> None:
        check_number("TopP's p", self.p, minimum=0, maximum=1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        if self.p == 1:
            return logits
        probabilities = logits.softmax(-1)
        # The tokens below this floor hold less than 1 - p together, so they need no sorting.
        floor = (1 - self.p) / len(logits) / 2
        tokens = (probabilities >= floor).nonzero()[:, 0]
        tokens = tokens[logits[tokens].argsort(descending=True, stable=True)]
        count = int((probabilities[tokens].double().cumsum(0) < self.p).sum()) + 1
        kept = torch.full_like(logits, -math.inf)
        kept[tokens[:count]] = logits[tokens[:count]]
        return kept


@dataclass(frozen=True)
class MinP:
    """Keep the tokens that are at least `p` times as likely as the likeliest."""

    p: float

    def __post_init__(self) -> None:
        check_number("MinP's p", self.p, minimum=0, maximum=1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return _keep_from(logits, logits.max() + math.log(self.p)) if self.p else logits
