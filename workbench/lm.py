"""LM, the facade that `load` returns, and the three ways to get one."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from collections.abc import Sequence as SequenceOf
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self, Unpack

import torch

from workbench.control import choosing
from workbench.control.choosing import Selection, SelectMode
from workbench.control.controller import Controller
from workbench.control.driver import Body, Driver
from workbench.control.job import Job
from workbench.control.options import RunOptions
from workbench.control.program import Program
from workbench.control.replay import Replays
from workbench.control.script import Script, check_program
from workbench.control.stepper import Stepper
from workbench.control.streaming import TextStream
from workbench.engine.engine import STEP_TOKENS, Engine
from workbench.engine.sequence import Sequence
from workbench.errors import InputError, check_integer
from workbench.model import loading
from workbench.model.loading import Model, RunnerChoice
from workbench.model.toy import ToyFunction, ToyRunner, toy_vocabulary
from workbench.text import hub
from workbench.text.chat import Message
from workbench.text.hub import Source
from workbench.text.prompt import Prompt, encode_prompt
from workbench.text.vocabulary import Tokens
from workbench.trace import display
from workbench.trace.records import TokenRecord
from workbench.trace.run import Run


class LM:
    """A model on an engine. A prompt is a string, token ids, or a list of chat messages."""

    def __init__(self, engine: Engine, recipe: "Callable[[], LM] | None" = None) -> None:
        self.engine = engine
        self._recipe = recipe
        """Makes the same model in another process."""
        self.vocab = engine.vocab
        self.last_run: Run | None = None
        """The latest run, also if it failed or was interrupted."""
        self.show_progress = True
        """Whether a long run shows its text in a notebook while it is written."""

    def __repr__(self) -> str:
        runner = self.engine.runner
        dtype = str(runner.dtype).removeprefix("torch.")
        return f"<LM {self.engine.name}: {runner.kind} runner, {dtype} on {runner.device}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __fingerprint__(self) -> object:
        return self.engine

    def sequence(self, prompt: Prompt = "") -> Sequence:
        """A sequence to fork, extend and rewind by hand."""
        return Sequence(self.engine, encode_prompt(self.vocab, prompt).tokens)

    def generate(self, prompt: Prompt = "", **options: Unpack[RunOptions]) -> Run:
        """Continue the prompt.

        n=1               how many branches to write; they share the prompt's KV
        max_tokens=128    the most tokens in each
        sampler=None      stages, applied in order; none draws from the model's own distribution
        stop=None         a string, a token id or a function of the text, or a list of them
        keep_stop=False   keep the stop string or token in the output
        ignore_eos=False  go on after EOS, which then stays in the tokens
        heal=False        let the model choose how the end of the prompt is tokenized
        constraint=None   a Regex, Grammar, JsonSchema, Choices, Substring or Recognizer
        fast_forward=True      force the text that the constraint leaves no choice about
        mask_schedule="eager"  or "overlapped" or "optimistic"; all give the same tokens
        max_retries=20    how often a value that a JSON Schema's judge refuses is written again
        seed=None         without one, a fresh seed is drawn and kept in `run.seed`
        trace=True        False keeps the outputs and the usage alone
        limits=Limits()   bounds on branches, and on actions that lead nowhere
        """
        return self._drive(Replays(self, self._job(prompt, None, options)).driver())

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
        return self._drive(Replays(self, self._job(prompt, program, options)).driver())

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
        given: list[Any] = [*arguments, *([] if prompt is None else [prompt])]
        has_program = len(given) > 1 or any(isinstance(one, Program | type) for one in given)
        program = given.pop(0) if has_program else None
        if has_program:
            check_program(program)
        if len(given) > 1:
            raise InputError("debug takes a prompt, or a controller and a prompt, and then options")
        job = Job.of(encode_prompt(self.vocab, given[0] if given else ""), program, options)
        if not job.trace:
            raise InputError("the debugger shows the trace, so it cannot run with trace=False")
        return display.views().Debugger(Stepper(Replays(self, job)), self, breakpoint)

    def stream(
        self, prompt: Prompt = "", **options: Unpack[RunOptions]
    ) -> Generator[str, None, None]:
        """`generate` for one branch, as pieces of text. The run is then in `last_run`.

        No piece splits a character or holds part of a stop string. Closing the iterator
        cancels the run.
        """
        job = self._job(prompt, None, options)
        settings = job.settings
        if job.n != 1:
            raise InputError("stream writes one branch; for more, use generate")
        # What has been streamed cannot be taken back, so text that might be is held to the end.
        held = bool(settings.constraint and settings.constraint.judged and settings.max_retries)
        settings = settings if held else replace(settings, max_retries=0)
        driver = Replays(self, replace(job, settings=settings)).driver()

        def pieces() -> Generator[str, None, None]:
            text = TextStream(driver.roots[0], settings.stop)
            with self._keeping(driver):
                while driver.run is None:
                    driver.step()
                    ended = driver.run is not None
                    if (ended or not held) and (piece := text.read(ended=ended)):
                        yield piece

        return pieces()

    def score(
        self, prompt: Prompt, options: Iterable[str | Tokens], *, heal: bool = False
    ) -> list[float]:
        """The summed logprob of each continuation, all from one batch.

        With `heal`, each is encoded together with the end of the prompt, and scored from the
        first token that any of them changes.
        """
        scores: list[float] = self._ask(prompt, lambda b: choosing.score(b, options, heal=heal))
        return scores

    def select(
        self,
        prompt: Prompt,
        options: Iterable[str],
        *,
        mode: SelectMode = "score",
        heal: bool = False,
    ) -> Selection:
        """The option that the model prefers, as `ScriptSequence.select` chooses it."""
        chosen: Selection = self._ask(
            prompt, lambda branch: choosing.select(branch, options, mode=mode, heal=heal)
        )
        return chosen

    def _job(self, prompt: Prompt, program: Controller | Script | None, options: RunOptions) -> Job:
        self.last_run = None  # or a call that is refused would seem to have made the one before
        return Job.of(encode_prompt(self.vocab, prompt), program, options)

    def _replayer_for(self, run: Run, program: Any, options: Mapping[str, Any]) -> Replays:
        return Replays.of_loaded(self, run, program, options)

    def _ask(self, prompt: Prompt, body: Body) -> Any:
        """The body's result. It generates nothing, so it leaves `last_run` alone."""
        job = Job.of(encode_prompt(self.vocab, prompt), None, {"trace": False})
        driver = Driver(self.engine, job, body=body)
        with driver.aborting():
            while driver.run is None:
                driver.step()
        return driver.results[0]

    def _drive(self, driver: Driver) -> Run:
        with self._keeping(driver), self._progress(driver) as update:
            while driver.run is None:
                driver.step()
                update()
        return driver.run

    @contextmanager
    def _keeping(self, driver: Driver) -> Iterator[None]:
        abandoned = False
        try:
            with driver.aborting():
                yield
        except GeneratorExit:  # a stream can be collected long after later runs
            abandoned = self.last_run is not None
            raise
        finally:
            refused = driver.shared.tape and driver.shared.tape.failure
            if not abandoned and not refused:
                self.last_run = driver.run

    @contextmanager
    def _progress(self, driver: Driver) -> Iterator[Any]:
        if not self.show_progress or "ipykernel" not in sys.modules:
            yield lambda: None
            return
        with display.views().progress(driver) as update:
            yield update


