"""DoLa, decoding by contrasting layers (Chuang et al., 2024)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

import workbench as wb
from controllers._checks import check_layers, check_number
from controllers._contrast import implausible


@dataclass
class DoLa(wb.Script):
    """Prefers the tokens whose probability rises most between an early layer and the last.

    At each token it takes, of the `layers`, the one whose lens is furthest from the model's
    distribution, by the Jensen-Shannon divergence. The logits are the model's logprobs less that
    lens's, among the tokens that are at least `alpha` times as likely as the best legal one. Each
    token is annotated with that `layer`.

    The divergence is the paper's: the authors' code has the arguments of KL reversed. An early
    layer goes through the final norm, which their code leaves out.
    """

    layers: Sequence[int]
    alpha: float = 0.1

    def __post_init__(self) -> None:
        self.layers = check_layers("DoLa's layers", self.layers)
        check_number(self, "alpha", least=0, most=1)

    async def main(self, seq: wb.ScriptSequence) -> None:
        writer = seq.writer(layers=self.layers)
        while not writer.finished:
            odds = await writer.look()
            lenses = {layer: odds.lens(layer) for layer in self.layers}
            layer = max(lenses, key=lambda layer: _jensen_shannon(odds.model, lenses[layer]))
            left_out = implausible(odds, self.alpha) | odds.model.isneginf()
            writer.draw(bias=(-lenses[layer]).masked_fill(left_out, -math.inf))
            writer.annotate(layer=layer)
        seq.keep([writer])


def _jensen_shannon(logprobs: torch.Tensor, others: torch.Tensor) -> float:
    """The entropy of the two distributions' mean, less the mean of their entropies."""
    p, q = logprobs.double().exp(), others.double().exp()
    entropy = torch.special.entr
    return float((entropy((p + q) / 2) - (entropy(p) + entropy(q)) / 2).sum())
