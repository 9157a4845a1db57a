"""Where two outputs first differ, and why."""

import math
from dataclasses import dataclass
from typing import Literal

from workbench.errors import InputError, ReplayError
from workbench.trace.records import MaskSource, Output, TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import branch_name, percent
from workbench.trace.verdict import Verdict

Cause = Literal[
    "prompt",
    "healing",
    "ending",
    "chosen",
    "forced",
    "mask",
    "model",
    "steering",
    "stage",
    "noise",
    "weights",
    "unknown",
]

_SAME_NATS = 2e-3
"""Two batches of one model agree this well."""


@dataclass(frozen=True)
class Side:
    """One of the two outputs, under the name that the sentences call it by."""

    name: str
    run: Run
    output: Output

    def path(self) -> list[TokenRecord]:
        return self.run.path(self.output.last_record)


@dataclass(frozen=True)
class Divergence:
    """The first place where two outputs differ. `print` it for a sentence."""

    position: int
    """How many tokens the two have in common, the prompt's included."""
    records: tuple[TokenRecord | None, TokenRecord | None]
    """What each has there; None if it has ended."""
    cause: Cause
    sentence: str

    def __str__(self) -> str:
        return self.sentence


def first_divergence(a: Side, b: Side) -> Divergence | None:
    """None if the two have the same tokens."""
    paths = a.path(), b.path()
    differing = (i for i, (x, y) in enumerate(zip(*paths, strict=False)) if x.data != y.data)
    position = next(differing, min(map(len, paths)))
    x, y = (path[position] if position < len(path) else None for path in paths)
    if x is None and y is None:
        return None
    for pair in zip(paths[0][:position], paths[1], strict=False):
        for side, record in zip((a, b), pair, strict=True):  # options can start with one token
            if record.kind == TokenKind.CHOSEN and pair[0].option != pair[1].option:
                text = record.options[record.option or 0][0] if record.options else record.text
                return Divergence(position, (x, y), "chosen", _branched(side, text))
    return Divergence(position, (x, y), *_explain(a, x, b, y))


def _explain(a: Side, x: TokenRecord | None, b: Side, y: TokenRecord | None) -> tuple[Cause, str]:
    if rewritten := _rewritten(a, x, b, y) or _rewritten(b, y, a, x):
        return rewritten
    if any(record and record.kind == TokenKind.PROMPT for record in (x, y)):
        if a.run.model != b.run.model:
            return "prompt", "The prompts differ, or the two models tokenize them differently."
        return "prompt", "The prompts differ."
    if x is None or y is None:
        ended, other = (a, b) if x is None else (b, a)
        reason = f"pruned: {ended.output.pruned}" if ended.output.pruned else None
        reason = reason or ended.output.finish_reason.value
        return "ending", f"{ended.name} ended here ({reason}), and {other.name} went on."
    for side, record in ((a, x), (b, y)):
        if record.kind == TokenKind.CHOSEN:
            return "chosen", _branched(side, record.text)
    if x.draw is None or y.draw is None:
        return "forced", f"{_deed(a, x)}, and {_deed(b, y)}."
    return _explain_draws(a, x, b, y)


def _rewritten(
    side: Side, own: TokenRecord | None, other: Side, kept: TokenRecord | None
) -> tuple[Cause, str] | None:
    """The explanation, if one side had the other's token too, and took it back."""
    if own is None or kept is None or own.kind in (TokenKind.PROMPT, kept.kind):
        return None
    dropped = (one for one in side.run.records[: own.id] if one.parent == own.parent)
    if not any(one.data == kept.data and one.kind == kept.kind for one in dropped):
        return None
    change = f"took back {kept.text!r}, and wrote {own.text!r} in its place. {other.name} kept it."
    if own.kind == TokenKind.HEALED:
        return "healing", f"Healing in {side.name} {change}"
    if kept.kind == TokenKind.PROMPT:
        return "forced", f"{side.name} went back into the prompt: it {change}"
    return None


def _branched(side: Side, text: str) -> str:
    return f"{side.name} was branched here, with {text!r}."


def _deed(side: Side, record: TokenRecord) -> str:
    verb = "selected" if record.options else "forced" if record.draw is None else "drew"
    return f"{side.name} {verb} {record.text!r}"


def _explain_draws(a: Side, x: TokenRecord, b: Side, y: TokenRecord) -> tuple[Cause, str]:
    verdicts = [(a, _verdict(a, x, y)), (b, _verdict(b, y, x))]
    removals = [(side, verdict) for side, verdict in verdicts if verdict and verdict.removed_by]
    for side, verdict in removals:
        if verdict.removed_by in set(MaskSource):
            return "mask", f"In {side.name}: {verdict}"
    if gap := _model_gap(x, y):
        if a.run.model == b.run.model and _steering_to(a, x) != _steering_to(b, y):
            return "steering", f"The two are steered differently: {gap}."
        return "model", f"The models differ: {gap}."
    noise = _noise_difference(a, x, b, y)
    if removals:
        side, verdict = removals[0]
        return "stage", f"In {side.name}: {verdict}" + (f" Also, {noise}." if noise else "")
    if noise:
        return "noise", f"The draws had different random numbers: {noise}."
    if (rival := verdicts[0][1]) is None or (other := verdicts[1][1]) is None:
        return "unknown", (
            "The random numbers were the same, but one run's token is not among the other's "
            "candidates. To learn what became of it, give the runs their model with run.attach."
        )
    own = [percent(math.exp(record.sampled_logprob)) for record in (x, y)]
    return "weights", (
        f"The random numbers were the same, but the odds were not: {x.text!r} against {y.text!r} "
        f"was {own[0]} to {percent(rival.sampled_probability)} in {a.name}, "
        f"and {percent(other.sampled_probability)} to {own[1]} in {b.name}."
    )


def _verdict(side: Side, own: TokenRecord, other: TokenRecord) -> Verdict | None:
    """What became of the other's token on this side; None if that cannot be learned."""
    try:
        verdict = side.run.why(own, other.token)
    except (ReplayError, InputError):  # no model at hand, or a smaller vocabulary
        return None
    return verdict if verdict.text == other.text else None


def _steering_to(side: Side, record: TokenRecord) -> list[object]:
    return [one.steering for one in side.run.path(record)]


def _model_gap(x: TokenRecord, y: TokenRecord) -> str | None:
    theirs = {candidate.data: candidate.logprob for candidate in reversed([*(y.candidates or ())])}
    for candidate in x.candidates.before_mask()[:1] if x.candidates else ():
        if candidate.data not in theirs:
            return f"the first one's favourite, {candidate.text!r}, is no candidate of the second"
    ours = {candidate.data: candidate for candidate in reversed([*(x.candidates or ())])}
    for data, candidate in reversed(ours.items()):
        if data in theirs and abs(candidate.logprob - theirs[data]) > _SAME_NATS:
            odds = (percent(math.exp(logprob)) for logprob in (candidate.logprob, theirs[data]))
            return f"they give {candidate.text!r} {' and '.join(odds)}"
    return None


def _noise_difference(a: Side, x: TokenRecord, b: Side, y: TokenRecord) -> str | None:
    if a.run.seed != b.run.seed:
        return f"the seeds are {a.run.seed} and {b.run.seed}"
    if x.branch != y.branch:
        return f"the branches are {branch_name(x.branch)} and {branch_name(y.branch)}"
    if x.draw != y.draw:
        return f"{a.name} had made {x.draw} draws before, and {b.name} {y.draw}"
    if (a.run.prompt.tokens, a.run.prompt.images) != (b.run.prompt.tokens, b.run.prompt.images):
        return "the runs started from different prompts"
    return None
