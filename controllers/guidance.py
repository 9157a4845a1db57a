"""Classifier-free guidance (Sanchez et al., 2024)."""

from dataclasses import dataclass
from typing import Any

import workbench as wb
from controllers._checks import check_number
from controllers._contrast import write_against


@dataclass
class Guidance(wb.Script):
    """Moves each token's logprobs away from those under a `negative` prompt, `scale` times as far.

    The logits are negative + scale * (own - negative), so a scale of 1 changes nothing. The mask
    and the stages then apply as usual. As in transformers, the default negative prompt is the last
    token of the prompt. Both contexts run in one batch.
    """

    scale: float = 1.5
    negative: Any = None

    def __post_init__(self) -> None:
        check_number(self, "scale")

    async def main(self, seq: wb.ScriptSequence) -> None:
        def other() -> wb.ScriptSequence:
            return seq.open(seq.tokens[-1:] if self.negative is None else self.negative)

        await write_against(seq, other, lambda odds, gap: (self.scale - 1) * gap)
