"""Speculation in the engine: a pass with few rows also runs the tokens that may come next.

Their logits go into the cache like any others. If a run then draws a guessed token, its next
request is answered from there, and needs no pass. Nothing else changes for the run.
"""

from collections.abc import Callable, Sequence

from workbench.engine.request import Request, Ticket

MAX_ROWS = 8
"""Up to about here a pass is bound by reading the weights, so a further row costs little."""


def add_guesses(
    requests: Sequence[Request], runs: Callable[[], set[Ticket]], step_tokens: int, capacity: int
) -> None:
    """Share the rows that the pass has to spare among its requests, unless the pool is tight.

    A run whose guesses are being used has no request, and so nothing would keep its KV.
    """
    if 2 * len(requests) > MAX_ROWS or not any(request.guess for request in requests):
        return
    tickets = runs() | {request.ticket for request in requests}
    if sum(one.sequences * (one.tokens + MAX_ROWS) for one in tickets) > capacity:
        return
    each = (min(MAX_ROWS, step_tokens) - sum(map(_rows_for, requests))) // len(requests)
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
