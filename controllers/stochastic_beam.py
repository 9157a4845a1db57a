"""Stochastic beam search (Kool, van Hoof and Welling, 2019)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import workbench as wb
from controllers._checks import check_counts


class Beam(NamedTuple):
    key: float
    """The largest Gumbel-perturbed logprob of any text that begins like this."""
    logprob: float
    writer: wb.Writer
    token: int | None = None
    """The token that it is still to take."""


@dataclass
class StochasticBeam(wb.Script):
    """Samples `width` different token sequences, in the order in which they were drawn.

    Target: ordinary sampling, with its masks and stages, but without replacement. It is exact. It
    is a beam search on perturbed logprobs, whose noise is made from the top down: the children's
    are shifted so that their maximum is their parent's.
    """

    width: int = 4

    def __post_init__(self) -> None:
        check_counts(self, "width")

    async def main(self, seq: wb.ScriptSequence) -> None:
        rng, beams = seq.rng, [Beam(0.0, 0.0, seq.writer(memory_from="drawn"))]
        while running := [beam for beam in beams if not beam.writer.finished]:
            looks = await wb.gather(*(beam.writer.look() for beam in running))
            rivals = [beam for beam in beams if beam.writer.finished]
            children = {
                beam.writer: Children(beam, odds, rng)
                for beam, odds in zip(running, looks, strict=True)
            }
            for own in children.values():
                rivals += own.best(self.width)
            chosen = sorted(rivals, key=lambda beam: -beam.key)[: self.width]
            beams = [new for beam in beams for new in _go_on(beam.writer, chosen, children)]
        seq.keep(beam.writer for beam in sorted(beams, key=lambda beam: -beam.key))


class Children:
    """The tokens that can follow a beam, each with its logprob and its perturbed one."""

    def __init__(self, parent: Beam, odds: wb.Odds, rng: np.random.Generator) -> None:
        self._parent, self._logprobs = parent, parent.logprob + odds.drawn.double().numpy()
        self._tokens = np.flatnonzero(self._logprobs > -np.inf)
        self._keys = self._logprobs.copy()
        self._keys[self._tokens] += rng.gumbel(size=len(self._tokens))
        self._peak = self._keys.max()

    def after(self, token: int) -> Beam:
        key = _shifted(self._keys[token], self._peak, self._parent.key)
        return Beam(key, self._logprobs[token], self._parent.writer, token)

    def best(self, count: int) -> list[Beam]:
        if not len(self._tokens):
            self._parent.writer.draw()  # finishes as the dead end that it is
            return [self._parent]
        keys = self._keys[self._tokens]
        best = np.argpartition(-keys, min(count, len(keys)) - 1)[:count]
        return [self.after(token) for token in self._tokens[best].tolist()]


def _shifted(key: float, peak: float, ceiling: float) -> float:
    """-log(exp(-ceiling) - exp(-peak) + exp(-key)), without overflow."""
    if key == peak:
        return ceiling
    return -float(np.logaddexp(-ceiling, -key + math.log(-math.expm1(key - peak))))


def _go_on(
    writer: wb.Writer, chosen: list[Beam], children: dict[wb.Writer, Children]
) -> list[Beam]:
    own = [beam for beam in chosen if beam.writer is writer]
    if not own:
        why = f"nothing that follows from it reaches a score of {chosen[-1].key:.4g}"
        writer.prune("fell out of the beam", why=why)
    if not own or own[0].token is None:
        return own
    beams = []
    for child in writer.spread(beam.token for beam in own if beam.token is not None):
        assert child.last_token is not None
        key, logprob, *_ = children[writer].after(child.last_token)  # `run.branch` may change it
        child.annotate(score=key)
        if logprob == -math.inf:
            child.prune("the stages removed its token")
        else:
            beams.append(Beam(key, logprob, child))
    return beams
