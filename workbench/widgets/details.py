"""What the inspector says about one token, as JSON."""

import math

from workbench.trace.records import Candidate, TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import branch_name, printable
from workbench.trace.tables import printed_by_token
from workbench.widgets.formats import duration, number, shorten
from workbench.widgets.payload import Json

_PRINTED_CHARACTERS = 4000
_WITHOUT_MASK = {
    TokenKind.SAMPLED: "This token was drawn first and found legal, so no mask was made.",
    TokenKind.PROMPT: "This token is part of the prompt, so nothing was drawn.",
    TokenKind.FORCED: "This token was forced, so nothing was drawn.",
    TokenKind.HEALED: "Healing put this token back, so nothing was drawn.",
}


class Details:
    def __init__(self, run: Run) -> None:
        self._steps = run.step_records
        self._printed = printed_by_token(run.records, run.printed)

    def of(self, record: TokenRecord) -> Json:
        return {
            "id": record.id,
            "token": record.token,
            "facts": _token_facts(record),
            "note": _note(record),
            "candidates": _candidates(record),
            "funnel": _funnel(record),
            "work": self._work(record.step),
            "printed": shorten(self._printed.get(record.id, ""), _PRINTED_CHARACTERS),
        }

    def _work(self, index: int) -> list[str]:
        step = self._steps[index]
        return [
            f"batch of {step.batch_size:,}",
            f"{step.computed_tokens:,} computed",
            f"{step.reused_tokens:,} reused",
            duration(step.wall_seconds),
        ]


def _note(record: TokenRecord) -> str | None:
    if record.note:
        return printable(record.note)
    return _WITHOUT_MASK[record.kind] if record.mask_size is None else None


def _token_facts(record: TokenRecord) -> list[str]:
    facts = [f"{record.kind}, then backtracked" if record.backtracked else record.kind.value]
    facts.append(f"branch {branch_name(record.branch)}")
    facts += [f"{record.mask_schedule} mask"] if record.mask_schedule else []
    figures = {"logprob": record.logprob, "entropy": record.entropy}
    return facts + [f"{name} {x:z.2f}" for name, x in figures.items() if not math.isnan(x)]


def _candidates(record: TokenRecord) -> list[Json]:
    """The token and those that had a chance, the model's likeliest first.

    A forced token met no mask and no draw, so its candidates have the model's probability alone.
    """
    drawn = record.mask_size is not None
    rows = []
    for candidate in record.candidates or ():
        chosen, logprobs = candidate.token == record.token, [candidate.logprob]
        if drawn:
            logprobs += [candidate.masked_logprob, candidate.sampled_logprob]
        if chosen or max(logprobs) > -math.inf:
            rows.append(
                {
                    "label": printable(candidate.text),
                    "chosen": chosen,
                    "probabilities": [number(math.exp(logprob)) for logprob in logprobs],
                    "fate": _fate(candidate) if drawn else None,
                }
            )
    return rows


def _fate(candidate: Candidate) -> str | None:
    if candidate.sampled_logprob > -math.inf:
        return None
    return "masked" if candidate.masked_logprob == -math.inf else "removed"


def _funnel(record: TokenRecord) -> list[Json]:
    """How many tokens each level left, and what share of the probability that reached it."""
    if record.mask_size is None:
        return []
    levels: list[Json] = [{"name": "vocabulary", "size": record.vocab_size, "kept": None}]
    if record.mask_size != record.vocab_size:
        levels.append({"name": "mask", "size": record.mask_size, "kept": number(record.mask_kept)})
    for stage in record.stages:
        name = shorten(stage.name, 60)
        levels.append({"name": name, "size": stage.size, "kept": number(stage.kept)})
    return levels
