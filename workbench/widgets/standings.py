"""How a search's branches fared: which won, the others' ranks, and when each was pruned."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from workbench.sampling.stopping import FinishReason
from workbench.trace.records import BranchPath, Output
from workbench.trace.run import Run


class Standing(NamedTuple):
    """A finished branch's place among those that came from the same first branch."""

    rank: int
    """By `score`, from 1. Equal scores have the same rank."""
    won: bool


class Pruning(NamedTuple):
    step: int
    why: str


def standings(run: Run) -> dict[BranchPath, Standing]:
    """Of each search in a run: its outputs and its `outscored` branches, if all have a `score`.

    The winner is the first output, if it has the best score or was drawn by its `weight`.
    """
    if run.error or any(one.finish_reason == FinishReason.CANCELLED for one in run.outputs):
        return {}
    searches: dict[int, list[Output]] = defaultdict(list)
    for output in (*run.outputs, *(one for one in run.pruned if one.pruned == "outscored")):
        searches[output.branch[0]].append(output)
    with_losers = {output.branch[0] for output in run.pruned}
    return {
        branch: standing
        for root, rivals in searches.items()
        if len(rivals) > 1 or root in with_losers
        for branch, standing in _ranked(rivals)
    }


def _ranked(rivals: list[Output]) -> Iterator[tuple[BranchPath, Standing]]:
    scores = [output.annotations.get("score") for output in rivals]
    losses = [-x for x in scores if isinstance(x, int | float) and not math.isnan(x)]
    if len(losses) < len(rivals):
        return
    ordered, first = sorted(losses), rivals[0]
    for output, loss in zip(rivals, losses, strict=True):
        rank = 1 + bisect.bisect_left(ordered, loss)
        kept = output is first and not output.pruned
        yield output.branch, Standing(rank, kept and (rank == 1 or "weight" in output.annotations))


def prunings(run: Run) -> dict[BranchPath, Pruning]:
    """When and why each pruned branch was given up, read from the actions that the trace logged."""
    calls = {output.branch: f"prune({output.pruned!r})" for output in run.pruned}
    return {
        event.branch: Pruning(event.step, event.text.removeprefix(call).removeprefix("  # "))
        for event in (run.actions if calls else ())
        if (call := calls.get(event.branch)) and event.text.startswith(call)
    }
