"""The result of every call that generates."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import signature
from typing import TYPE_CHECKING, Any, Protocol, Self

from workbench.chat.reply import ToolCall
from workbench.checks import check_choice, check_integer
from workbench.errors import InputError, ReplayError
from workbench.files import FilePath, write_atomically
from workbench.sampling.fused import summarize
from workbench.text.prompt import EncodedPrompt
from workbench.trace import display, summary, tables
from workbench.trace.draw import Draw
from workbench.trace.recorder import describe_draw
from workbench.trace.records import Effect, Event, Output, StepRecord, TokenRecord, Usage
from workbench.trace.verdict import Verdict, Verdicts, named_token, one_token, option_verdict

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Replayer(Protocol):
    """Runs a run's program again. It lives in a higher layer."""

    @property
    def lm(self) -> Any:
        """The LM, or None if it has been dropped."""

    def branch(self, run: "Run", at: TokenRecord, content: int | str, n: int) -> "Run": ...

    def revisit(self, run: "Run", at: TokenRecord) -> Draw: ...


class Hooks:
    """What a Run needs of the modules that import this one. `workbench/__init__.py` sets them."""

    save: "Callable[[Run, FilePath], None]"
    load: "Callable[[FilePath], Run]"
    replayer: Callable[..., Replayer]
    """From an LM, a run, a program and options."""


hooks = Hooks()


