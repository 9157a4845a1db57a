"""What the inspector says about one token, as JSON."""

import math
from collections.abc import Sequence

from workbench.trace.records import Candidate, TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import branch_name, printable
from workbench.trace.tables import printed_by_token
from workbench.widgets.formats import count, duration, number, shorten
from workbench.widgets.payload import Json

_PRINTED_CHARACTERS = 4000
_UNDRAWN = {
    TokenKind.PROMPT: "This token is part of the prompt, so nothing was drawn.",
    TokenKind.FORCED: "This token was forced, so nothing was drawn.",
    TokenKind.HEALED: "Healing put this token back, so nothing was drawn.",
}


class Details:
    def __init__(self, run: Run) -> None:
        self._steps = run.step_records
        self._printed = printed_by_token(run.records, run.printed)
        self._vocabulary_sizes = _vocabulary_sizes(run.records)

    def of(self, record: TokenRecord) -> Json:
        return {
            "id": record.id,
            "facts": _token_facts(record),
            "note": None if record.candidates else _UNDRAWN.get(record.kind),
            "candidates": _candidates(record),
            "funnel": _funnel(record, self._vocabulary_sizes[record.id]),
            "work": self._work(record.step),
            "printed": shorten(self._printed.get(record.id, ""), _PRINTED_CHARACTERS),
        }

    def _work(self, index: int) -> list[str]:
        step = self._steps[index]
        return [
            f"batch of {step.batch_size:,}",
            f"{count(step.computed_tokens, 'token')} computed",
            f"{step.reused_tokens:,} reused",
            duration(step.wall_seconds),
        ]


def _token_facts(record: TokenRecord) -> list[str]:
    facts = [f"{record.kind}, then backtracked" if record.backtracked else record.kind.value]
    facts += [f"branch {branch_name(record.branch)}", f"token id {record.token}"]
    figures = {"logprob": record.logprob, "entropy": record.entropy}
    return facts + [f"{name} {x:z.2f}" for name, x in figures.items() if not math.isnan(x)]


def _candidates(record: TokenRecord) -> list[Json]:
    """Those that had a chance at some point, the model's likeliest first."""
    rows = []
    for candidate in record.candidates or ():
        logprobs = candidate.logprob, candidate.masked_logprob, candidate.sampled_logprob
        if max(logprobs) > -math.inf:
            rows.append(
                {
                    "label": printable(candidate.text),
                    "chosen": candidate.token == record.token,
                    "probabilities": [number(math.exp(logprob)) for logprob in logprobs],
                    "fate": _fate(candidate),
                }
            )
    return rows


def _fate(candidate: Candidate) -> str | None:
    if candidate.sampled_logprob > -math.inf:
        return None
    return "masked" if candidate.masked_logprob == -math.inf else "removed"


def _funnel(record: TokenRecord, vocabulary_size: int | None) -> list[Json]:
    """How many tokens each level left, and what share of the probability that reached it."""
    if record.mask_size is None:
        return []
    levels: list[Json] = [{"name": "vocabulary", "size": vocabulary_size, "kept": None}]
    if record.mask_size != vocabulary_size:
        levels.append({"name": "mask", "size": record.mask_size, "kept": number(record.mask_kept)})
    for stage in record.stages:
        name = shorten(stage.name, 60)
        levels.append({"name": name, "size": stage.size, "kept": number(stage.kept)})
    return levels


def _vocabulary_sizes(records: Sequence[TokenRecord]) -> list[int | None]:
    """For each record, the size of its root's widest draw that lost no probability to a mask.

    A draw with no mask records the whole vocabulary, and roots can be on different models.
    """
    roots: list[int] = []
    widest: dict[int, int] = {}
    for record in records:
        root = record.id if record.parent is None else roots[record.parent]
        roots.append(root)
        if record.mask_size is not None and record.mask_kept == 1.0:
            widest[root] = max(widest.get(root, 0), record.mask_size)
    return [widest.get(root) for root in roots]
