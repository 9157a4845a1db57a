"""Stages that remove tokens by the shape of the distribution, where top-k and top-p go by rank.

Each sees only the tokens that are still possible, and leaves at least one.
"""

import math
from dataclasses import dataclass

import torch

from workbench.sampling.basic import entropy, keep_from, keep_only
from workbench.sampling.parameters import Parameters
from workbench.sampling.stage import StageContext

_BINS_PER_NAT = 32
_LAST_BIN = 2048


def _logit_threshold(logits: torch.Tensor, probability: float) -> torch.Tensor:
    """The lowest logit that has this probability. One that misses it by rounding alone counts."""
    if probability <= 0:
        return torch.tensor(torch.finfo(logits.dtype).min)
    peak = logits.max()
    # Added up in float64 and rounded once, so that a logit far from zero can still be equal.
    total = (logits - peak).exp().sum().double()
    return (peak + (total.log() + math.log(probability) - 1e-6)).to(logits.dtype)


def _keep_likely(logits: torch.Tensor, probability: float) -> torch.Tensor:
    """Keep the tokens of at least this probability or, if there is none, the likeliest."""
    return keep_from(logits, torch.minimum(_logit_threshold(logits, probability), logits.max()))


@dataclass(frozen=True, repr=False)
class Typical(Parameters):
    """Keep the tokens whose surprise is nearest to the entropy, until they hold probability `p`.

    The likeliest token may go. Tokens that tie with the last stay, as in transformers;
    llama.cpp cuts between them.
    """

    p: float

    def __post_init__(self) -> None:
        self._number("p", 0, 1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        if self.p == 1:
            return logits
        logprobs = logits.log_softmax(-1)
        probabilities = logprobs.exp()
        distances = (logprobs + entropy(probabilities)).abs()
        radius = _radius(distances, probabilities.double(), self.p)
        return logits.masked_fill(distances > radius, -math.inf)


def _radius(distances: torch.Tensor, weights: torch.Tensor, share: float) -> torch.Tensor:
    """The smallest distance within which the tokens have this share of the weight.

    The plain way is to sort all tokens by distance and add up their weights. A histogram shows
    in which bin that sum would reach the share, so only the tokens of that bin need sorting.
    """
    bins = (distances * _BINS_PER_NAT).clamp(max=_LAST_BIN).long()
    totals = bins.bincount(weights).cumsum(0)
    wanted = max(share, 1e-300) * totals[-1]  # above 0, or an empty bin would reach it
    last = int((totals < wanted).sum())
    tokens = (bins == last).nonzero()[:, 0]
    tokens = tokens[distances[tokens].argsort()]
    sums = weights[tokens].cumsum(0) + (totals[last - 1] if last else 0)
    return distances[tokens[min(int((sums < wanted).sum()), len(tokens) - 1)]]


@dataclass(frozen=True, repr=False)
class Epsilon(Parameters):
    """Keep the tokens whose probability is at least `epsilon`, and always the likeliest."""

    epsilon: float

    def __post_init__(self) -> None:
        self._number("epsilon", 0, 1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return _keep_likely(logits, self.epsilon)


@dataclass(frozen=True, repr=False)
class Eta(Parameters):
    """Epsilon sampling with a floor that sinks where the model is unsure.

    The floor is min(epsilon, sqrt(epsilon) * exp(-entropy)), with the entropy in nats.
    """

    epsilon: float

    def __post_init__(self) -> None:
        self._number("epsilon", 0, 1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        relative = math.sqrt(self.epsilon) * math.exp(-entropy(logits.softmax(-1)))
        return _keep_likely(logits, min(self.epsilon, relative))


@dataclass(frozen=True, repr=False)
class PLess(Parameters):
    """Keep the tokens that are at least as likely as two draws are to agree: the sum of p ** 2."""

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return _keep_likely(logits, float(logits.softmax(-1).square().sum()))


@dataclass(frozen=True, repr=False)
class TopH(Parameters):
    """Keep the likeliest tokens for as long as they hold at most the share `h` of the entropy.

    As in transformers, the distribution is that of the likeliest `candidates` tokens, a token's
    part of the entropy is its -p log p there, and the likeliest always stays. The kept tokens
    are not renormalised before their entropy is taken. Of equals, the lower ids stay.
    """

    h: float
    candidates: int = 100

    def __post_init__(self) -> None:
        self._number("h", 0, 1)
        self._integer("candidates", 1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        lowest = logits.topk(min(self.candidates, len(logits))).values[-1]
        tokens = ((logits >= lowest) & (logits > -math.inf)).nonzero()[:, 0]
        tokens = tokens[logits[tokens].argsort(descending=True, stable=True)[: self.candidates]]
        sums = torch.special.entr(logits[tokens].double().softmax(-1)).cumsum(0)
        tokens = tokens[: max(1, int((sums <= self.h * sums[-1] * (1 + 1e-12)).sum()))]
        return keep_only(logits, tokens)


@dataclass(frozen=True, repr=False)
class TopNSigma(Parameters):
    """Keep the tokens whose logit is within `n` standard deviations of the largest.

    So a temperature does not change what it keeps. The deviation is that of the finite logits,
    dividing by their number, as in llama.cpp. Zero keeps the likeliest; there it means "off".
    """

    n: float

    def __post_init__(self) -> None:
        self._number("n", 0)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        finite = logits[logits > -math.inf].double()
        return keep_from(logits, finite.max() - self.n * finite.std(correction=0))


@dataclass(frozen=True, repr=False)
class XTC(Parameters):
    """Exclude top choices: of the tokens that reach `threshold`, keep only the least likely.

    It acts on a draw with this `probability`, and leaves the tokens below the threshold alone.
    Tokens that tie as the least likely all stay, where llama.cpp keeps one. EOS and newlines
    get no exception, so texts tend to run longer.
    """

    probability: float = 0.5
    threshold: float = 0.1

    def __post_init__(self) -> None:
        self._number("probability", 0, 1)
        self._number("threshold", 0, 1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        if context.rng.random() >= self.probability:
            return logits
        choices = logits[logits >= _logit_threshold(logits, self.threshold)]
        return logits.masked_fill(logits > choices.min(), -math.inf) if len(choices) else logits
