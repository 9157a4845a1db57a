"""Mirostat: truncation under feedback, which holds the text's mean surprise at a target.

The state is mu, the most surprise that a token may have. It starts at twice the target, and
after each draw moves against the error: mu -= learning_rate * (surprise - target). Summed over
n draws, that gives: mean surprise = target + (first mu - last mu) / (learning_rate * n).
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field

import torch

from workbench.sampling.basic import TopK, keep_from
from workbench.sampling.parameters import Parameters
from workbench.sampling.stage import StageContext, StatefulStage

_NATS_PER_BIT = math.log(2)


@dataclass(frozen=True, repr=False)
class _Mirostat(Parameters, StatefulStage[float]):
    """The base of both versions: the parameters and the update of mu."""

    target: float = 3.0
    learning_rate: float = 0.1
    renormalize: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._number("target", 0)
        self._number("learning_rate", 0)
        self._flag("renormalize")

    @abstractmethod
    def _truncate(self, logprobs: torch.Tensor, context: StageContext) -> torch.Tensor: ...

    def start(self) -> float:
        return 2.0 * self.target

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        # Logprobs are logits too, and from them `advance` can read the surprise before the cut.
        kept = self._truncate(logits.log_softmax(-1), context)
        return kept.log_softmax(-1) if self.renormalize else kept

    def advance(self, state: float, token: int, logits: torch.Tensor) -> float:
        surprise = -float(logits[token]) / _NATS_PER_BIT
        if surprise == math.inf:  # `run.branch` chose a removed token: no draw to learn from
            return state
        return state - self.learning_rate * (surprise - self.target)


@dataclass(frozen=True, repr=False)
class Mirostat1(_Mirostat):
    """Top-k, with k chosen at each draw so that the mean surprise is `target` bits.

    It fits Zipf's law to the likeliest `candidates` tokens, and takes the k at which that law
    gives a surprise of mu: rounded, plus one, as in the authors' code. The law's N is the number
    of tokens still possible.

    Surprise is measured before the cut, as the authors do. llama.cpp measures it among the kept
    tokens, which gives wilder text for the same target: `renormalize=True` does that.
    """

    candidates: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        self._integer("candidates", 2)

    def _truncate(self, logprobs: torch.Tensor, context: StageContext) -> torch.Tensor:
        size = int((logprobs > -math.inf).sum())
        if size < 2:
            return logprobs
        exponent = _zipf_exponent(logprobs.topk(min(self.candidates, size)).values.double())
        # k ** s = 2 ** mu * e / (1 - N ** -e), where e = s - 1. In logs, since mu has no bound.
        excess, log_size = exponent - 1, math.log(size)
        scale = excess / -math.expm1(-excess * log_size) if excess else 1 / log_size
        log_k = (context.state * _NATS_PER_BIT + math.log(scale)) / exponent
        return TopK(round(math.exp(min(log_k, log_size))) + 1)(logprobs, context)


def _zipf_exponent(descending: torch.Tensor) -> float:
    """The s of p(rank) ~ rank ** -s, by least squares on the ratios of neighbours."""
    steps = torch.arange(1, len(descending) + 1, dtype=torch.float64).log().diff()
    fitted = float(-descending.diff() @ steps / (steps @ steps))
    return max(fitted, 1e-9)  # equal tokens fit 0, which cannot be divided by


@dataclass(frozen=True, repr=False)
class Mirostat2(_Mirostat):
    """Keep the tokens of at most mu bits of surprise, and steer mu so that the mean is `target`.

    The likeliest token always stays. Surprise is measured before the cut, as the authors do.
    llama.cpp measures it among the kept tokens, which gives wilder text for the same target:
    `renormalize=True` does that.
    """

    def _truncate(self, logprobs: torch.Tensor, context: StageContext) -> torch.Tensor:
        lowest = torch.tensor(-context.state * _NATS_PER_BIT)
        return keep_from(logprobs, torch.minimum(lowest, logprobs.max()))
