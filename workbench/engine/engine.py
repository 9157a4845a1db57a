"""The engine: one model, one prefix tree, and a step that serves every waiting request."""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import perf_counter
from typing import Concatenate, ParamSpec, Self, TypeVar

from cachetools import LRUCache

from workbench.engine.batching import BatchBuilder
from workbench.engine.request import Pass, Request
from workbench.engine.scheduler import Work, resident_ends, schedule
from workbench.engine.sharing import EvictionLog, Sharing, lay_out
from workbench.engine.tree import Node, PrefixTree
from workbench.errors import ContextError, ModelError, WorkbenchError, check_integer, describe
from workbench.model.loading import Model
from workbench.model.pool import default_capacity
from workbench.model.runner import Batch, Forward
from workbench.sampling.prediction import Prediction

STEP_TOKENS = 512
_PREDICTION_CACHE_BYTES = 64 << 20
_MOST_PREDICTIONS = 4096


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
        with engine._lock:
            if engine._busy:
                raise ModelError("the engine was called from inside its own forward pass")
            try:
                engine._busy = True
                if engine._torn:
                    engine.tree.repair()
                    engine._reset_caches()
                engine._torn = True
                result = method(engine, *args, **kwargs)
                engine._torn = False
            finally:
                engine._busy = False
        return result

    return holding