@dataclass(eq=False, repr=False)
class Run:
    """Everything that happened in a run, as plain data. In a notebook it shows as the inspector."""

    model: str
    seed: int
    outputs: list[Output]
    """One for each branch that was not pruned, in the order of their forks."""
    usage: Usage
    variables: dict[str, Any]
    """What the controller stored."""
    prompt: EncodedPrompt
    program: str | None
    """The name of the controller or script; None for `generate`."""
    settings: dict[str, Any]
    """The options that shape the text, but not the seed. Some are left out at their defaults."""
    environment: dict[str, str]
    """The model's runner, type and device, and the versions of Python and the libraries."""
    pruned: list[Output] = field(default_factory=list)
    """The branches that the controller gave up."""
    error: str | None = None
    """What ended the run, if it failed."""
    paused: bool = False
    """Whether it was still going on. Its open branches then count as cancelled."""
    traced: bool = True
    """False under `trace=False`, which leaves the five lists below empty."""
    records: list[TokenRecord] = field(default_factory=list)
    step_records: list[StepRecord] = field(default_factory=list)
    printed: list[Event] = field(default_factory=list)
    actions: list[Event] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    """What each `seq.effect` gave or raised."""
    origin: "Run | None" = None
    """The run that this one was branched from."""
    replayer: Replayer | None = None
    """No part of the public API: see `can_replay` and `attach`."""

    @property
    def text(self) -> str:
        """The first output's text."""
        return self._first_output.text

    @property
    def value(self) -> Any:
        """The first output's text, parsed by its constraint."""
        return self._first_output.value

    @property
    def captures(self) -> dict[str, Any]:
        """The first output's named parts."""
        return self._first_output.captures

    @property
    def thinking(self) -> str:
        """The first output's thought."""
        return self._first_output.thinking

    @property
    def answer(self) -> str:
        """The first output's answer, without its thought and its tool calls."""
        return self._first_output.answer

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The first output's tool calls."""
        return self._first_output.tool_calls

    @property
    def approximate(self) -> bool:
        """Whether the prompt's KV had been shifted, so that its tokens alone give other logits."""
        return self.environment.get("prompt_kv") == "shifted"

    @property
    def _first_output(self) -> Output:
        if not self.outputs:
            raise InputError("every branch was pruned, so there is no output; see run.pruned")
        return self.outputs[0]

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row for each token of the tree, the prompt's too, indexed by record id."""
        return tables.token_table(self.records, self.step_records, self.printed, self.actions)

    @cached_property
    def timings(self) -> "pd.DataFrame":
        """A row for each step: the batch, the tokens computed and reused, and seconds by phase."""
        return tables.step_table(self.step_records)

    @cached_property
    def branched(self) -> "list[Run]":
        """The runs that were made by branching in its inspector, oldest first."""
        return []

    def record(self, at: int | TokenRecord) -> TokenRecord:
        """One of `records`, given as itself or by its id."""
        if not self.traced:
            raise InputError("this run was made with trace=False, so it has no records")
        if isinstance(at, Output):
            raise InputError("expected a record or its id, not an output: pass its .last_record")
        index = at.id if isinstance(at, TokenRecord) else check_integer("a record", at, minimum=0)
        if index >= len(self.records):
            raise InputError(f"the run has {len(self.records):,} records, so none is {index}")
        if isinstance(at, TokenRecord) and at is not self.records[index]:
            raise InputError(f"record {index} is from another run")
        return self.records[index]

    def path(self, last: int | TokenRecord | None) -> list[TokenRecord]:
        """The records from a root down to one, given as itself or by its id.

        An output's `last_record` is such an id. A negative one counts from the end of `records`.
        """
        at: Any = last
        at = at.item() if getattr(at, "ndim", None) == 0 else at
        if isinstance(at, int) and -len(self.records) <= at < 0:
            at += len(self.records)
        path = [] if at is None else [self.record(at)]
        while path and (parent := path[-1].parent) is not None:
            path.append(self.records[parent])
        return path[::-1]

    def why(self, at: int | TokenRecord, token: int | str) -> Verdict:
        """Which mask or stage removed a token at a record, and why.

        A candidate's verdict comes from the trace. Any other token's takes a replay.
        """
        record = self.record(at)
        if not isinstance(token, str):
            token = check_integer("a token that is not text", token, minimum=0)
        if verdict := option_verdict(record, token):
            return verdict
        candidate = record.candidates.find(token) if record.candidates else None
        if self._needs_replay(record, is_candidate=candidate is not None):
            draw = self.revisit(record)
            if record.taken and isinstance(token, str) and named_token(draw.vocab, token) is None:
                verdict = Verdicts(self.records).of_unknown(record, token)
                return replace(verdict, sentence=f"{token!r:.80} is not one token. {verdict}")
            record, wanted = replace(record), one_token(draw.vocab, token)
            summary = summarize(draw.funnel(), wanted)
            describe_draw(record, summary, draw.masks, draw.stages, draw.vocab)
            candidate = next(one for one in record.candidates or () if one.token == wanted)
        if candidate is None:
            return Verdicts(self.records).of_unknown(record, token)
        return Verdicts(self.records).of(record, candidate)

    def _needs_replay(self, record: TokenRecord, *, is_candidate: bool) -> bool:
        if record.taken:  # the trace does not say what the stages would have done
            return self.can_replay and (not is_candidate or bool(self.settings["sampler"]))
        unmasked = record.mask_size is None and self.can_replay
        return record.draw is not None and (not is_candidate or unmasked)

    def branch(self, at: int | TokenRecord, content: int | str, n: int = 1) -> "Run":
        """A new run that is this one up to a record, has `content` in its place, and goes on.

        That is a token id, or a text of any length; where a `select` began, one of its options.
        It goes on from there `n` times, each with noise of its own.
        """
        record, count = self.record(at), check_integer("n", n, minimum=1)
        return working_replayer(self).branch(self, record, content, count)

    def revisit(self, at: int | TokenRecord) -> Draw:
        """The whole distribution, the mask and the stages of a record's draw, from a replay."""
        record = self.record(at)
        return working_replayer(self).revisit(self, record)

    @property
    def can_replay(self) -> bool:
        """Whether the run has a trace, and its model and program are at hand."""
        return self.replayer is not None and self.replayer.lm is not None

    def attach(self, lm: Any, program: Any = None, **options: Any) -> Self:
        """Give a loaded run what a replay needs, and return it.

        That is its model, its controller or script, and any option that holds code of your own.
        If the prompt had images, pass them as `images=[...]`. Options hold for all later replays.
        """
        _refuse_approximate(self)
        replayer = hooks.replayer(lm, self, program, options)
        for run in (*lineage(self), *self.branched):
            run.replayer = replayer
        return self

    def inspect(self, **options: Any) -> Any:
        """The inspector, as a widget to keep or to put in a box."""
        inspector = display.views().Inspector
        for name in options:
            check_choice("an option of inspect", name, list(signature(inspector).parameters)[1:])
        return inspector(self, **options)

    def figure(self, chart: str = "all", *, output: int = 0) -> "Figure":
        """A chart of an output by step, for a paper: "logprob", "mask", "latency" or "all"."""
        made: Figure = display.views().figure(self, chart, output)
        return made

    def to_html(self, path: FilePath) -> None:
        """Write the inspector as one page that needs no kernel and no network."""
        write_atomically(path, display.views().page_html(self).encode())

    def save(self, path: FilePath) -> None:
        """Write the run to a file. If that fails, a file that was there is left as it was."""
        hooks.save(self, path)

    @staticmethod
    def load(path: FilePath) -> "Run":
        """Read a saved run. It needs no model, and runs no code from the file."""
        return hooks.load(path)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "replayer": None}

    def __repr__(self) -> str:
        model = f"{self.model} (approximate)" if self.approximate else self.model
        return summary.describe_run(model, self.usage, self.outputs, self.variables, self.error)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": display.views().snapshot_html(self)}

    def _ipython_display_(self) -> None:
        display.views().show(self)


def _refuse_approximate(run: Run) -> None:
    if run.approximate:
        raise ReplayError("this takes a replay, and the run does not keep its shifted KV")


def working_replayer(run: Run) -> Replayer:
    """The run's replayer, or an error that says why it has none."""
    _refuse_approximate(run)
    if run.replayer is None or not run.can_replay:
        program = f", {run.program}(...)" if run.program else ""
        raise ReplayError(
            f"this takes a replay, and the run is without its model, {run.model}: "
            f"give it one with run.attach(lm{program})"
        )
    return run.replayer


def lineage(run: Run) -> list[Run]:
    """The run, then the one that it was branched from, and so on."""
    runs = [run]
    while runs[-1].origin is not None:
        runs.append(runs[-1].origin)
    return runs