def load(
    source: Source,
    *,
    device: str | torch.device = "auto",
    dtype: str | torch.dtype = "float32",
    kv_tokens: int | None = None,
    step_tokens: int = STEP_TOKENS,
    runner: RunnerChoice = "auto",
) -> LM:
    """Load a causal language model from a hub id or a folder.

    device       "auto" takes CUDA or MPS where there is one, and otherwise the CPU
    dtype        float32 is exact, and on a CPU also the quickest; or bfloat16 or float16
    kv_tokens    the size of the KV pool, by default from the free memory; taken only as used
    step_tokens  the most tokens in one forward pass
    runner       "fused", "packed" or "plain"; "auto" takes the quickest that is right
    """
    sizes: dict[str, Any] = {"kv_tokens": kv_tokens, "step_tokens": step_tokens}
    recipe = partial(load, hub.anchored(source), device=device, dtype=dtype, runner=runner, **sizes)
    device, dtype = loading.resolve_device(device), loading.resolve_dtype(dtype)
    model = loading.prepare(*loading.read_model(source, dtype), device, dtype, runner)
    return LM(Engine(model, **sizes), recipe)


def from_transformers(
    model: Any,
    tokenizer: Any,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    kv_tokens: int | None = None,
    step_tokens: int = STEP_TOKENS,
    runner: RunnerChoice = "auto",
) -> LM:
    """Run a transformers model that is already loaded, and leave it as it was.

    The options are `load`'s. By default the model runs where it is: in float32 on a CPU, and
    elsewhere in its own type. After changing its weights or hooks, call this again.
    """
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise InputError(f"expected a transformers model, not a {type(model).__name__}")
    first = next(model.parameters())
    device = loading.resolve_device(first.device if device is None else device)
    dtype = loading.resolve_dtype(dtype or ("float32" if device.type == "cpu" else first.dtype))
    prepared = loading.prepare(model, tokenizer, device, dtype, runner)
    return LM(Engine(prepared, kv_tokens=kv_tokens, step_tokens=step_tokens))


def toy(
    tokens: Iterable[str | bytes],
    predict: ToyFunction,
    *,
    context_length: int = 16_384,
    kv_tokens: int | None = None,
    step_tokens: int = STEP_TOKENS,
) -> LM:
    """A model given by a function from the whole text so far to the next token's probabilities.

    `predict` returns a dict from token to probability, with "<eos>" for the end. Tokens left out
    are impossible, and the rest are scaled to sum to 1. It must depend on the text alone, since
    its answers are cached. Ids count up through `tokens`, then come "<eos>" and "<bos>".
    """
    vocab = toy_vocabulary(tokens)
    length = check_integer("context_length", context_length, minimum=1)
    model = Model("toy", vocab, ToyRunner(vocab, predict), length, (vocab, predict, length))
    sizes: dict[str, Any] = {"kv_tokens": kv_tokens, "step_tokens": step_tokens}
    recipe = partial(toy, list(vocab), predict, context_length=length, **sizes)
    return LM(Engine(model, **sizes), recipe)
