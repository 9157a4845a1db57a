"""Metering a run: the tokens, passes and seconds of each round."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from workbench.engine.engine import Engine
from workbench.engine.request import NestedCost, Request, Ticket
from workbench.engine.tree import Node
from workbench.generation.run_state import RunState
from workbench.trace.records import QueueRecord, StepRecord

T = TypeVar("T")


class UsageMeter:
    """Adds what the engines did for a run to its `Usage`, round by round."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self.nested = NestedCost()
        self.nodes: dict[Engine, set[Node]] = {}
        """The nodes whose KV the run has used."""
        self._guesses: set[Node] = set()
        """Those that were computed for the run, and that it has not come to."""
        self.model_rounds = 0
        """The passes that the run needs by itself, were there no cache and no chunking."""
        self.blocking = False
        """True if the run's own caller waits for its passes, so its stopwatch includes them."""

    def end_round(
        self, by_engine: Mapping[Engine, list[Request]], tickets: Iterable[Ticket]
    ) -> StepRecord:
        """Add a round's requests, and its program's own `lm` calls, to the usage."""
        usage, watch = self._run.usage, self._run.stopwatch
        requests = [request for own in by_engine.values() for request in own]
        served = {e: [r.asked for r in own if not r.wanted] for e, own in by_engine.items()}
        asked = [*served.items(), *_drain(self.nested.rounds)]
        nested = list(_drain(self.nested.passes))
        passes = {one for request in requests for one in request.passes}
        passes.update(one for one, _, _ in nested)
        own_tokens = sum(request.computed_tokens for request in requests)
        nested_tokens = sum(tokens for _, tokens, _ in nested)
        computed = own_tokens + nested_tokens

        self.model_rounds += len(asked)
        usage.computed_tokens += computed
        usage.recomputed_tokens += sum(request.recomputed_tokens for request in requests)
        usage.recomputed_tokens += sum(again for _, _, again in nested)
        usage.unshared_tokens += nested_tokens
        new = [node for one in asked for node in self._add_paths(*one)]
        guesses = {node for r in requests if not r.wanted for node in r.guesses}
        used = self._guesses.intersection(new)
        self._guesses -= used
        self._guesses |= guesses
        usage.guessed_tokens += len(guesses)
        usage.used_guesses += len(used)
        usage.cached_tokens += max(0, len(new) - len(used) - max(0, computed - len(guesses)))
        usage.forward_passes += len(passes)
        share = sum(one.forward_seconds / one.served for r in requests for one in r.passes)
        if self.blocking:
            watch.transfer(share, "scheduling", "forward")
        else:
            watch.add(share, "forward")

        needed = sum(tip.position + 1 for tips in served.values() for tip in tips)
        counts = len(requests), len(passes), computed, max(0, needed + len(guesses) - own_tokens)
        overlapped, watch.overlapped = watch.overlapped, 0.0
        evicted = sum(one.evicted_tokens for one in passes)
        queue = _queue_record(requests, tickets)
        return StepRecord(*counts, watch.lap(), overlapped, evicted, queue)

    def _add_paths(self, engine: Engine, tips: Iterable[Node]) -> Iterator[Node]:
        """Add the paths to these nodes to `nodes`, and give the nodes that were not there yet."""
        known = self.nodes.setdefault(engine, set())
        for node in tips:
            while node.position >= 0 and node not in known:
                known.add(node)
                yield node
                node = node.parent

    def release(self) -> None:
        self.nodes, self._guesses = {}, set()


def _drain(log: deque[T]) -> Iterator[T]:
    """Take the entries out one by one, since another thread may be adding some."""
    while log:
        yield log.popleft()


def _queue_record(requests: list[Request], tickets: Iterable[Ticket]) -> QueueRecord | None:
    tally: Counter[str] = Counter()
    for ticket in tickets:
        if ticket.tally:
            taken, ticket.tally = ticket.tally, Counter()
            tally.update(dict(taken))
    queues = next((r.passes[-1].queues for r in reversed(requests) if r.passes), (1, 0, 0))
    return QueueRecord(*queues, **tally) if tally or queues != (1, 0, 0) else None
