"""Running a run's program again: to branch it, to see one draw in full, or to step back."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from workbench.checks import check_integer
from workbench.errors import InputError, ReplayError
from workbench.generation.chooser import Chooser
from workbench.generation.options import Limits
from workbench.programs.script import Script, check_program
from workbench.replay.tape import Tape
from workbench.replay.tape_chooser import TapeChooser
from workbench.runtime.blocking import Facade, run_to_end
from workbench.runtime.driver import Driver
from workbench.runtime.job import Job
from workbench.runtime.loop import rounds
from workbench.text.chat_formats import format_of, template_text
from workbench.text.prompt import Chat
from workbench.trace.draw import Draw
from workbench.trace.records import Effect, TokenRecord
from workbench.trace.run import Run
from workbench.trace.unsaved import Unsaved
from workbench.trace.verdict import not_drawn


class JobReplayer:
    """Starts a job, live or from a tape. It holds the model weakly, so old runs keep no weights."""

    def __init__(self, lm: Facade, job: Job) -> None:
        self._lm, self.job = weakref.ref(lm), job

    @classmethod
    def of_loaded(cls, lm: Facade, run: Run, program: Any, options: Mapping[str, Any]) -> Self:
        if not run.traced:
            raise InputError("this run was made with trace=False, so it cannot be replayed")
        if program is not None:
            check_program(program)
        if (program is None) != (run.program is None):
            made_by = f"a {run.program}: pass one" if run.program else "generate, with no program"
            raise InputError(f"this run was made by {made_by}")
        if fixed := options.keys() & {"seed", "trace"}:
            raise InputError(f"a replay takes {' and '.join(sorted(fixed))} from the run")
        options, prompt = dict(options), run.prompt
        if not isinstance(pictures := options.pop("images", []), list | tuple):
            raise InputError(f"images is a list of the prompt's images, not {pictures!r:.80}")
        prompt = prompt.with_pictures(pictures, lm.engine.images)
        given = {**run.settings, "limits": Limits(**run.settings["limits"]), **options}
        for name, value in given.items():
            parts = value if isinstance(value, list) else [value]
            if code := next((part for part in parts if isinstance(part, Unsaved)), None):
                raise InputError(
                    f"{name} holds code that a file cannot, {code.description}: pass {name}= again"
                )
        lm.engine.vocab.table.check(run.prompt.tokens)
        job, vocab = Job.of(program, {**given, "seed": run.seed}), lm.engine.vocab
        if prompt.chat and template_text(vocab):
            rendered = job.settings.chat.for_template(vocab, job.settings.think)
            prompt = replace(prompt, chat=Chat(prompt.chat.messages, rendered, format_of(vocab)))
        else:
            prompt = replace(prompt, chat=None)
        return cls(lm, replace(job, prompt=prompt))

    @property
    def lm(self) -> Any:
        return self._lm()

    def driver(self, chooser: Chooser | None = None) -> Driver:
        engine = self.lm.engine
        if chooser is None:  # a live run has just had the whole check, in `LM` or `sweep`
            engine.refresh_in_a_run()
        else:
            engine.refresh()
        return Driver(engine, self.job, chooser=chooser, replayer=self)

    def chooser(
        self,
        run: Run,
        at: TokenRecord | None = None,
        token: int | str | None = None,
        later_effects: Sequence[Effect] = (),
    ) -> TapeChooser:
        """A chooser that follows `run`, with `token` at the record `at`."""
        if at is not None and not at.is_choice and (at.option is None or token is None):
            raise InputError(f"record {at.id} is not a draw: {not_drawn(at)}")
        tape = Tape(run, scripted=isinstance(self.job.program, Script), later_effects=later_effects)
        return TapeChooser(tape, at, token)

    def branch_driver(self, run: Run, at: TokenRecord, content: int | str) -> Driver:
        """The driver of `branch`, before its first round."""
        if content is None:
            raise InputError("branch needs the token to go on with: an id, or a text")
        if not isinstance(content, str):
            content = check_integer("a token that is not text", content, minimum=0)
        known = at.candidates.find(content) if at.candidates and at.option is None else None
        driver = self.driver(self.chooser(run, at, known.token if known else content))
        driver.origin = run
        return driver

    def branch(self, run: Run, at: TokenRecord, content: int | str) -> Run:
        return run_to_end(self.lm, self.branch_driver(run, at, content))

    def revisit(self, run: Run, at: TokenRecord) -> Draw:
        driver = self.driver(chooser := self.chooser(run, at))
        try:
            for _ in rounds(driver):
                if chooser.draw is not None:
                    return chooser.draw
        finally:
            driver.discard()
        raise ReplayError(f"the replay ended before record {at.id}")
