"""Formatting of numbers and text, shared by the views."""

import base64
import json
import math
from functools import lru_cache
from typing import Any

from workbench.sampling.stopping import FinishReason
from workbench.steering import Steering, describe_steering, digest_of
from workbench.text.images import ImageNote
from workbench.trace.records import Output, TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import guesses_used, printable

Json = dict[str, Any]

MIN_LOGPROB = -8.0
"""The end of the colour scale."""
APPROXIMATE = "The prompt's KV was shifted, so its tokens alone would give other probabilities."


def to_json(data: Json) -> str:
    return json.dumps(data, allow_nan=False, separators=(",", ":"))


def number(value: float) -> float | None:
    """Round to four significant digits. JSON has no NaN or infinity, so those become None."""
    return float(f"{value:.4g}") + 0.0 if math.isfinite(value) else None


def share(value: float) -> float | None:
    """Round a probability as `number` does, but never up to 1: that means nothing was lost."""
    return 1.0 if value > 1 - 1e-9 else number(min(value, 0.9999))


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def shorten(text: str, limit: int) -> str:
    """Printable text of at most `limit` characters and an ellipsis."""
    text = printable(text[: limit + 1])
    return text if len(text) <= limit else text[:limit] + "…"


def logprob_colour(logprob: float) -> str | None:
    """A token's CSS background, stronger the less likely it is. None for NaN.

    It has one hue, which suits any colour vision and either theme.
    """
    if math.isnan(logprob):
        return None
    strength = min(1.0, abs(logprob / MIN_LOGPROB))
    return f"rgba(240,130,20,{0.55 * strength:.2f})"


def annotation(value: float | str) -> str:
    return shorten(value, 60) if isinstance(value, str) else f"{value:z.4g}"


def image(note: ImageNote) -> dict[str, str]:
    """The `img` attributes of an image's thumbnail."""
    source = f"data:image/jpeg;base64,{base64.b64encode(note.thumbnail).decode()}"
    return {"src": source, "alt": f"an image of {note.width} by {note.height}"}


def ending(run: Run, output: Output) -> str:
    """The label for how an output ended: its finish reason, "pruned" or "open"."""
    if output.pruned:
        return "pruned"
    unfinished = run.paused and output.finish_reason == FinishReason.CANCELLED
    return "open" if unfinished else output.finish_reason.value


def kind(record: TokenRecord) -> str:
    """A token's kind, in which one that a search took is told from other forced ones."""
    return "taken" if record.kind == TokenKind.FORCED and record.taken else record.kind.value


def steering(record: TokenRecord) -> str | None:
    """The steering that a token was predicted under. Two of one length differ in their digest."""
    return None if record.steering is None else _steering_label(record.steering)


@lru_cache(64)  # most tokens of a run have the same one, and its lengths take time
def _steering_label(own: Steering) -> str:
    return f"{shorten(describe_steering(own), 120)} ({digest_of(own)[:6]})"


def kept_share(record: TokenRecord) -> float:
    """The model's probability of what could come. Forcing a token is a mask that allows one."""
    forced = not record.is_choice and record.kind in (TokenKind.FORCED, TokenKind.CHOSEN)
    return math.exp(record.logprob) if forced else record.mask_kept


def header_facts(run: Run) -> list[str]:
    usage = run.usage
    branches = "1 branch" if len(run.outputs) == 1 else f"{len(run.outputs):,} branches"
    taken = sum(record.taken for record in run.records) if usage.forced_tokens else 0
    counts = {"sampled": usage.sampled_tokens, "forced": max(0, usage.forced_tokens - taken)}
    if taken:
        counts = {name: n for name, n in {"taken by a search": taken, **counts}.items() if n}
    return [
        *([f"{bits} weights"] if (bits := run.environment.get("quantize")) else []),
        *(["with an adapter"] if "adapter" in run.environment else []),
        f"{branches}, {len(run.pruned):,} pruned" if run.pruned else branches,
        ", ".join(f"{count:,} {name}" for name, count in counts.items()),
        *([guesses_used(usage)] if usage.guessed_tokens else []),
        f"{math.floor(100 * usage.kv_reused)}% of KV reused",
        duration(usage.seconds),
        f"seed {run.seed}",
    ]
