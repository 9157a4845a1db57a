"""A run's place in an engine's queues."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from workbench.engine.request import Request

State = Literal["waiting", "running", "swapped"]

_numbers = itertools.count()


class Ticket:
    """All the requests of one run carry the same. A `Policy` reads it, and the engine writes it."""

    def __init__(self, name: str = "a sequence", priority: float = 0) -> None:
        self.name, self.priority = name, priority
        self.number = next(_numbers)
        """Counts up in the order of arrival."""
        self.state: State = "waiting"
        self.sequences = self.tokens = 0
        """How many sequences it last asked about, and the length of the longest."""
        self.idle_steps = 0
        """The passes that have gone by since one completed a request of its own."""
        self.answers = 0
        """How many of its requests the passes have completed."""
        self.preemptions = 0
        self.latest: Sequence[Request] = ()
        """The requests of its last round, whose KV it will want again."""
        self.served_at = 0.0
        self.tally: Counter[str] = Counter()
        """What has happened to it since its run last looked, by the names in a `QueueRecord`."""

    def __repr__(self) -> str:
        return f"<Ticket {self.name}: {self.state}, priority {self.priority:g}>"
