"""Scripts: controllers written as straight-line code, which can hold many sequences at once."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Protocol, Unpack, overload

import torch

from workbench.checks import check_integer
from workbench.control import calls, choosing
from workbench.control.actions import Wait, check_reason
from workbench.control.branch import Branch
from workbench.control.choosing import Selection, SelectMode
from workbench.control.controller import Controller, steer
from workbench.control.options import GenOptions, Settings
from workbench.control.passage import Passage
from workbench.control.program import Program, blaming, copy_of
from workbench.control.tasks import VariableWait
from workbench.control.view import Label, SequenceView
from workbench.control.writer import Writer
from workbench.engine.engine import Engine
from workbench.engine.sequence import length_after_rewind
from workbench.errors import ControllerError, InputError
from workbench.sampling.prediction import Prediction
from workbench.sampling.stopping import FinishReason
from workbench.text.chat import encode_turn
from workbench.text.prompt import Prompt, encode_prompt
from workbench.text.vocabulary import Tokens
from workbench.trace.records import Output
from workbench.trace.summary import preview


class HasEngine(Protocol):
    """An LM, which lives in a higher layer."""

    engine: Engine


class Generated(str):
    """What `gen` wrote: a string that also has the attributes of an `Output`."""

    output: Output

    def __getattr__(self, name: str) -> Any:
        if name == "output" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.output, name)


class Script(Program, ABC):
    """Steers generation from an async `main`. Run it with `lm.run(script, prompt)`.

    Every sequence that it forks or opens is an output of the run, after the one it was given.
    """

    @abstractmethod
    async def main(self, seq: "ScriptSequence") -> None: ...


async def perform(script: Script, branch: Branch, settings: Settings) -> Branch:
    """Run a copy of the script on the branch. Gives the branch that its sequence ends up on."""
    twin, seq = copy_of(script), ScriptSequence(branch, settings)
    branch.act()
    with blaming(script, "main"):
        body = twin.main(seq)
        if not inspect.isawaitable(body):
            raise ControllerError(f"{type(script).__name__}.main must be an `async def`")
        await body
    return seq._branch


class ScriptSequence(SequenceView):
    """A sequence that a script writes. The methods that need the model are awaited."""

    def __init__(self, branch: Branch, settings: Settings) -> None:
        super().__init__(branch)
        self._settings = settings
        self._own_writer: Writer | None = None

    @property
    def finish_reason(self) -> FinishReason | None:
        """Why the last `gen` ended, or why the last `append` did not fit; otherwise None."""
        return self._branch.finish

    def append(self, content: str | int | Tokens) -> None:
        """Force plain text or token ids. They run in the next pass, and need none of their own."""
        self._branch.act()
        tokens = self.vocab.to_tokens(content)
        self._branch.log(f"append({preview(content if isinstance(content, str) else tokens)})")
        self._branch.force(tokens)

    def turn(self, role: str, content: str = "") -> None:
        """Close the open chat turn, and open one for `role` that starts with `content`.

        `append` and `gen` then write inside it. For a reply, call `turn("assistant")` and `gen`.
        """
        branch = self._branch
        branch.act()
        tokens = encode_turn(self.vocab, [name for name, _ in branch.turns], role, content)
        if tokens[:1] == branch.tokens[-1:] and self.vocab.control_ids.intersection(tokens[:1]):
            del tokens[0]  # BOS, or the end of a turn, is there already
        elif not branch.turns and branch.tokens == [self.vocab.bos_id]:
            branch.rewind(0)
        branch.log(f"turn({role!r})")
        branch.turns += ((role, len(branch.tokens)),)
        branch.force(tokens)

    def rewind(self, to: int | Label) -> None:
        """Drop this many tokens, or go back to a label."""
        branch = self._branch
        branch.act()
        branch.log(f"rewind({to!r})")
        if not isinstance(to, Label):
            branch.rewind(length_after_rewind(len(self), to))
            return
        common = len(self) - len(self.tokens_since(to))
        start = branch.marks[0]
        offset = min(start.offset, len(to._data))
        branch.rewind(common)
        start.offset = offset
        branch.force(to._tokens[common:])  # the label's last tokens, if healing rewrote them

    @overload
    def fork(self) -> "ScriptSequence": ...
    @overload
    def fork(self, count: int) -> "list[ScriptSequence]": ...
    def fork(self, count: int | None = None) -> "ScriptSequence | list[ScriptSequence]":
        """A new sequence that shares this one's tokens and KV; or a list of `count` of them."""
        number = 1 if count is None else check_integer("count", count, minimum=0)
        forks = [self._sibling(fork) for fork in self._branch.forks(number)]
        return forks[0] if count is None else forks

    def open(self, prompt: Prompt = "", *, lm: HasEngine | None = None) -> "ScriptSequence":
        """A new sequence in this run, from a prompt of its own, on this model or another."""
        branch = self._branch
        branch.act(writes=False)
        engine = branch.engine if lm is None else getattr(lm, "engine", None)
        if not isinstance(engine, Engine):
            raise InputError(f"lm must be a model from wb.load or wb.toy, not {lm!r:.80}")
        opened = Branch(
            branch.shared,
            engine,
            encode_prompt(engine.vocab, prompt, engine.images),
            branch.new_path(),
        )
        return self._sibling(opened)

    def prune(self, reason: str) -> None:
        """Give this sequence up. It stays in the tree, and goes to `run.pruned`."""
        self._branch.prune(check_reason(reason))

    def writer(self, **options: Unpack[GenOptions]) -> Writer:
        """Write on this sequence token by token. The options are `gen`'s. End with `keep`."""
        self._own_writer = Writer._open(self._branch, self._settings.updated(options))
        return self._own_writer

    def keep(self, ranked: "Iterable[ScriptSequence | Writer]") -> None:
        """Make these the outputs, in this order, and go on as the first of them.

        If there are none, go back to where this sequence's writer began, and end as a dead end.
        """
        kept, own, writer = list(ranked), self._branch, self._own_writer
        own.act(writes=False)
        for one in kept:
            if not isinstance(one, ScriptSequence | Writer):
                raise InputError(f"keep takes sequences and writers, not {one!r:.80}")
            one._branch.act()
        branches, self._own_writer = [one._branch for one in kept], None
        if len(set(branches)) < len(branches):
            raise InputError("keep was given the same sequence twice")
        for one in kept:
            if isinstance(one, Writer):
                one._close()
        if not kept:
            _give_up(own, writer)
            return
        rank = own.rank
        if own not in branches and own.pruned is None:
            if branches[0].links[: len(own.links)] == own.links and own.ending is None:
                own.shared.branches.remove(own)  # it lives on in the first
            else:
                own.prune("not kept")
        for index, branch in enumerate(branches):
            branch.rank = (1, *rank, index) if index else rank
        self._branch = branches[0]

    @property
    def pruned(self) -> str | None:
        """Why it was given up, if it was."""
        return self._branch.pruned

    def _sibling(self, branch: Branch) -> "ScriptSequence":
        return ScriptSequence(branch, self._settings)

    async def gen(self, **options: Unpack[GenOptions]) -> Generated:
        """Generate, with `generate`'s options other than the run's n, seed, trace and limits.

        A stop string is cut out of the sequence, unless `keep_stop`. An EOS is not added to it.
        """
        settings = self._settings.updated(options)
        passage = Passage.open(self._branch, settings, final=False)
        arguments = (f"{name}={value!r:.60}" for name, value in options.items())
        self._branch.log(f"gen({', '.join(arguments)})")
        await passage.write()
        output = passage.close()
        generated = Generated(output.text)
        generated.output = output
        return generated

    async def select(
        self, options: Iterable[str], *, mode: SelectMode = "score", heal: bool | None = None
    ) -> Selection:
        """Append the option that the model prefers, and return it.

        "score" takes the highest summed logprob, and "mean" the highest per token. "greedy" goes
        token by token, taking the likeliest that some option has next.
        """
        heal = self._settings.heal if heal is None else heal
        return await choosing.select(self._branch, options, mode=mode, heal=heal)

    async def score(
        self, options: Iterable[str | Tokens], *, heal: bool | None = None
    ) -> list[float]:
        """The summed logprob of each continuation. The sequence stays as it is."""
        heal = self._settings.heal if heal is None else heal
        return await choosing.score(self._branch, options, heal=heal)

    async def logprobs(self) -> torch.Tensor:
        """The next token's logprobs: a new float32 tensor, [vocabulary], on the CPU."""
        self._branch.act(writes=False)
        return await calls.predict(self._branch, Prediction.logprobs)

    async def run(
        self, program: Controller | Script, **options: Unpack[GenOptions]
    ) -> "list[ScriptSequence]":
        """Let a controller, or another script, write on this sequence.

        Gives the sequences that a controller's forks ended in. The first is always this one.
        """
        check_program(program)
        settings = self._settings.updated(options)
        if isinstance(program, Script):
            self._branch = await perform(program, self._branch, settings)
            return [self]
        settings = settings.updated({"heal": options.get("heal", False)})  # not the run's default
        ends = await steer(program, self._branch, settings, final=False)
        return [self, *map(self._sibling, ends[1:])]

    async def wait(self, *names: str) -> None:
        """Sleep until other branches have set all of these shared variables."""
        self._branch.act(writes=False)
        self._branch.log(f"wait({', '.join(map(repr, names))})")
        await VariableWait(Wait(*names).names)


def _give_up(branch: Branch, writer: Writer | None) -> None:
    if branch.pruned is not None:
        branch.pruned = None
        branch.shared.pruned -= 1
    if writer:
        writer.rewind(0)
        writer._close()
    branch.finish = FinishReason.DEAD_END


def check_program(program: object) -> None:
    if isinstance(program, type) and issubclass(program, Program):
        raise InputError(f"run an instance, not the class: write {program.__name__}()")
    if not isinstance(program, Controller | Script):
        raise InputError(f"expected a wb.Controller or a wb.Script, not {program!r:.80}")
