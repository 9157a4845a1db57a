"""Sampling whole answers and keeping the best, for the strategies that differ only in the score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import workbench as wb
from controllers._scorers import Answer, as_score


class Candidate(NamedTuple):
    seq: wb.ScriptSequence
    text: wb.Generated


async def sample_candidates(seq: wb.ScriptSequence, n: int, **options: Any) -> list[Candidate]:
    """`n` answers from one batch, less any that came to a dead end or fail their constraint.

    Those that the run's budget cut short count only if none is whole.
    """
    prompt, forks = seq.text, seq.fork(n)
    texts = await wb.gather(*(fork.gen(**options) for fork in forks))
    candidates = []
    for fork, text in zip(forks, texts, strict=True):
        if fork.pruned:
            continue
        if text.finish_reason == "dead_end" or text.complete is False:
            fork.prune(f"no valid answer ({text.finish_reason})")
        else:
            candidates.append(Candidate(fork, Answer.of(text.output, prompt, text.variables)))
    whole = [one for one in candidates if one.text.finish_reason != "budget"] or candidates
    for cut in (one for one in candidates if one not in whole):
        cut.seq.prune("cut short by the budget")
    return whole


def keep_best(
    seq: wb.ScriptSequence, candidates: Sequence[Candidate], scores: Sequence[Any]
) -> None:
    """Keep the candidate with the highest score, the first of equals, and prune the others."""
    for candidate, score in zip(candidates, scores, strict=True):
        candidate.seq.annotate(score=as_score(score))
    ranked = sorted(candidates, key=lambda one: -float(one.seq.annotations["score"]))
    for loser in ranked[1:]:
        loser.seq.prune("outscored")
    for winner in ranked[:1]:
        seq.variables.update(winner.text.variables)
    seq.keep([winner.seq for winner in ranked[:1]])
