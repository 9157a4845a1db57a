"""Drawing from the difference of two distributions, for guidance, contrastive decoding and DoLa."""

import math
from collections.abc import Callable
from typing import Any

import torch

import workbench as wb

_FLOOR = -100.0
"""The lowest logprob used, or a token that the other context rules out would gain infinitely."""


def implausible(odds: wb.Odds, alpha: float) -> torch.Tensor:
    """Which tokens are less than `alpha` times as likely as the likeliest legal one."""
    best = odds.model.masked_fill(torch.tensor(~odds.mask), -math.inf).max()
    return odds.model < (best + math.log(alpha) if alpha else -math.inf)


async def write_against(
    seq: wb.ScriptSequence,
    open_other: Callable[[], wb.ScriptSequence],
    bias: Callable[[wb.Odds, torch.Tensor], torch.Tensor],
) -> None:
    """Write one text in two contexts, drawing with `bias(odds, own logprobs - the other's)`."""
    writer = seq.writer()  # this may close a thought, so the other sequence comes after it
    other = open_other()
    while not writer.finished:
        if other.finish_reason:
            raise wb.ContextError("the second context is full before the text has ended")
        both: list[Any] = await wb.gather(writer.look(), other.logprobs())
        odds, contrast = both
        token = writer.draw(bias=bias(odds, odds.model.clamp(_FLOOR) - contrast.clamp(_FLOOR)))
        if token is not None and not writer.finished:
            other.append(token)
    other.prune("the contrast")
    seq.keep([writer])