class Engine:
    """Serves requests in batches, and keeps what it computes for as long as the pool has room."""

    def __init__(
        self, model: Model, *, kv_tokens: int | None = None, step_tokens: int = STEP_TOKENS
    ) -> None:
        self.name, self.vocab, self.runner = model.name, model.vocab, model.runner
        self._identity = model.identity
        self.context_length = model.context_length
        self.step_tokens = check_integer("step_tokens", step_tokens, minimum=1)
        """The most tokens in one forward pass. A longer prompt runs in chunks."""
        if kv_tokens is None:
            kv_tokens = default_capacity(self.runner.bytes_per_token, self.runner.device)
        self.tree = PrefixTree(check_integer("kv_tokens", kv_tokens, minimum=1))
        self.runner.reserve(self.tree.capacity)
        self.max_length = min(self.context_length, self.tree.capacity)
        """The most tokens in one sequence."""
        self._waiting: list[Request] = []
        self._evictions = EvictionLog()
        self._lock = threading.RLock()
        self._busy = self._torn = False
        self._reset_caches()

    def _reset_caches(self) -> None:
        self._batches = BatchBuilder(self.tree)
        # Recent logits, so that backtracking, or asking again at a fork, needs no pass.
        rows = min(max(1, _PREDICTION_CACHE_BYTES // (4 * len(self.vocab))), _MOST_PREDICTIONS)
        self._predictions: LRUCache[Node, Prediction] = LRUCache(rows)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __fingerprint__(self) -> object:
        return self._identity

    def __repr__(self) -> str:
        pool = f"{self.tree.used:,} of {self.tree.capacity:,} KV slots used"
        return f"<Engine: {self.runner.kind} runner, {pool}, {len(self._waiting)} waiting>"

    def check_length(self, length: int, what: str) -> None:
        """Raise a ContextError unless a sequence of this length fits the model and the pool."""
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

    @_exclusive
    def submit(self, request: Request) -> Request:
        """Queue a request for the next step. One that the caches can answer is done at once."""
        self.check_length(request.tip.position + 1, "the sequence")
        self.tree.touch(request.tip)
        for node in [node for node in request.wanted if node in self._predictions]:
            request.receive(node, self._predictions[node], self.vocab)
        if not request.done:
            self._waiting.append(request)
        return request

    def cancel(self, requests: Iterable[Request]) -> None:
        """Take requests out of the queue."""
        cancelled = set(requests)
        with self._lock:
            self._waiting = [request for request in self._waiting if request not in cancelled]

    def step(self) -> Pass | None:
        """Run one ragged batch of the waiting requests. Returns None if none was waiting.

        If the model fails on a request, that request ends with the error, which is raised too.
        """
        outcome = self.advance()
        if isinstance(outcome, WorkbenchError):
            raise outcome
        return outcome

    @_exclusive
    def advance(self) -> Pass | WorkbenchError | None:
        """`step`, but a failure is returned, since it may be another caller's."""
        self._waiting = [request for request in self._waiting if not request.done]
        while self._waiting:
            suspects = [request for request in self._waiting if request.suspect]
            work, evicted = schedule(self.tree, suspects[:1] or self._waiting, self.step_tokens)
            self._forget(evicted, asked=False)
            try:
                return self._pass(work, len(evicted))
            except WorkbenchError as error:
                self.tree.repair()
                self._reset_caches()
                if len(work) == 1:
                    work[0].request.error = error
                    return error
                for request, _ in work:
                    request.suspect = True
        return None

    def _pass(self, work: Sequence[Work], evicted: int) -> Pass:
        wanted = {node for request in self._waiting for node in request.wanted}
        batch, nodes = self._batches.build(work, wanted)
        started = perf_counter()
        forward = self._run(batch)
        report = Pass(len(work), sum(forward.computed), perf_counter() - started, evicted)
        self._apply(work, nodes, forward, report)
        return report

    def _run(self, batch: Batch) -> Forward:
        try:
            forward = self.runner.forward(batch)
        except WorkbenchError:
            raise
        except Exception as error:
            raise ModelError(f"{self.name} failed. {describe(error)}") from error
        if len(batch.outputs) and not forward.logits.amax(-1).abs().max() < math.inf:
            raise ModelError(f"{self.name} gave NaN or infinite logits in {self.runner.dtype}")
        return forward

    def _apply(
        self, work: Sequence[Work], nodes: list[Node], forward: Forward, report: Pass
    ) -> None:
        self.tree.commit()
        for (request, _), count in zip(work, forward.computed, strict=True):
            request.computed_tokens += count
            request.suspect = False
        # Each row is copied, so that one that is kept does not keep the whole batch.
        rows = zip(nodes, forward.logits.numpy(), strict=True)
        predictions = {node: Prediction(row.copy()) for node, row in rows}
        worked = {request for request, _ in work}
        for request in self._waiting:
            served = [node for node in request.wanted if node in predictions]
            for node in served:
                request.receive(node, predictions[node], self.vocab)
                if node in request.keeps:
                    self._predictions[node] = predictions[node]
            if served or request in worked:
                request.passes.append(report)
                report.served += 1
        self._waiting = [request for request in self._waiting if not request.done]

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
                self.advance()
            if request.error:
                raise request.error

    @_exclusive
    def evict(self, tokens: int | None = None) -> int:
        """Free the KV of this many tokens, or of all, least recently used first.

        Sequences stay valid: what they need is computed again. Returns how many were freed.
        """
        count = self.tree.used if tokens is None else tokens
        evicted = self.tree.evict(check_integer("tokens", count, minimum=0))
        self._forget(evicted, asked=True)
        return len(evicted)

    @_exclusive
    def release(self, nodes: set[Node], keep: Iterable[Node]) -> None:
        """Free the KV of these nodes, but not on the way to one of `keep`, or to any other."""
        ends = resident_ends([*keep, *(request.tip for request in self._waiting)])
        self._forget(self.tree.evict(len(nodes), keep=ends, among=nodes), asked=True)

    def _forget(self, evicted: list[Node], *, asked: bool) -> None:
        self._batches.forget(evicted)
        for node in evicted:
            self._predictions.pop(node, None)
        self._evictions.add(evicted, asked=asked)

    @_exclusive
    def sharing(self, named: Mapping[str, Sequence[int]] | None = None) -> Sharing:
        """What the pool holds, and who shares it. `named` gives sequences to look for."""
        tree, history = self.tree, (self._evictions.total, list(self._evictions.latest))
        layout = lay_out(tree, named or {})
        return Sharing(tree.capacity, tree.used, self.runner.bytes_per_token, *history, *layout)

    @_exclusive
    def check(self) -> None:
        """Check the tree against the pool's slots, and raise an IntegrityError if they differ."""
        self.tree.check()
        self._batches.check()
