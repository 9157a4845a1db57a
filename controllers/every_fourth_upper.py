"""Masking: every fourth token is in capitals."""

from dataclasses import dataclass

import workbench as wb


@dataclass
class EveryFourthUpper(wb.Controller):
    """Writes `length` tokens, of which the first, fifth, ninth and so on are in capitals."""

    length: int = 20

    def step(self, seq: wb.SequenceView) -> wb.Action:
        if len(seq.generated) >= self.length:
            return wb.Stop()
        if len(seq.generated) % 4 == 0:
            return wb.Sample(mask=seq.vocab.where(bytes.isupper))
        return wb.Sample()
