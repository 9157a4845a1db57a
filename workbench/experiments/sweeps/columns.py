"""The columns that every sweep's table has."""

from workbench.errors import InputError

LABELS = ("model", "strategy", "family", "prompt", "prompt_id", "seed")
TEXTS = ("text", "finish_reason", "error")
MEASURES = (
    "tokens",
    "logprob",
    "perplexity",
    "valid",
    "mask_loss",
    "forward_passes",
    "model_tokens",
    "seconds",
)
"""A folder stores `TEXTS` and these under their names, so the names are part of its format."""


def check_column_name(name: object, what: str, *, may_replace: bool = False) -> str:
    """Refuse a name that a built-in column has. With `may_replace`, a measure's is allowed."""
    if not isinstance(name, str) or not name:
        raise InputError(f"{what} needs a name, not {name!r:.80}")
    if name in (*LABELS, *TEXTS, *(() if may_replace else MEASURES)):
        raise InputError(f"{what} cannot be called {name!r}, since the table has such a column")
    return name
