"""The engine: one model and one prefix tree, which any number of threads can ask for logits."""

import functools
import gc
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from time import monotonic
from typing import Concatenate, ParamSpec, Self, TypeVar
from weakref import WeakKeyDictionary

import torch

from workbench.checks import check_integer
from workbench.engine.cache import Cache
from workbench.engine.policy import Policy
from workbench.engine.request import Pass, Request
from workbench.engine.scheduler import in_order, schedule
from workbench.engine.sharing import Sharing, describe_queue, lay_out
from workbench.engine.step import run_pass
from workbench.engine.ticket import Ticket
from workbench.engine.tree import Node, PrefixTree
from workbench.engine.turns import Turns
from workbench.errors import ContextError, InputError, ModelError, WorkbenchError, describe
from workbench.model.loading import Model
from workbench.model.pool import default_capacity, return_memory
from workbench.model.runner import ClosedRunner, Runner, is_out_of_memory
from workbench.sampling.prediction import Prediction
from workbench.text.images import ImageEncoder

STEP_TOKENS = 512
_PLACE_KEPT_SECONDS = 0.5

P = ParamSpec("P")
T = TypeVar("T")


def _exclusive(
    method: Callable[Concatenate["Engine", P], T],
) -> Callable[Concatenate["Engine", P], T]:
    """Hold the engine during the method. If the last holder was cut short, mend what it left.

    This is no context manager, since an interrupt can come between one's body and its exit.
    """

    @functools.wraps(method)
    def holding(engine: "Engine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        engine._refuse_nesting()
        try:
            with engine._lock:
                try:
                    engine._holder = threading.get_ident()
                    if engine._torn:
                        engine._cache.repair()
                    engine._torn = True
                    result = method(engine, *args, **kwargs)
                    engine._torn = False
                finally:
                    engine._holder = None
        finally:
            engine._turns.wake()
        return result

    return holding


class Engine:
    """Serves requests in batches, and keeps what it computes for as long as the pool has room.

    It has no thread of its own: a pass is run by one of the threads that wait for it.
    """

    def __init__(
        self,
        model: Model,
        *,
        kv_tokens: int | None = None,
        step_tokens: int = STEP_TOKENS,
        swap_tokens: int | None = None,
    ) -> None:
        self.name, self.vocab, self.identity = model.name, model.vocab, model.identity
        self.context_length, self.images = model.context_length, model.images
        self.step_tokens = check_integer("step_tokens", step_tokens, minimum=1)
        """The most tokens in one forward pass. A longer prompt runs in chunks."""
        runner = model.runner
        if kv_tokens is None:
            kv_tokens = default_capacity(runner.bytes_per_token, runner.device)
        if swap_tokens is None:
            swap_tokens = default_capacity(runner.bytes_per_token, torch.device("cpu")) // 2
        capacity = check_integer("kv_tokens", kv_tokens, minimum=1)
        swap_tokens = check_integer("swap_tokens", swap_tokens, minimum=0)
        self._cache = Cache(runner, capacity, swap_tokens, len(self.vocab))
        runner.reserve(capacity)
        self.max_length = min(self.context_length, capacity)
        """The most tokens in one sequence."""
        self.steps = 0
        """How many passes it has run or tried."""
        self.closed = False
        self._policy = Policy()
        self._requests: dict[Request, None] = {}
        """Each change to it is one atomic call, so that queueing never waits for a pass."""
        self.tickets: WeakKeyDictionary[Ticket, None] = WeakKeyDictionary()
        """Of the runs that use it, also while they are between two requests."""
        self._lock, self._turns = threading.RLock(), Turns()
        self._holder: int | None = None
        self._torn = False

    @property
    def runner(self) -> Runner:
        return self._cache.runner

    @property
    def tree(self) -> PrefixTree:
        return self._cache.tree

    @property
    def policy(self) -> Policy:
        """Decides who goes first. It can be replaced at any time."""
        return self._policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        if not isinstance(policy, Policy):
            raise InputError(f"a policy is an instance of wb.Policy, not {policy!r:.80}")
        self._policy = policy

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __fingerprint__(self) -> object:
        self.identity.check_unchanged(self.name)
        return self.identity.weights, self.identity.rest, self.vocab

    def __repr__(self) -> str:
        pool = f"{self.tree.used:,} of {self.tree.capacity:,} KV slots used"
        state = "closed" if self.closed else f"{pool}, {len(self._open_requests())} waiting"
        return f"<Engine: {self.runner.kind} runner, {state}>"

    def check_open(self) -> None:
        if self.closed:
            raise ModelError(f"{self.name} has been closed; load it again")

    def check_length(self, length: int, what: str) -> None:
        """Raise a ContextError unless a sequence of this length fits the model and the pool."""
        self.check_open()
        if length > self.context_length:
            raise ContextError(
                f"{what} has {length} tokens, but the context of {self.name} "
                f"holds {self.context_length}"
            )
        if length > self.tree.capacity:
            raise ContextError(
                f"{what} has {length} tokens, but the KV pool holds {self.tree.capacity}; "
                "load the model with a larger kv_tokens"
            )

    def _refuse_nesting(self) -> None:
        if self._holder == threading.get_ident():
            raise ModelError("the engine was called from inside its own forward pass")

    def submit(self, request: Request) -> Request:
        """Queue a request for the next step. One that the caches can answer is done at once."""
        self._refuse_nesting()
        self.check_length(request.tip.position + 1, "the sequence")
        self.tree.touch(request.tip)
        for node in list(request.wanted):
            if (prediction := self._cache.prediction(node)) is not None:
                request.receive(node, prediction, self.vocab)
        if not request.done:
            self._requests[request] = None
        return request

    def cancel(self, requests: Iterable[Request]) -> None:
        """Take requests out of the queue."""
        for request in requests:
            self._requests.pop(request, None)

    def _open_requests(self) -> list[Request]:
        return [request for request in list(self._requests) if not request.done]

    def complete(self, requests: Sequence[Request]) -> None:
        """Submit the requests and step until they are done. None stays queued after an error."""
        try:
            for request in requests:
                self.submit(request)
            self.wait_for(requests)
        except BaseException:
            self.cancel(requests)
            raise

    def wait_for(self, requests: Sequence[Request]) -> None:
        """Step until requests that were submitted are done, and raise the error of any."""
        for request in requests:
            while not request.done:
                self.share_step([request])
            if request.error:
                raise request.error

    def share_step(self, requests: Sequence[Request]) -> None:
        """Return after the next step, whichever thread runs it, or once the requests are done."""
        self._refuse_nesting()
        steps, turns = self.steps, self._turns
        turns.arrive(threading.get_ident())
        while True:
            alarm = turns.alarm()
            if self.steps != steps or all(request.done for request in requests):
                return
            if self._holder is None and not turns.worth_waiting:
                self._step_unless_past(steps)
                return
            turns.sleep(alarm)

    @_exclusive
    def _step_unless_past(self, steps: int) -> None:
        if self.steps == steps:
            self._step(self._between_rounds())

    def _between_rounds(self) -> list[Request]:
        """The last requests of the runs whose threads are about to ask again."""
        me, since = threading.get_ident(), monotonic() - _PLACE_KEPT_SECONDS
        rounds = (ticket.latest for ticket in self._live_tickets() if ticket.served_at > since)
        away = (own for own in rounds if all(r.thread != me and not r.wanted for r in own))
        return [request for own in away for request in own]

    def _live_tickets(self) -> set[Ticket]:
        return {ticket for reference in self.tickets.keyrefs() if (ticket := reference())}

    @_exclusive
    def step(self) -> Pass | None:
        """Run one ragged batch of the waiting requests. Returns None if none was waiting.

        If the model fails on a request, that request ends with the error, which is raised too.
        """
        outcome = self._step()
        if isinstance(outcome, WorkbenchError):
            raise outcome
        return outcome

    def _step(self, away: Sequence[Request] = ()) -> Pass | WorkbenchError | None:
        """A failure goes to the request that it happens on, and is returned."""
        try:
            while requests := self._open_requests():
                # Those that were in a pass that failed run alone, which shows whose fault it was.
                tried = [request for request in requests if request.suspect][:1]
                try:
                    self.check_open()
                    queue = in_order(self._policy, [*requests, *away])
                    ordered = [request for own in queue.values() for request in own]
                    ordered = [*tried, *(request for request in ordered if request not in tried)]
                    evicted = self._cache.evictions.total
                    budget = self.step_tokens
                    work = schedule(self._cache, self._policy, ordered, budget, alone=bool(tried))
                    if not work:  # the pool is kept for those that are away
                        self._turns.expect({request.thread for request in away}, math.inf)
                        return None
                    tried = [item.request for item in work]
                    evicted = self._cache.evictions.total - evicted
                    report, served = run_pass(self._cache, work, queue, self.vocab, evicted)
                except Exception as cause:
                    if error := self._recover(cause, tried or requests[:1]):
                        return error
                else:
                    self._turns.expect({r.thread for r in served}, report.forward_seconds)
                    return report
            return None
        finally:
            self.steps += 1
            self.cancel([request for request in list(self._requests) if request.done])

    def _recover(self, cause: Exception, tried: list[Request]) -> WorkbenchError | None:
        """Gives the error, once it is clear whose it is."""
        self._cache.repair()
        if short := is_out_of_memory(cause):  # the slots that are freed need no new memory
            self._cache.evict(self.tree.used, "full", keep=[r.tip for r in self._open_requests()])
        if len(tried) > 1:
            for request in tried:
                request.suspect = True
            return None
        if isinstance(cause, WorkbenchError):
            error = cause
        else:
            advice = "ran out of memory; a smaller kv_tokens or step_tokens needs less"
            error = ModelError(f"{self.name} {advice if short else 'failed'}. {describe(cause)}")
            error.__cause__ = cause
        tried[0].error = error
        return error

    @_exclusive
    def evict(self, tokens: int | None = None) -> int:
        """Free the KV of this many tokens, or of all, least recently used first.

        Sequences stay valid: what they need is computed again. Returns how many were freed.
        """
        count = self.tree.used if tokens is None else tokens
        return self._cache.evict(check_integer("tokens", count, minimum=0), "asked")

    @_exclusive
    def release(self, nodes: set[Node], keep: Iterable[Node]) -> None:
        """Free the KV of these nodes, but not on the way to one of `keep`, or to any other."""
        keep = [*keep, *(request.tip for request in self._open_requests())]
        self._cache.evict(len(nodes), "asked", keep=keep, among=nodes)

    @_exclusive
    def read(self, nodes: Sequence[Node]) -> tuple[torch.Tensor, Prediction]:
        """A host copy of the KV of the end of a path, a row a node; and what follows its last.

        Whatever is not in the pool is computed first.
        """
        self.check_open()
        tip = nodes[-1]
        prediction = self._cache.prediction(tip)
        while tip.slot is None or prediction is None:
            request = Request([tip], ticket=Ticket("a copy of KV", math.inf))
            try:
                self._requests[request] = None
                while not request.done:
                    self._step()
            finally:
                self.cancel([request])
            (prediction,) = request.predictions()
        return self._cache.read(nodes), prediction

    @_exclusive
    def adopt(
        self, nodes: Sequence[Node], kv: torch.Tensor, known: Mapping[Node, Prediction]
    ) -> None:
        """Take KV that was read earlier, parents first. What the pool lacks room for is swapped."""
        self.check_open()
        cache, rows = self._cache, [row for row, node in enumerate(nodes) if node.slot is None]
        cache.hold_on_host([nodes[row] for row in rows], kv[rows])
        keep = [*nodes, *(request.tip for request in self._open_requests())]
        cache.evict(len(rows) - self.tree.free, "full", keep=keep)
        cache.place([nodes[row] for row in rows[: self.tree.free]])
        cache.commit()
        for node, prediction in known.items():
            if node.slot is not None:  # or the entry would keep its KV in host memory
                cache.remember(node, prediction)

    @_exclusive
    def sharing(self, named: Mapping[str, Sequence[Hashable]] | None = None) -> Sharing:
        """What the pool holds, who shares it, and who waits. `named` has sequences to look for."""
        self.check_open()
        tree, cache = self.tree, self._cache
        sizes = tree.capacity, tree.used, len(cache.swapped), self.runner.bytes_per_token
        history = cache.evictions.total, list(cache.evictions.latest)
        tickets = self._live_tickets() | {request.ticket for request in self._open_requests()}
        queue = describe_queue(tickets)
        return Sharing(*sizes, *history, queue, *lay_out(tree, named or {}))

    @_exclusive
    def check(self) -> None:
        """Check the tree against the pool's slots, and raise an IntegrityError if they differ."""
        self._cache.check()

    @_exclusive
    def close(self) -> None:
        """Free the weights and all KV. Requests that are waiting end with an error."""
        self.closed, self.identity = True, replace(self.identity, rest=None)
        self.images = ImageEncoder(f"{self.name} has been closed; load it again")
        for node in self.tree.nodes():  # sequences that are still about must not hold any
            node.host_kv = node.score = None
        self._cache = Cache(ClosedRunner(self.runner), self.tree.capacity, 0, len(self.vocab))
        while self._step():
            pass
        gc.collect()
        return_memory(self.runner.device)
