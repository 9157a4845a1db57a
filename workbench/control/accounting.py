"""What a round of a run has cost."""

from collections import Counter
from collections.abc import Iterable, Mapping

from workbench.control.shared import Shared
from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.engine.ticket import Ticket
from workbench.engine.tree import Node
from workbench.trace.records import QueueRecord, StepRecord

Round = Mapping[Engine, list[Request]]


class Accounts:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self.met: dict[Engine, set[Node]] = {}
        """The nodes whose KV the run has used."""
        self.alone = False
        """Whether the run steps the engines itself, and so has its watch going in their passes."""

    def settle(self, by_engine: Round, tickets: Iterable[Ticket]) -> StepRecord:
        """Add a round's requests to the usage, and describe the round."""
        shared, newly_met = self._shared, self._meet(by_engine)
        requests = [request for own in by_engine.values() for request in own]
        usage, watch = shared.usage, shared.stopwatch
        passes = {one for request in requests for one in request.passes}
        computed = sum(request.computed_tokens for request in requests)
        served = [request for request in requests if not request.wanted]
        usage.computed_tokens += computed
        usage.cached_tokens += max(0, newly_met - computed)
        usage.forward_passes += len(passes)
        share = sum(one.forward_seconds / one.served for r in requests for one in r.passes)
        if self.alone:
            watch.transfer(share, "scheduling", "forward")
        else:
            watch.add(share, "forward")
        reused = max(0, sum(request.tip.position + 1 for request in served) - computed)
        overlapped, shared.overlapped_seconds = shared.overlapped_seconds, 0.0
        evicted = sum(one.evicted_tokens for one in passes)
        counts = len(requests), len(passes), computed, reused
        queue = _queue_record(requests, tickets)
        return StepRecord(*counts, watch.lap(), overlapped, evicted, queue)

    def _meet(self, by_engine: Round) -> int:
        """Note the nodes on the way to the served requests, and say how many are new."""
        count = 0
        for engine, requests in by_engine.items():
            met = self.met.setdefault(engine, set())
            for node in (request.tip for request in requests if not request.wanted):
                while node.position >= 0 and node not in met:
                    met.add(node)
                    node, count = node.parent, count + 1
        return count


def _queue_record(requests: list[Request], tickets: Iterable[Ticket]) -> QueueRecord | None:
    tally: Counter[str] = Counter()
    for ticket in tickets:
        if ticket.tally:
            taken, ticket.tally = ticket.tally, Counter()
            tally.update(dict(taken))
    queues = next((r.passes[-1].queues for r in reversed(requests) if r.passes), (1, 0, 0))
    return QueueRecord(*queues, **tally) if tally or queues != (1, 0, 0) else None
