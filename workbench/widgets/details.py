"""The step panel's data for one token, as JSON."""

import math

from workbench.trace.candidates import Candidate
from workbench.trace.records import MaskSource, QueueRecord, TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import branch_name, percent, printable
from workbench.trace.tables import events_by_token
from workbench.trace.verdict import Verdicts
from workbench.widgets.characters import split_label, unfinished
from workbench.widgets.formats import (
    Json,
    annotation,
    duration,
    kept_share,
    kind,
    share,
    shorten,
    steering,
)

_PRINTED_CHARACTERS = 4000
_ACTIONS_SHOWN = 8
_OPTIONS_SHOWN = 50
_NOTABLE_SHARE = 0.05
_MASK_NAMES = {
    MaskSource.CONTROLLER: "controller's mask",
    MaskSource.CONSTRAINT: "constraint",
    MaskSource.HEALING: "healing",
    MaskSource.RETRY: "bans",
}
_TAKEN = {
    TokenKind.FORCED: "The search took this token, so nothing was drawn.",
    TokenKind.CHOSEN: "This token was put in the place of one that the search took.",
}
_WITHOUT_DRAW = {
    TokenKind.PROMPT: "This token is part of the prompt, so nothing was drawn.",
    TokenKind.FORCED: "This token was forced, so nothing was drawn.",
    TokenKind.HEALED: "Healing put this token back, so nothing was drawn.",
}


class Details:
    """Builds the step panel's JSON for the tokens of one run."""

    def __init__(self, run: Run, *, explained: bool = False) -> None:
        """If `explained`, each candidate comes with its verdict, for a page with no kernel."""
        self.run = run
        self._verdicts = Verdicts(run.records) if explained else None
        self._printed = events_by_token(run.records, run.printed)
        self._actions = _actions_by_token(run)

    def of(self, record: TokenRecord) -> Json:
        actions = self._actions.get(record.id, [])
        hidden = [f"and {len(actions) - _ACTIONS_SHOWN:,} more"] * (len(actions) > _ACTIONS_SHOWN)
        return {
            "token": record.token,
            "drawn": record.is_choice,
            "facts": _token_facts(record),
            "note": _note(record),
            "candidates": candidate_rows(self.run, record, self._verdicts),
            "options": _options(record),
            "funnel": funnel_levels(record),
            "actions": [shorten(action, 300) for action in actions[:_ACTIONS_SHOWN]] + hidden,
            "printed": shorten("".join(self._printed.get(record.id, ())), _PRINTED_CHARACTERS),
            "work": self._work(record.step),
            "phases": self._phases(record.step),
            "queue": self._queue(record.step),
        }

    def _queue(self, index: int) -> list[str]:
        steps = self.run.step_records[index : index + 1]
        return _queue_facts(steps[0].queue) if steps and steps[0].queue else []

    def _phases(self, index: int) -> list[str]:
        """The phases that took a notable share of the step, slowest first, as text."""
        return [
            f"{phase} {duration(seconds)}"
            for step in self.run.step_records[index : index + 1]
            for phase, seconds in sorted(step.seconds.items(), key=lambda item: -item[1])
            if seconds > _NOTABLE_SHARE * step.wall_seconds
        ]

    def _work(self, index: int) -> list[str]:
        if index >= len(self.run.step_records):
            return []
        step = self.run.step_records[index]
        return [
            f"batch of {step.batch_size:,}",
            f"{step.computed_tokens:,} computed",
            f"{step.reused_tokens:,} reused",
            *([f"{step.evicted_tokens:,} evicted"] if step.evicted_tokens else []),
            duration(step.wall_seconds),
        ]


def _actions_by_token(run: Run) -> dict[int, list[str]]:
    """Each token's actions. A branch's last token also has those after it, marked "then"."""
    numbered = [event._replace(text=str(index)) for index, event in enumerate(run.actions)]
    return {
        record: [
            "then " * (event.after > record) + event.text
            for event in (run.actions[int(index)] for index in indexes)
        ]
        for record, indexes in events_by_token(run.records, numbered).items()
    }


