"""`Driver`: one run in progress. `loop.py` takes it through its rounds."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from workbench.engine.engine import Engine
from workbench.engine.request import NestedCost, Request, Ticket, charged_to
from workbench.errors import WorkbenchError, problem_of, warn
from workbench.generation.branch import Branch, BranchList
from workbench.generation.budget import TokenBudget
from workbench.generation.calls import ModelCall, score_forced
from workbench.generation.chooser import Chooser
from workbench.generation.run_state import RunState
from workbench.programs.script import Script
from workbench.programs.waiting import gather
from workbench.runtime.assemble import assemble
from workbench.runtime.job import Job
from workbench.runtime.printing import capturing_prints
from workbench.runtime.tasks import TaskScheduler
from workbench.runtime.usage import UsageMeter
from workbench.sampling.stopping import FinishReason
from workbench.text.decoder import to_text
from workbench.trace.records import StepRecord
from workbench.trace.run import Replayer, Run

Body = Callable[[Branch], Awaitable[Any]]

_NAME_TOKENS = 10


class Driver:
    """One run in progress. A round is `begin_round`, the engines' passes, and `end_round`."""

    def __init__(
        self,
        engine: Engine,
        job: Job,
        *,
        body: Body | None = None,
        chooser: Chooser | None = None,
        replayer: Replayer | None = None,
    ) -> None:
        """Make the root branches. A `body` runs on each of them in the place of `Job.body`."""
        self.job, self._replayer = job, replayer
        chooser = chooser or Chooser()
        self.state = RunState(job.seed, job.settings, job.limits, chooser, trace=job.trace)
        self.branches = BranchList()
        self.branches.check_room(job.n, job.limits.branches)
        with self.state.stopwatch.phase("scheduling"):
            inside = job.settings.steering, job.settings.layers
            first = Branch(self.state, self.branches, engine, job.prompt, (0,), *inside)
            self.roots = [first, *(first.copy((ordinal,)) for ordinal in range(1, job.n))]
        self.state.written.clear()
        self.state.copies = dict(enumerate(job.copies, job.n - len(job.copies)))
        for root in self.roots:
            root.rank = (0,)
            if copy := self.state.copies.get(root.path[0]):
                root.variables, root.budget = {}, TokenBudget(copy.token_budget)
        self.meter = UsageMeter(self.state)
        self.origin: Run | None = None
        self.results: list[Any] = []
        """What the body returned on each of the roots."""
        self.run: Run | None = None
        """Set when the run has ended."""
        self.in_round = False
        self.width = 0
        """How many requests the latest round made."""
        self._body = body or job.body
        self._tasks: TaskScheduler | None = None
        self._requests: dict[Engine, list[Request]] = {}
        self._outer_costs = charged_to.get()
        self._name = _name_of(job, engine)
        self._tickets: dict[Engine, Ticket] = {}
        self._changes = {engine: engine.changes}
        """Each engine's count of changes, as it was when the run last looked."""
        self.ticket = self._ticket_on(engine)

    async def _main(self) -> None:
        self.results = await gather(*map(self._body, self.roots))
        if self.job.settings.score_forced:  # a script may end its branches on forced text
            await score_forced(b for b in self.branches if b.ending.pruned is None)

    def begin_round(self) -> None:
        """Let every task act, and queue their requests. If there are none, the run ends."""
        if self.in_round or self.run is not None:
            return
        state, watch = self.state, self.state.stopwatch
        with watch.phase("scheduling"):
            self._tasks = self._tasks or TaskScheduler(state, self._main())
            with watch.phase("controller"), self._charging(self.meter.nested):
                calls = capturing_prints(state.capture_print, self._tasks.run)
            if state.chooser.failure:
                raise state.chooser.failure
            if calls:
                self._submit(calls)
                return
            endings = {b.path: b.ending.pruned or b.ending.reason for b in self.branches}
            state.chooser.check_ended(endings)
        self._finish(FinishReason.STOP, None)

    def _follow_changes(self, engine: Engine) -> None:
        """Refresh the engine before a round's requests, as the program may have changed it."""
        if self._changes.get(engine, engine.changes) == engine.changes:
            engine.refresh_in_a_run()
        else:  # another call found a change, which may have been taken back since
            engine.refresh()
        last, self._changes[engine] = self._changes.get(engine), engine.changes
        if last not in (None, engine.changes):
            warn(
                f"{engine.name} has changed while a run was under way ({engine.last_change}). The "
                "run goes on with the model as it is now, which computes its earlier tokens again"
            )

    def _submit(self, calls: list[ModelCall[Any]]) -> None:
        self.in_round = True
        self.state.count_round()
        for call in calls:
            if call.requests:
                self._requests.setdefault(call.engine, []).extend(call.requests)
        for engine, requests in self._requests.items():
            self._follow_changes(engine)
            ticket = self._ticket_on(engine)
            ticket.latest, ticket.sequences = requests, len(requests)
            ticket.tokens = max(request.tip.position for request in requests) + 1
            for request in requests:
                request.ticket = ticket
            with self._charging():
                engine.enqueue(requests)
        self.width = sum(map(len, self._requests.values()))

    def open_requests(self) -> dict[Engine, list[Request]]:
        """What the round still waits for."""
        if self._failure():
            return {}
        pending = ((e, [r for r in own if not r.done]) for e, own in list(self._requests.items()))
        return {engine: requests for engine, requests in pending if requests}

    def _failure(self) -> WorkbenchError | None:
        errors = (request.error for own in list(self._requests.values()) for request in own)
        return next(filter(None, errors), None)

    def end_round(self) -> None:
        """Once the round's requests are done, make its draws, and record it."""
        if not self.in_round:
            return
        assert self._tasks is not None
        if self.open_requests():
            self._tasks.read_lenses()  # or a long text would hold all its hidden states at once
            return
        if failure := self._failure():
            raise failure
        state, watch = self.state, self.state.stopwatch
        with watch.phase("scheduling"):
            self._tasks.read_lenses()
            with watch.phase("sampling"), self._charging(self.meter.nested):
                self._tasks.answer()
            if state.chooser.failure:
                raise state.chooser.failure
            step = self._meter_round()
            if state.recorder:
                state.recorder.steps.append(step)

    def _meter_round(self) -> StepRecord:
        requests, self._requests, self.in_round = self._requests, {}, False
        return self.meter.end_round(requests, self._tickets.values())

    @contextmanager
    def _charging(self, *own: NestedCost) -> Iterator[None]:
        """Count the requests made inside to `own`, and to any run that this one is nested in."""
        outside = charged_to.set((*own, *self._outer_costs))
        try:
            yield
        finally:
            charged_to.reset(outside)

    def _ticket_on(self, engine: Engine) -> Ticket:
        if engine not in self._tickets:
            self._tickets[engine] = Ticket(self._name, self.job.priority)
            engine.tickets[self._tickets[engine]] = None
        return self._tickets[engine]

    @property
    def progress(self) -> float | None:
        """The share of `max_tokens` that the branches have used. A script has no such bound."""
        if isinstance(self.job.program, Script):
            return None
        limit, branches = max(1, self.job.settings.max_tokens), self.branches
        used = (limit if b.ending.reason else len(b.tokens) - b.marks[0].index for b in branches)
        return sum(used) / limit / len(branches)

    def snapshot(self) -> Run:
        """The run so far. It shares its records with the run that goes on."""
        return self.run or replace(self._assemble(FinishReason.CANCELLED), paused=True)

    @contextmanager
    def aborting(self) -> Iterator[None]:
        """If anything is raised inside, end the run with what it has so far."""
        try:
            yield
        except BaseException as cause:
            self._abort(cause)
            raise

    def cancel(self) -> None:
        """End the run with what it has so far."""
        self._abort(KeyboardInterrupt())

    def discard(self) -> None:
        """End a run that nobody will see. Its program's clean-up has no effects or prints."""
        self.state.discarded = True
        self.meter.nested.close()
        self._withdraw()
        if self._tasks and self.run is None:
            capturing_prints(lambda _: False, self._tasks.cancel_all)

    def release(self) -> None:
        """Break an ended run's reference cycles, so that its branches are freed at once."""
        self.branches.clear()
        self.roots = []
        self.meter.release()

    def _withdraw(self) -> None:
        self.state.resources.clear()
        for engine, requests in self._requests.items():
            engine.cancel(requests)
        for engine, ticket in self._tickets.items():
            engine.tickets.pop(ticket, None)
            ticket.latest = ()

    def _abort(self, cause: BaseException) -> None:
        if self.run is not None:
            return
        try:
            if self._tasks:
                self._tasks.cancel_all()
        finally:  # the program's clean-up can be interrupted too
            if not isinstance(cause, Exception):
                self._finish(FinishReason.CANCELLED, None)
            else:
                self._finish(FinishReason.ERROR, problem_of(cause))

    def _finish(self, reason: FinishReason, error: str | None) -> None:
        state = self.state
        state.ended = True
        self._withdraw()
        with state.stopwatch.phase("recording"):
            run = self._assemble(reason)
        step = self._meter_round()
        self.meter.nested.close()
        if state.recorder:
            state.recorder.add_last_step(step)
            run.step_records = state.recorder.steps
        state.usage.seconds = state.stopwatch.total()
        run.usage, run.error = state.usage, error
        self.run = run

    def _assemble(self, reason: FinishReason) -> Run:
        run = assemble(self.state, self.branches, self.job, self.roots[0].engine, reason)
        run.origin = self.origin
        run.replayer = self._replayer if run.traced and not run.approximate else None
        return run


def _name_of(job: Job, engine: Engine) -> str:
    """A run's name in the queues: the program, and the end of the prompt."""
    text = to_text(engine.vocab.table.join(job.prompt.tokens[-_NAME_TOKENS:]))
    more = "…" if len(job.prompt.tokens) > _NAME_TOKENS else ""
    return f"{job.program_name or 'generate'}({more + text!r})"
