"""Speculation in the engine: a pass with few rows also runs the tokens that may come next.

Their logits go into the cache like any others. If a run then draws a guessed token, its next
request is answered from there, and needs no pass. Nothing else changes for the run.
"""

from collections.abc import Sequence

from workbench.engine.request import Request

MAX_ROWS = 8
"""Up to about here a pass is bound by reading the weights, so a further row costs little."""


def add_guesses(requests: Sequence[Request], step_tokens: int, capacity: int) -> None:
    """Share the rows that the pass has to spare among its requests. A guess preempts nobody."""
    if 2 * len(requests) > MAX_ROWS or not any(request.guess for request in requests):
        return
    rows = min(MAX_ROWS, step_tokens) - sum(map(_rows_for, requests))
    slots = capacity - sum(request.tip.position + 1 for request in requests)
    each = min(rows, slots) // len(requests)
    for request in requests if each > 0 else ():
        guess, request.guess = request.guess, None
        if guess and not request.done:
            request.add_guesses(guess(each))


def _rows_for(request: Request) -> int:
    """How many rows it needs, counted no further than `MAX_ROWS`."""
    node, missing = request.tip, 0
    while node.slot is None and missing < MAX_ROWS:
        node, missing = node.parent, missing + 1
    return max(missing, len(request.wanted))
