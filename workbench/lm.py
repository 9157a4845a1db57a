"""LM, the facade that `load` returns."""

from collections.abc import Callable, Generator, Iterable, Mapping
from collections.abc import Sequence as SequenceOf
from dataclasses import replace
from typing import Any, Self, Unpack

from workbench.checks import check_flag, is_list
from workbench.contexts.conversation import Conversation, Overflow
from workbench.engine.engine import Engine
from workbench.engine.sequence import Sequence, as_prompt
from workbench.errors import InputError, WorkbenchError
from workbench.files import FilePath
from workbench.generation import scoring
from workbench.generation.branch import Branch, BranchList
from workbench.generation.chooser import Chooser
from workbench.generation.options import (
    ConversationOptions,
    QuestionOptions,
    ReadOptions,
    RunOptions,
    Settings,
)
from workbench.generation.run_state import RunState, current_run
from workbench.generation.scoring import Selection, SelectMode
from workbench.interrupts import guarded
from workbench.programs.controller import Controller
from workbench.programs.program import Program, call_of, note_call
from workbench.programs.reading import Read
from workbench.programs.script import Script, check_program
from workbench.replay.replayer import JobReplayer
from workbench.replay.stepper import Stepper
from workbench.runtime import blocking
from workbench.runtime.dispatcher import Dispatcher
from workbench.runtime.driver import Body, Driver
from workbench.runtime.handle import Handle
from workbench.runtime.job import Job, new_seed
from workbench.runtime.loop import finish
from workbench.text.chat import Message
from workbench.text.chat_formats import ChatFormat, format_of
from workbench.text.prompt import EncodedPrompt
from workbench.text.prompt import Prompt as PlainPrompt
from workbench.text.vocabulary import Tokens
from workbench.trace import display
from workbench.trace.records import TokenRecord
from workbench.trace.run import Run

Prompt = PlainPrompt | Sequence

_QUESTION = {"trace": False, "tool_choice": "unconstrained"}