def _queue_facts(queue: QueueRecord) -> list[str]:
    sizes = {"running": queue.running, "waiting": queue.waiting, "swapped": queue.swapped}
    dropped = queue.preempted_tokens - queue.swapped_tokens
    events = {
        "waited {}": (queue.waited_steps, "step"),
        "preempted: {} swapped out": (queue.swapped_tokens, "token"),
        "preempted: {} dropped": (dropped, "token"),
        "{} swapped in": (queue.restored_tokens, "token"),
    }
    runs = ", ".join(f"{size:,} {state}" for state, size in sizes.items() if size)
    return [
        *([f"runs: {runs}"] if sum(sizes.values()) > 1 else []),
        *(words.format(f"{n:,} {noun}{'s' * (n > 1)}") for words, (n, noun) in events.items() if n),
    ]


def _note(record: TokenRecord) -> str | None:
    if record.note:
        return printable(record.note)
    if record.taken:
        return _TAKEN[record.kind]
    if record.kind == TokenKind.FORCED and not record.options and not math.isnan(record.logprob):
        return f"{_WITHOUT_DRAW[record.kind]} The model gave it {percent(kept_share(record))}."
    if record.draw is None:
        return None if record.options else _WITHOUT_DRAW[record.kind]
    if record.mask_size is None:
        return "This token was drawn first and found legal, so no mask was made."
    return None


def _token_facts(record: TokenRecord) -> list[str]:
    facts = [kind(record) + ", then backtracked" * record.backtracked]
    facts.append(f"branch {branch_name(record.branch)}")
    figures = {"logprob": record.logprob, "entropy": record.entropy}
    facts += [f"{name} {x:z.2f}" for name, x in figures.items() if not math.isnan(x)]
    facts += [f"{record.mask_schedule} mask"] if record.mask_schedule not in (None, "eager") else []
    facts += [f"steered at {steering(record)}"] if record.steering else []
    notes = (record.annotations or {}).items()
    return facts + [f"{shorten(name, 40)} {annotation(value)}" for name, value in notes]


def _options(record: TokenRecord) -> list[Json]:
    ranked = sorted(enumerate(record.options), key=lambda pair: -pair[1][1])
    return [
        {
            "option": i,
            "label": shorten(text, 80),
            "score": f"{x:z.2f}",
            "chosen": i == record.option,
        }
        for rank, (i, (text, x)) in enumerate(ranked)
        if rank < _OPTIONS_SHOWN or i == record.option
    ]


def candidate_rows(run: Run, record: TokenRecord, verdicts: Verdicts | None = None) -> list[Json]:
    """The table of the chosen token and the possible ones, the model's likeliest first.

    A forced token met no mask and no draw, so its candidates have the model's probability alone.
    """
    drawn = record.mask_size is not None
    rows, pending = [], pending_before(run, record)
    for candidate in record.candidates or ():
        chosen, logprobs = candidate.token == record.token, [candidate.logprob]
        if drawn:
            logprobs += [candidate.masked_logprob, candidate.sampled_logprob]
        if chosen or max(logprobs) > -math.inf:
            row = {
                "token": candidate.token,
                "label": printable(candidate.text),
                "chosen": chosen,
                "probabilities": [share(math.exp(logprob)) for logprob in logprobs],
                "fate": _removal_reason(candidate) if drawn else None,
            }
            if split := split_label(pending, candidate.data):
                row["split"] = split
            if verdicts:
                row["why"] = printable(verdicts.of(record, candidate).sentence)
            rows.append(row)
    return rows


def pending_before(run: Run, record: TokenRecord) -> bytes:
    """The start of a character that the text before a record ends in, if it does."""
    before = b""
    while record.parent is not None and len(before) < 3:
        record = run.records[record.parent]
        before = record.data + before
    return unfinished(before)


def _removal_reason(candidate: Candidate) -> str | None:
    if candidate.sampled_logprob > -math.inf:
        return None
    return "masked" if candidate.masked_logprob == -math.inf else "removed"


def funnel_levels(record: TokenRecord) -> list[Json]:
    """For the mask and each stage: the tokens left, and the share of its input probability kept."""
    if record.mask_size is None:
        return []
    levels: list[Json] = [{"name": "vocabulary", "size": record.vocab_size, "kept": None}]
    if names := [_MASK_NAMES[mask.source] for mask in record.masks if mask.source in _MASK_NAMES]:
        name = " and ".join(names)
        levels.append({"name": name, "size": record.mask_size, "kept": share(record.mask_kept)})
    for stage in record.stages:
        name = shorten(stage.name, 60)
        levels.append({"name": name, "size": stage.size, "kept": share(stage.kept)})
    return levels
