"""The engine as any number of threads share it, and as it survives an interrupt at any point.

It has no thread of its own: one of the threads that wait runs the next pass, for all of them.
An interrupt can leave a `Condition` locked for good, so waiting uses single calls into C alone.
"""

import contextlib
import functools
import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from time import monotonic, perf_counter
from typing import Any, Concatenate, ParamSpec, TypeVar

from workbench.engine.engine import Engine
from workbench.engine.request import Pass, Request
from workbench.engine.tree import Key, Node, PrefixTree
from workbench.errors import ModelError, WorkbenchError
from workbench.forking import new_lock
from workbench.model.devices import device_lock
from workbench.model.loading import Model
from workbench.steering import Steering

_MAX_WAIT_SECONDS = 0.05
"""Also how soon a sleeper looks again, should an interrupt have cost it its wake-up."""
_SHARE_OF_A_PASS = 0.5
_RESERVATION_SECONDS = 0.5

P = ParamSpec("P")
T = TypeVar("T")


class StepBarrier:
    """Holds the next pass back, briefly, until the threads that the last one served ask again.

    If the first to be ready started at once, two threads would alternate, each with half a batch.
    """

    def __init__(self) -> None:
        self._expected: set[int] = set()
        self._deadline = 0.0
        self._sleepers: deque[SimpleQueue[None]] = deque()

    def expect(self, threads: set[int], pass_seconds: float) -> None:
        self._deadline = perf_counter() + min(_MAX_WAIT_SECONDS, pass_seconds * _SHARE_OF_A_PASS)
        self._expected = threads

    def arrive(self, thread: int) -> None:
        self._expected.discard(thread)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - perf_counter()) if self._expected else 0.0

    def listen(self) -> SimpleQueue[None]:
        """A queue to `sleep` on. Get it before deciding to sleep, or a `wake` can be missed."""
        signal: SimpleQueue[None] = SimpleQueue()
        self._sleepers.append(signal)
        return signal

    def sleep(self, signal: SimpleQueue[None]) -> None:
        with contextlib.suppress(Empty):
            signal.get(timeout=self.seconds_left or _MAX_WAIT_SECONDS)

    def wake(self) -> None:
        with contextlib.suppress(IndexError):
            for _ in range(len(self._sleepers)):
                self._sleepers.popleft().put(None)


class _LockedTree(PrefixTree):
    """A tree to which any thread may add nodes, also during a pass."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self._lock = new_lock()

    def child(self, parent: Node, key: Key, steering: Steering | None = None) -> Node:
        with self._lock:
            return super().child(parent, key, steering)

    def nodes(self) -> list[Node]:
        with self._lock:
            return super().nodes()


def _exclusive(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Hold the engine's lock during the method. If the last holder was cut short, repair first.

    This is no context manager, since an interrupt can come between one's body and its exit.
    """

    @functools.wraps(method)
    def locked(engine: "ThreadedEngine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        engine._refuse_reentry()
        try:
            with engine._device_lock, engine._lock:
                try:
                    engine._holder = threading.get_ident()
                    engine._repair_if_dirty()
                    engine._dirty = True
                    result = method(engine, *args, **kwargs)
                    engine._dirty = False
                finally:
                    engine._holder = None
        finally:
            engine._barrier.wake()
        return result

    return locked


class ThreadedEngine(Engine):
    """An `Engine` that any thread may call. Calls that overlap share its forward passes."""

    __fingerprint_tag__ = "Engine"
    tree_type = _LockedTree

    def __init__(self, model: Model, **sizes: Any) -> None:
        super().__init__(model, **sizes)
        self._lock, self._barrier = new_lock(), StepBarrier()
        self._device_lock = device_lock(model.runner.device)
        self._holder: int | None = None
        self._dirty = False

    step = _exclusive(Engine.step)
    evict = _exclusive(Engine.evict)
    release = _exclusive(Engine.release)
    read = _exclusive(Engine.read)
    adopt = _exclusive(Engine.adopt)
    read_checkpoints = _exclusive(Engine.read_checkpoints)
    adopt_checkpoints = _exclusive(Engine.adopt_checkpoints)
    lens = _exclusive(Engine.lens)
    final_norm = _exclusive(Engine.final_norm)
    sharing = _exclusive(Engine.sharing)
    check = _exclusive(Engine.check)
    close = _exclusive(Engine.close)
    _reload = _exclusive(Engine._reload)

    def refresh(self, *, thorough: bool = False) -> None:
        with self._device_lock:  # looking for changes reads the caller's weights
            super().refresh(thorough=thorough)

    def refresh_in_a_run(self) -> None:
        with self._device_lock:
            super().refresh_in_a_run()

    def _repair_if_dirty(self) -> None:
        if self._dirty:
            self._cache.repair()

    def _refuse_reentry(self) -> None:
        if self._holder == threading.get_ident():
            raise ModelError("the engine was called from inside its own forward pass")

    def enqueue(self, requests: Sequence[Request]) -> None:
        self._refuse_reentry()
        for request in requests:
            request.ticket.caller = threading.get_ident()
        super().enqueue(requests)

    def step_for(self, requests: Sequence[Request]) -> None:
        """Return after the next step, whichever thread runs it, or once the requests are done."""
        self._refuse_reentry()
        steps, barrier = self.steps, self._barrier
        barrier.arrive(threading.get_ident())
        while True:
            signal = barrier.listen()
            if self.steps != steps or all(request.done for request in requests):
                return
            if self._holder is None and not barrier.seconds_left:
                self._step_unless_past(steps)
                return
            barrier.sleep(signal)

    @_exclusive
    def _step_unless_past(self, steps: int) -> None:
        if self.steps == steps:
            self._step(self._reserved())

    def _step(self, reserved: Sequence[Request] = ()) -> Pass | WorkbenchError | None:
        waiting = self._open_requests()
        outcome = super()._step(reserved)
        if isinstance(outcome, Pass):
            served = {r.ticket.caller for r in waiting if r.passes[-1:] == [outcome]}
            self._barrier.expect(served, outcome.forward_seconds)
        elif outcome is None and waiting:
            self._barrier.expect({request.ticket.caller for request in reserved}, math.inf)
        return outcome

    def _reserved(self) -> list[Request]:
        """Requests whose KV must stay: each is of a run between two rounds on another thread."""
        me, since = threading.get_ident(), monotonic() - _RESERVATION_SECONDS
        recent = (t for t in self._live_tickets() if t.served_at > since and t.caller != me)
        rounds = [t.latest for t in recent]
        return [request for own in rounds if not any(r.wanted for r in own) for request in own]