class LM:
    """A model on an engine. Any thread may call it, and calls at one time share its passes.

    A prompt is a string, token ids, a list of chat messages, or one of its sequences.
    """

    def __init__(self, engine: Engine, recipe: "Callable[[], LM] | None" = None) -> None:
        self.engine = engine
        self.recipe = recipe
        """Makes the same model in another process."""
        self.vocab = engine.vocab
        self._dispatcher = Dispatcher()
        self.last_run: Run | None = None
        """The latest run, also if it failed or was interrupted."""
        self.show_progress = True
        """Whether a long run shows its text in a notebook while it is written."""

    def __repr__(self) -> str:
        runner = self.engine.runner
        if self.engine.closed:
            return f"<LM {self.engine.name}: closed>"
        weights = " with int8 weights" if "quantize" in self.engine.origin else ""
        numbers = f"{runner.dtype_name}{weights} on {runner.device}"
        return f"<LM {self.engine.name}: {runner.kind} runner, {numbers}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __fingerprint__(self) -> object:
        return self.engine

    @property
    def chat_format(self) -> ChatFormat | None:
        """How the model writes thoughts and tool calls; None if its family is not known."""
        return format_of(self.vocab)

    @property
    def num_layers(self) -> int:
        """How many blocks the model has."""
        return self.engine.runner.block_shape().layers

    @property
    def hidden_size(self) -> int:
        """The length of a hidden state, and so of a steering vector."""
        return self.engine.runner.block_shape().width

    def sequence(self, prompt: Prompt = "", **options: Unpack[QuestionOptions]) -> Sequence:
        """A sequence to fork, extend and rewind by hand."""
        job = self._question(prompt, options)
        sequence = Sequence(self.engine, job.prompt.keys or job.prompt.tokens, job.prompt.steering)
        if job.settings.steering is not None:
            sequence.steer(job.settings.steering)
        return sequence

    def conversation(
        self,
        start: str | SequenceOf[Message] = (),
        *,
        overflow: Overflow = "error",
        **options: Unpack[ConversationOptions],
    ) -> Conversation:
        """A chat that keeps its messages. `start` is a system message's text, or messages.

        When a reply would not fit, `overflow` "drop" or "shift" drops the oldest turns. The options
        hold for every reply.
        """
        messages = [{"role": "system", "content": start}] if isinstance(start, str) else start
        return Conversation(self, messages, overflow, options)

    @guarded
    def save_snapshot(self, path: FilePath, saved: object) -> None:
        """Write a sequence or a conversation, or a list or dict of them, with their KV."""
        from workbench.contexts import snapshot

        snapshot.save(self.engine, path, saved)

    @guarded
    def load_snapshot(self, path: FilePath) -> Any:
        """What `save_snapshot` was given, with nothing to compute again. It runs no code."""
        from workbench.contexts import snapshot

        return snapshot.load(self, path)

    def generate(self, prompt: Prompt = "", **options: Unpack[RunOptions]) -> Run:
        """Continue the prompt.

        n=1               how many branches to write; they share the prompt's KV
        max_tokens=128    the most tokens in each
        sampler=None      stages, applied in order; none draws from the model's own distribution
        stop=None         a string, token id, compiled regex or function of the text; or a list
        keep_stop=False   keep the stop string or token in the output
        ignore_eos=False  go on after EOS, which then stays in the tokens
        heal=False        let the model choose how the end of the prompt is tokenized
        constraint=None   a Regex, Grammar, JsonSchema, Typed, Choices or the like, or a composition
        fast_forward=True      force the text that the constraint leaves no choice about
        mask_schedule="eager"  or "overlapped" or "optimistic"; all give the same tokens
        max_retries=20    how often a value that a schema or a type refuses is written again
        score_forced=False     give the last forced tokens their logprobs too, for one more pass
        speculate=False   guess ahead from the text so far: the same tokens, sooner if it repeats
        steering=None     a Steering, which acts from the prompt's last token on
        layers=None       the blocks whose output is read, or "all"; their lens goes in the trace
        top_logprobs=0    keep so many of the likeliest tokens at each place, with their logprobs
        token_budget=None      the most tokens that all the branches write together
        seed=None         without one, a fresh seed is drawn and kept in `run.seed`
        trace=True        False keeps the outputs and the usage alone
        limits=Limits()   bounds on branches, steps, prints and the trace
        priority=0        the higher goes first when the engine is short of time or KV

        For chat models:

        think=None        True: a thought comes first; a number: of at most so many tokens; False
        tools=None        functions, or their JSON schemas
        tool_choice="auto"     or "required", "none", a tool's name, or "unconstrained"
        template_options=None  the chat template's own variables, as a dict
        date=None         the day that the template takes for today
        """
        return self._generate(prompt, None, options)

    def chat(self, messages: SequenceOf[Message], **options: Unpack[RunOptions]) -> Run:
        """Write the assistant's reply, or continue a final one. The options are `generate`'s."""
        if not (
            isinstance(messages, list | tuple) and messages and isinstance(messages[0], Mapping)
        ):
            raise InputError(
                'chat takes a list of messages, such as [{"role": "user", "content": "Hi"}], '
                f"not {messages!r:.80}"
            )
        return self.generate(messages, **options)

    def run(
        self, program: Controller | Script, prompt: Prompt = "", **options: Unpack[RunOptions]
    ) -> Run:
        """Run a copy of a controller or script on the prompt. The options are `generate`'s.

        For a script they are the defaults of each `gen`.
        """
        check_program(program)
        return self._generate(prompt, program, options)

    def map(
        self,
        prompts: Iterable[Prompt],
        program: Controller | Script | None = None,
        **options: Unpack[RunOptions],
    ) -> list[Run]:
        """`generate`, or with a program `run`, on each of the prompts. They share their passes.

        If one fails, the others are cancelled. The error's `runs` has those that had ended, and
        None for the rest.
        """
        if hasattr(prompts, "columns"):
            raise InputError('map takes a list of prompts, not a table: write rows["prompt"]')
        if not is_list(prompts) or isinstance(prompts, set | frozenset):
            raise InputError(f"map takes a list of prompts, not {prompts!r:.80}")
        if program is not None:
            check_program(program)
        self.last_run, shared, jobs = None, Job.of(program, options), []
        self.engine.refresh()
        for index, prompt in enumerate(prompts):
            job = shared if options.get("seed") is not None else replace(shared, seed=new_seed())
            try:
                jobs.append(job := self._on(job, prompt))
                self.engine.check_length(len(job.prompt.tokens), "the prompt")
            except WorkbenchError as error:
                raise type(error)(f"prompt {index}: {error}") from error
        return blocking.run_each(self, [JobReplayer(self, job).driver for job in jobs])

    def submit(
        self,
        *arguments: Controller | Script | Prompt,
        prompt: Prompt | None = None,
        **options: Unpack[RunOptions],
    ) -> Handle:
        """Start a run and return at once. The arguments are `generate`'s, or `run`'s."""
        job = self._job_of("submit", arguments, prompt, options)
        return self._dispatcher.submit(JobReplayer(self, job).driver())

    @property
    def handles(self) -> list[Handle]:
        """The submitted runs that have not ended."""
        return self._dispatcher.handles

    @property
    def background(self) -> bool:
        """Whether submitted runs go on by themselves. If not, `step` or waiting moves them."""
        return not self._dispatcher.by_hand

    @background.setter
    def background(self, value: bool) -> None:
        self._dispatcher.by_hand = not check_flag("background", value)

    def step(self) -> bool:
        """Take the submitted runs one pass further. Gives whether any has not ended yet."""
        if self.background:
            raise InputError("runs go on by themselves; to step them, set lm.background = False")
        self._dispatcher.step()
        return bool(self.handles)

    def close(self) -> None:
        """Cancel the submitted runs, and free the weights and the KV. Finished runs stay valid."""
        self._dispatcher.cancel_all()
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def debug(
        self,
        *arguments: Controller | Script | Prompt,
        breakpoint: Callable[[TokenRecord], object] | str | None = None,
        prompt: Prompt | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """A debugger widget, paused before the first step.

        The arguments are `generate`'s, or `run`'s. Running pauses after each token whose record
        satisfies `breakpoint`.
        """
        job = self._job_of("debug", arguments, prompt, options)
        if not job.trace:
            raise InputError("the debugger shows the trace, so it cannot run with trace=False")
        if job.program is not None:
            note_call(job.program, call_of(arguments[0]))
        return display.views().Debugger(Stepper(JobReplayer(self, job)), self, breakpoint)

    def stream(
        self, prompt: Prompt = "", **options: Unpack[RunOptions]
    ) -> Generator[str, None, None]:
        """`generate` for one branch, as pieces of text. The run is then in `last_run`.

        No piece splits a character or holds part of a stop string. Closing the iterator
        cancels the run.
        """
        job = self._job(prompt, None, options)
        if job.n != 1:
            raise InputError("stream writes one branch; for more, use generate")
        return blocking.stream(self, JobReplayer(self, job).driver())

    def read(self, text: str | Tokens, prompt: Prompt = "", **options: Unpack[ReadOptions]) -> Run:
        """A run of a given text, with each token's logprob, entropy and candidates.

        Nothing is drawn. The text is encoded apart from the prompt, as `score` encodes it.
        """
        Settings().updated(options, ReadOptions)
        tokens = self.vocab.to_tokens(text)
        given = {**_QUESTION, "trace": True, **options, "score_forced": True, "seed": 0}
        job = self._job(prompt, Read(text if isinstance(text, str) else tokens), given)
        self.engine.check_length(len(job.prompt.tokens) + len(tokens), "the prompt with the text")
        return blocking.run_to_end(self, JobReplayer(self, job).driver())

    def score(
        self,
        prompt: Prompt,
        options: Iterable[str | Tokens],
        *,
        heal: bool = False,
        **given: Unpack[QuestionOptions],
    ) -> list[float]:
        """The summed logprob of each continuation, all from one batch.

        With `heal`, each is encoded together with the end of the prompt, and scored from the
        first token that any of them changes.
        """
        job = self._question(prompt, given)
        scores: list[float] = self._ask(job, lambda b: scoring.score(b, options, heal=heal))
        return scores

    async def ascore(
        self,
        prompt: Prompt,
        options: Iterable[str | Tokens],
        *,
        heal: bool = False,
        **given: Unpack[QuestionOptions],
    ) -> list[float]:
        """`score`, for a script or a scorer to await. Calls in one round share a pass.

        Its cost counts in the run's usage. It adds no output, and nothing to the trace.
        """
        if (outer := current_run.get()) is None:
            raise InputError("ascore is awaited in a script or a scorer; elsewhere, call score")
        outer.refuse_in_effect("ascore")
        job = self._question(prompt, given)
        state = RunState(job.seed, job.settings, job.limits, Chooser(), trace=False)
        branch = Branch(state, BranchList(), self.engine, job.prompt, (0,), job.settings.steering)
        scores = await scoring.score(branch, options, heal=heal)
        outer.usage.unshared_tokens += state.usage.unshared_tokens
        return scores

    def select(
        self,
        prompt: Prompt,
        options: Iterable[str],
        *,
        mode: SelectMode = "score",
        heal: bool = False,
        **given: Unpack[QuestionOptions],
    ) -> Selection:
        """The option that the model prefers, as `ScriptSequence.select` chooses it."""
        job = self._question(prompt, given)
        chosen: Selection = self._ask(
            job, lambda branch: scoring.select(branch, options, mode=mode, heal=heal)
        )
        return chosen

    def _with_prompt(self, job: Job, prompt: Prompt | EncodedPrompt) -> Job:
        """The job on a prompt, after the check for a changed model that every call starts with."""
        self.engine.refresh()
        return self._on(job, prompt)

    def _on(self, job: Job, prompt: Prompt | EncodedPrompt) -> Job:
        own = as_prompt(prompt, self.engine) if isinstance(prompt, Sequence) else prompt
        return job.on(self.engine, own)

    def _question(self, prompt: Prompt, options: Mapping[str, Any]) -> Job:
        """The job of a call that generates nothing, and so takes few options."""
        Settings().updated(options, QuestionOptions)
        return self._with_prompt(Job.of(None, {**options, **_QUESTION}), prompt)

    def _job(self, prompt: Prompt | EncodedPrompt, program: Any, options: Mapping[str, Any]) -> Job:
        self.last_run = None  # or a call that is refused would seem to have made the one before
        return self._with_prompt(Job.of(program, options), prompt)

    def _job_of(
        self, call: str, arguments: Iterable[Any], prompt: Prompt | None, options: RunOptions
    ) -> Job:
        given: list[Any] = [*arguments, *([] if prompt is None else [prompt])]
        has_program = len(given) > 1 or any(isinstance(one, Program | type) for one in given)
        program = given.pop(0) if has_program else None
        if has_program:
            check_program(program)
        if len(given) > 1:
            raise InputError(f"{call} takes a prompt, or a controller and a prompt, then options")
        return self._with_prompt(Job.of(program, options), given[0] if given else "")

    def _generate(
        self, prompt: Prompt | EncodedPrompt, program: Any, options: Mapping[str, Any]
    ) -> Run:
        return blocking.run_to_end(
            self, JobReplayer(self, self._job(prompt, program, options)).driver()
        )

    def _ask(self, job: Job, body: Body) -> Any:
        """Run a body that generates nothing, and give its result. `last_run` stays as it is."""
        finish(driver := Driver(self.engine, job, body=body))
        return driver.results[0]


def check_model(value: object) -> LM:
    if not isinstance(value, LM):
        raise InputError(f"lm must be a model from wb.load or wb.toy, not {value!r:.80}")
    return value
