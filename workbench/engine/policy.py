"""The scheduling policy. Subclass it, and set `lm.engine.policy`."""

from collections.abc import Sequence

from workbench.checks import check_flag, check_integer
from workbench.engine.request import Ticket


class Policy:
    """Orders the runs before each pass: by priority, and among equals by arrival.

    So that none starves, every `patience` passes the run that has been left out the longest goes
    before all, for `turn` of its requests. A policy decides when a token is written, never which.
    """

    # These serve a subclass whose __init__ does not call this one.
    swap, patience, turn = True, 64, 16
    _boosted: Ticket | None = None
    _boost_ends_at = _steps_since_boost = 0

    def __init__(self, *, swap: bool = swap, patience: int = patience, turn: int = turn) -> None:
        self.swap = check_flag("swap", swap, or_none=True)
        self.patience = check_integer("patience", patience, minimum=1)
        self.turn = check_integer("turn", turn, minimum=1)

    def order(self, tickets: Sequence[Ticket]) -> Sequence[Ticket]:
        """Called before each pass. The first get its tokens and KV; the last are preempted."""
        if self._boosted and (
            self._boosted.answers >= self._boost_ends_at or self._boosted not in tickets
        ):
            self._boosted, self._steps_since_boost = None, 0
        if self._boosted is None:
            self._steps_since_boost += 1
            longest = max(tickets, key=lambda ticket: (ticket.idle_steps, -ticket.number))
            if min(longest.idle_steps, self._steps_since_boost) >= self.patience:
                self._boosted, self._boost_ends_at = longest, longest.answers + self.turn
        return sorted(tickets, key=lambda t: (t is not self._boosted, -t.priority, t.number))

    def swaps(self, ticket: Ticket, tokens: int) -> bool:
        """Whether a preempted run's KV goes to host memory. If not, it is computed again."""
        return self.swap
