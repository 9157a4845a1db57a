"""Steering only while a linear probe fires."""

from dataclasses import dataclass
from typing import Any

import torch

import workbench as wb
from controllers._checks import check_kind, check_layers, check_number


@dataclass(eq=False)
class ProbeSteering(wb.Script):
    """Adds `steering` for each draw at which `weight @ hidden + bias` is above 0.

    `hidden` is the output of `layer` at the last token, before that token is steered. A draw that
    is steered takes a second pass. The token that was read is annotated with the `probe`'s value.
    """

    steering: wb.Steering
    layer: int
    weight: Any
    bias: float = 0.0

    def __post_init__(self) -> None:
        check_kind(self, "steering", wb.Steering, "a wb.Steering")
        wb.Sample(steering=self.steering)  # it refuses one that cannot last a single draw
        (self.layer,) = check_layers("ProbeSteering's [layer]", [self.layer])
        check_number(self, "bias")
        try:
            self.weight = wb.Steering({self.layer: self.weight}).vectors[self.layer]
        except wb.InputError as error:
            raise wb.InputError(f"ProbeSteering's weight is no good: {error}") from error

    async def main(self, seq: wb.ScriptSequence) -> None:
        # Checked now, or a steering that does not fit would fail only when the probe fires.
        for layer, vector in [(self.layer, self.weight), *self.steering.vectors.items()]:
            if (size := len(await seq.hidden(layer))) != len(vector):
                raise wb.InputError(
                    f"ProbeSteering has a vector of {len(vector):,} numbers for layer {layer}, "
                    f"and the model's hidden size is {size:,}"
                )
        await seq.run(WhileProbeFires(self), layers=[self.layer])


class WhileProbeFires(wb.Controller):
    """The controller that `ProbeSteering` runs, with its layer among those that are read."""

    needs_odds = True

    def __init__(self, probe: ProbeSteering) -> None:
        self.probe = probe

    def step(self, seq: wb.SequenceView) -> wb.Action:
        probe = self.probe
        value = float(torch.dot(probe.weight, seq.odds.hidden(probe.layer))) + probe.bias
        seq.annotate(probe=value)
        if value <= 0:
            return wb.Sample()
        return wb.Sample(steering=seq.steering + probe.steering if seq.steering else probe.steering)
