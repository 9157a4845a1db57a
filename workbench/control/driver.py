"""The driver: runs a run's coroutines in fixed rounds, above the engines that serve them."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from workbench.control.accounting import Accounts
from workbench.control.assembling import assemble
from workbench.control.branch import Branch
from workbench.control.job import Job
from workbench.control.printing import copying_prints
from workbench.control.script import Script
from workbench.control.shared import Shared
from workbench.control.tape import Tape
from workbench.control.tasks import ModelCall, gather
from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.engine.ticket import Ticket
from workbench.errors import WorkbenchError, problem_of
from workbench.sampling.stopping import FinishReason
from workbench.text.decoder import to_text
from workbench.trace.records import StepRecord
from workbench.trace.run import Replayer, Run

Body = Callable[[Branch], Awaitable[Any]]

_NAME_TOKENS = 10


class Driver:
    """One run in progress. Call `step`, under `aborting`, until there is a `run`."""

    def __init__(
        self,
        engine: Engine,
        job: Job,
        *,
        body: Body | None = None,
        tape: Tape | None = None,
        replayer: Replayer | None = None,
    ) -> None:
        """A `body` runs on each branch in the place of the job's own."""
        self.job, self._replayer = job, replayer
        self.shared = Shared(job.seed, job.limits, trace=job.trace, tape=tape)
        self.shared.check_room(job.n)
        with self.shared.stopwatch.phase("scheduling"):
            first = Branch(self.shared, engine, job.prompt, (0,))
            self.roots = [first, *(first.fork((ordinal,)) for ordinal in range(1, job.n))]
        for root in self.roots:
            root.rank = (0,)
        self.origin: Run | None = None
        self.results: list[Any] = []
        """What the body returned on each of the roots."""
        self.run: Run | None = None
        self._body = body or job.body
        self._started = False
        self._requests: dict[Engine, list[Request]] = {}
        self._name = _name_of(job, engine)
        self._tickets: dict[Engine, Ticket] = {}
        self.ticket = self._ticket_on(engine)
        self.accounts = Accounts(self.shared)
        self._in_round = False
        self.width = 0
        """How many requests the latest round made."""
        self.model_rounds = 0
        """The passes that the run needs by itself, were there no cache and no chunking."""

    async def _main(self) -> None:
        self.results = await gather(*map(self._body, self.roots))

    def step(self) -> None:
        """One round: every task acts, the engines serve them in one batch, and tokens are drawn."""
        self.accounts.alone = True
        self.begin_if_ready()
        if self._in_round:
            with self.shared.stopwatch.phase("scheduling"):
                for engine, requests in self._requests.items():
                    engine.wait_for(requests)
            self.end_if_ready()

    def begin_if_ready(self) -> None:
        """Let every task act, and queue their requests. If there are none, the run ends."""
        if self._in_round or self.run is not None:
            return
        shared, watch = self.shared, self.shared.stopwatch
        with watch.phase("scheduling"):
            if not self._started:
                shared.tasks.start(self._main())
                self._started = True
            with watch.phase("controller"), copying_prints(shared.hear):
                calls = shared.tasks.run()
            self._check_tape(ended=not calls)
            self._submit(calls)
        if not calls:
            self._finish(FinishReason.STOP, None)

    def open_requests(self) -> dict[Engine, list[Request]]:
        """What the round still waits for."""
        if self._failure():
            return {}
        pending = ((e, [r for r in own if not r.done]) for e, own in list(self._requests.items()))
        return {engine: requests for engine, requests in pending if requests}

    def _failure(self) -> WorkbenchError | None:
        errors = (request.error for own in list(self._requests.values()) for request in own)
        return next(filter(None, errors), None)

    def end_if_ready(self) -> None:
        """Once the round's requests are done, draw the tokens."""
        if not self._in_round or self.open_requests():
            return
        shared, watch = self.shared, self.shared.stopwatch
        if failure := self._failure():
            raise failure
        with watch.phase("scheduling"):
            with watch.phase("sampling"):
                shared.tasks.answer()
            self._check_tape(ended=False)
            step = self._account()
            if shared.recorder:
                shared.recorder.steps.append(step)

    def _check_tape(self, *, ended: bool) -> None:
        if (tape := self.shared.tape) is None:
            return
        if tape.failure:
            raise tape.failure
        if ended:
            tape.check_ended({branch.path: branch.finish for branch in self.shared.branches})

    def _submit(self, calls: list[ModelCall[Any]]) -> None:
        self._in_round = bool(calls)
        if calls:
            self.shared.count_round()
        for call in calls:
            if call.before_pass:
                call.before_pass()
            if call.requests:
                self._requests.setdefault(call.engine, []).extend(call.requests)
        for engine, requests in self._requests.items():
            ticket = self._ticket_on(engine)
            ticket.latest, ticket.sequences = requests, len(requests)
            ticket.tokens = max(request.tip.position for request in requests) + 1
            for request in requests:
                request.ticket = ticket
                engine.submit(request)
        self.width = sum(map(len, self._requests.values()))
        self.model_rounds += len(self._requests)

    def _ticket_on(self, engine: Engine) -> Ticket:
        if engine not in self._tickets:
            self._tickets[engine] = Ticket(self._name, self.job.priority)
            engine.tickets[self._tickets[engine]] = None
        return self._tickets[engine]

    def _account(self) -> StepRecord:
        """End the round, and describe it."""
        requests, self._requests, self._in_round = self._requests, {}, False
        return self.accounts.settle(requests, self._tickets.values())

    @property
    def progress(self) -> float | None:
        """The share of `max_tokens` that the branches have used. A script has no such bound."""
        if isinstance(self.job.program, Script):
            return None
        limit, branches = max(1, self.job.settings.max_tokens), self.shared.branches
        used = (limit if b.finish else len(b.tokens) - b.marks[0].index for b in branches)
        return sum(used) / limit / len(branches)

    @contextmanager
    def aborting(self) -> Iterator[None]:
        """If anything is raised inside, end the run with what it has so far."""
        try:
            yield
        except BaseException as cause:
            self._abort(cause)
            raise

    @contextmanager
    def containing(self) -> Iterator[None]:
        """`aborting`, where an error goes no further than `run.error`. An interrupt does."""
        with suppress(Exception), self.aborting():
            yield

    def cancel(self) -> None:
        """End the run with what it has so far."""
        self._abort(KeyboardInterrupt())

    def discard(self) -> None:
        """End a run that nobody will see. Its program's clean-up has no effects or prints."""
        self.shared.discarded = True
        self._withdraw()
        with copying_prints(lambda _: False):
            if self._started and self.run is None:
                self.shared.tasks.cancel([self.shared.tasks.root])

    def _withdraw(self) -> None:
        self.shared.held.clear()
        for engine, requests in self._requests.items():
            engine.cancel(requests)
        for engine, ticket in self._tickets.items():
            engine.tickets.pop(ticket, None)
            ticket.latest = ()

    def _abort(self, cause: BaseException) -> None:
        if self.run is not None:
            return
        try:
            if self._started:
                self.shared.tasks.cancel([self.shared.tasks.root])
        finally:  # the program's clean-up can be interrupted too
            if not isinstance(cause, Exception):
                self._finish(FinishReason.CANCELLED, None)
            else:
                self._finish(FinishReason.ERROR, problem_of(cause))

    def _finish(self, reason: FinishReason, error: str | None) -> None:
        shared = self.shared
        shared.ended = True
        self._withdraw()
        with shared.stopwatch.phase("recording"):
            run = self._assemble(reason)
        step = self._account()
        if shared.recorder:
            shared.recorder.add_last_step(step)
            run.step_records = shared.recorder.steps
        shared.usage.seconds = shared.stopwatch.total()
        run.usage, run.error = shared.usage, error
        self.run = run

    def let_go(self) -> None:
        """Untie an ended run's parts, which refer to each other, so that they are freed at once."""
        self.shared.branches, self.roots, self.accounts.met = [], [], {}

    def snapshot(self) -> Run:
        """The run so far. It shares its records with the run that goes on."""
        return self.run or replace(self._assemble(FinishReason.CANCELLED), paused=True)

    def _assemble(self, reason: FinishReason) -> Run:
        run = assemble(self.shared, self.job, self.roots[0].engine, reason)
        run.origin = self.origin
        run.replayer = self._replayer if run.traced and not run.approximate else None
        return run


def _name_of(job: Job, engine: Engine) -> str:
    """For the queues: the program, and the end of the prompt."""
    text = to_text(engine.vocab.table.join(job.prompt.tokens[-_NAME_TOKENS:]))
    more = "…" if len(job.prompt.tokens) > _NAME_TOKENS else ""
    return f"{job.program_name or 'generate'}({more + text!r})"
