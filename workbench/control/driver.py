"""The driver: runs a run's coroutines in fixed rounds, above the engines that serve them."""

import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from workbench.control.branch import Branch
from workbench.control.options import Limits, RunOptions, check_flag
from workbench.control.printing import copying_prints
from workbench.control.shared import Shared
from workbench.control.tasks import ModelCall, gather
from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.engine.tree import Node
from workbench.errors import InputError, WorkbenchError, check_integer, describe
from workbench.sampling.stopping import FinishReason
from workbench.text.decoder import to_text
from workbench.text.prompt import Prompt, encode_prompt
from workbench.trace.records import StepRecord
from workbench.trace.run import Run
from workbench.trace.summary import headline, printable

_LIVE_CHARACTERS = 1000

Body = Callable[[Branch], Awaitable[Any]]
"""What runs on each of the `n` branches that start from the prompt."""


class Driver:
    """One run in progress. Call `step`, under `aborting`, until there is a `run`."""

    def __init__(self, engine: Engine, prompt: Prompt, body: Body, options: RunOptions) -> None:
        count = check_integer("n", options.get("n", 1), minimum=1)
        seed, limits = options.get("seed"), options.get("limits", Limits())
        seed = secrets.randbits(32) if seed is None else check_integer("seed", seed, minimum=0)
        if not isinstance(limits, Limits):
            raise InputError(f"limits must be a wb.Limits, not {limits!r:.80}")
        self.shared = Shared(seed, limits, trace=check_flag("trace", options.get("trace", True)))
        self.shared.check_room(count)
        with self.shared.stopwatch.phase("scheduling"):
            first = Branch(self.shared, engine, encode_prompt(engine.vocab, prompt), (0,))
            self.roots = [first, *(first.fork((ordinal,)) for ordinal in range(1, count))]
        self.results: list[Any] = []
        """What the body returned on each of the roots."""
        self.run: Run | None = None
        self._body = body
        self._started = False
        self._requests: list[Request] = []
        self._met: set[Node] = set()

    async def _main(self) -> None:
        self.results = await gather(*map(self._body, self.roots))

    def step(self) -> None:
        """One round: every task acts, the engines serve them in one batch, and tokens are drawn."""
        shared, watch = self.shared, self.shared.stopwatch
        with watch.phase("scheduling"):
            if not self._started:
                shared.tasks.start(self._main())
                self._started = True
            with watch.phase("controller"), copying_prints(shared.prints.append):
                calls = shared.tasks.run()
            if calls:
                self._serve(calls)
                with watch.phase("sampling"):
                    shared.tasks.answer()
                step = self._account()
                if shared.recorder:
                    shared.recorder.steps.append(step)
        if not calls:
            self._finish(FinishReason.STOP, None)

    def _serve(self, calls: list[ModelCall[Any]]) -> None:
        by_engine: dict[Engine, list[Request]] = {}
        for call in calls:
            by_engine.setdefault(call.engine, []).extend(call.requests)
            if call.before_pass:
                call.before_pass()
        for engine, requests in by_engine.items():
            self._requests += requests
            engine.complete(requests)

    def _account(self) -> StepRecord:
        """Add the round's requests to the usage, and describe the round."""
        requests, self._requests = self._requests, []
        usage, watch = self.shared.usage, self.shared.stopwatch
        passes = {one for request in requests for one in request.passes}
        computed = sum(request.computed_tokens for request in requests)
        served = [request for request in requests if not request.wanted]
        known = len(self._met)
        for request in served:
            node = request.tip
            while node.position >= 0 and node not in self._met:
                self._met.add(node)
                node = node.parent
        usage.computed_tokens += computed
        usage.cached_tokens += max(0, len(self._met) - known - computed)
        usage.forward_passes += len(passes)
        watch.transfer(sum(one.forward_seconds for one in passes), "scheduling", "forward")
        reused = max(0, sum(request.tip.position + 1 for request in served) - computed)
        overlapped, self.shared.overlapped_seconds = self.shared.overlapped_seconds, 0.0
        return StepRecord(len(requests), len(passes), computed, reused, watch.lap(), overlapped)

    def describe(self) -> str:
        """The state of the run in words, with the end of the first branch's text."""
        shared, first = self.shared, self.roots[0]
        shared.usage.seconds = shared.stopwatch.total()
        text = to_text(first.data[first.marks[0].offset :])
        heading = headline(first.engine.name, shared.usage, len(shared.branches))
        return printable(f"{heading}\n{text[-_LIVE_CHARACTERS:]}")

    @contextmanager
    def aborting(self) -> Iterator[None]:
        """If anything is raised inside, end the run with what it has so far."""
        try:
            yield
        except BaseException as cause:
            self._abort(cause)
            raise

    def _abort(self, cause: BaseException) -> None:
        if self.run is not None:
            return
        if self._started:
            self.shared.tasks.cancel([self.shared.tasks.root])
        if not isinstance(cause, Exception):
            self._finish(FinishReason.CANCELLED, None)
        else:
            known = isinstance(cause, WorkbenchError)
            self._finish(FinishReason.ERROR, str(cause) if known else describe(cause))

    def _finish(self, reason: FinishReason, error: str | None) -> None:
        """Make the Run. `reason` goes to the branches that have none of their own."""
        shared, recorder = self.shared, self.shared.recorder
        shared.ended = True
        with shared.stopwatch.phase("recording"):
            roots = set(self.roots)
            branches = sorted(shared.branches, key=lambda b: (b.path[0], b not in roots, b.path))
            outputs = [b.output(b.marks[0], b.finish or reason) for b in branches]
            if recorder:
                ends = (output.last_record for output in outputs)
                recorder.settle_backtracking(end for end in ends if end is not None)
        step = self._account()
        shared.usage.seconds = shared.stopwatch.total()
        run = Run(self.roots[0].engine.name, shared.seed, outputs, shared.usage, shared.variables)
        run.error, run.traced = error, recorder is not None
        if recorder:
            recorder.add_last_step(step)
            run.records, run.step_records = recorder.tokens, recorder.steps
            run.printed = recorder.printed
        self.run = run
