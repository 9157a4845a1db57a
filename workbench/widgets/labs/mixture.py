"""A draw's distribution over all seeds, where a stage has randomness of its own."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.sampling.chain import SamplerChain
from workbench.sampling.noise import address
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import Stage
from workbench.sampling.truncation import XTC
from workbench.trace.draw import Draw

SEEDS = 100
"""How many are averaged over, for a stage whose outcomes cannot be listed."""


class Mixture(NamedTuple):
    """The mean of the chains that seeds can give, level by level."""

    chain: SamplerChain
    seeded: SamplerChain
    """The chain under the draw's own seed."""
    remark: str | None = None
    kept: Sequence[float] = ()
    """For each stage, the mean share of the incoming probability that it kept."""


def mixture(draw: Draw, stages: Sequence[Stage]) -> Mixture:
    one = draw.funnel(stages)
    if not one.random_stages:
        return Mixture(one, one)
    exact = all(type(stage) is XTC for stage in one.random_stages)
    keys = [draw.key] if exact else [address(draw.key, "mixture", i) for i in range(SEEDS)]
    totals, varies = np.full((len(stages), len(draw.model.logits)), -np.inf), False
    kept = np.zeros(len(stages))
    for (weight, fixed), key in itertools.product(_coin_flips(stages), keys):
        chain = replace(draw, key=key).funnel(fixed)
        varies = varies or not np.array_equal(chain.final.logits, one.final.logits)
        before = chain.masked
        for index, (_, level) in enumerate(chain.stages):
            if level.peak > -math.inf:
                totals[index] = np.logaddexp(
                    totals[index], level.logprobs_of(slice(None)) + math.log(weight)
                )
                kept[index] += weight / len(keys) * before.mass(level.logits > -np.inf)
            before = level
    if not varies:
        return Mixture(one, one)
    mean = SamplerChain(draw.model, draw.mask)
    levels = (Prediction(total.astype(np.float32)) for total in totals)
    mean.stages = list(zip(stages, levels, strict=True))
    how = "exactly, over the flips of its coin" if exact else f"as estimated from {SEEDS} seeds"
    remark = f"A stage is random, so this is what runs draw on average: {how}."
    return Mixture(mean, one, remark, kept.tolist())


def _coin_flips(stages: Sequence[Stage]) -> Iterator[tuple[float, list[Stage]]]:
    """The stages for each way that the coins of XTC can fall, with its probability."""
    sides: list[list[tuple[float, Stage]]] = [
        [(p, replace(stage, probability=1)), (1 - p, replace(stage, probability=0))]
        if type(stage) is XTC and 0 < (p := stage.probability) < 1
        else [(1.0, stage)]
        for stage in stages
    ]
    for flips in itertools.product(*sides):
        yield math.prod(weight for weight, _ in flips), [stage for _, stage in flips]
