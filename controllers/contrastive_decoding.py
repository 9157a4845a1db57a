"""Contrastive decoding (Li et al., 2023), in the form of O'Brien and Lewis (2023)."""

import math
from dataclasses import dataclass

import torch

import workbench as wb
from controllers._checks import check_kind, check_number
from controllers._contrast import implausible, write_against


@dataclass
class ContrastiveDecoding(wb.Script):
    """Prefers the tokens that the run's model likes more than a weaker `amateur` does.

    The logits are (1 + beta) * expert - beta * amateur, among the tokens that are at least `alpha`
    times as likely as the expert's best legal one. The papers decode with `Greedy()` or a beam.
    """

    amateur: wb.LM
    alpha: float = 0.1
    beta: float = 0.5

    def __post_init__(self) -> None:
        check_kind(self, "amateur", wb.LM, "a model from wb.load or wb.toy")
        check_number(self, "alpha", least=0, most=1)
        check_number(self, "beta", least=0)

    async def main(self, seq: wb.ScriptSequence) -> None:
        seq.vocab.check_same(self.amateur.vocab)
        await write_against(seq, lambda: seq.open(seq.tokens, lm=self.amateur), self._bias)

    def _bias(self, odds: wb.Odds, gap: torch.Tensor) -> torch.Tensor:
        return (self.beta * gap).masked_fill(implausible(odds, self.alpha), -math.inf)
