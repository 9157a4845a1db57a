"""`Writer`: the decode loop with a script in charge of each token. Searches are made of these."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, Self, get_args, overload

import torch

from workbench.checks import check_choice, check_flag, check_integer
from workbench.engine.tree import Node
from workbench.errors import ControllerError, InputError
from workbench.generation.branch import Branch
from workbench.generation.chooser import PendingDraw
from workbench.generation.generation import Generation
from workbench.generation.masks import LazyMask
from workbench.generation.options import Settings
from workbench.generation.output import output_of
from workbench.generation.replies import NO_RULES
from workbench.programs.actions import check_reason
from workbench.programs.controller import ControllerView
from workbench.programs.odds import Odds, unconstrained_chain
from workbench.sampling.bias import Bias, bias_stage
from workbench.sampling.chain import SamplerChain
from workbench.sampling.stage import Stage, StageContext, StatefulStage
from workbench.sampling.stopping import FinishReason, StopRule, StopRules
from workbench.text.decoder import StreamDecoder, to_text
from workbench.text.vocabulary import Tokens
from workbench.trace.records import MaskRecord, MaskSource, Output

MemorySource = Literal["logprobs", "drawn"]

_ONLY_EOS = MaskRecord(MaskSource.CONTROLLER, "eos, since max_tokens is reached")


class _Look(NamedTuple):
    """The odds that `look` gave at a node, and the draw that they describe."""

    node: Node
    draw: PendingDraw
    odds: Odds


class Writer(ControllerView):
    """From `seq.writer()`. Call `await look()` and then `draw` or `take`, until it has `finished`.

    It keeps the constraint's state and applies the stop rules and `max_tokens`. So that every
    token has its true probability, it never fast-forwards or retries, and a constrained text
    ends by drawing EOS, for which there is room even at `max_tokens`.
    """

    def __init__(self, generation: Generation, memory_from: MemorySource) -> None:
        super().__init__(generation)
        self._memory_from = memory_from
        self._look: _Look | None = None
        self._last_token: int | None = None

    @property
    def finish_reason(self) -> FinishReason | None:
        """Why it has finished; None while it can go on."""
        return self._generation.ending.reason

    @property
    def finished(self) -> bool:
        """Whether it can take no further token, unless it is rewound."""
        return self._generation.ended

    @property
    def valid(self) -> bool:
        """Whether it has finished, at no dead end, with a text that its constraint accepts."""
        generation, finish = self._generation, self.finish_reason
        if finish == FinishReason.EOS:
            return True
        if generation.settings.constraint is None and generation.start.rules is NO_RULES:
            return finish not in (None, FinishReason.DEAD_END)
        if finish in (None, FinishReason.DEAD_END):
            return False
        complete = self.output.complete
        return complete is None or (finish == FinishReason.STOP and complete)

    @property
    def max_tokens(self) -> int:
        """The most tokens that it may write, not counting EOS."""
        return self._generation.settings.max_tokens

    @property
    def _data(self) -> bytes:
        generation = self._generation
        return bytes(self._branch.data[generation.start.offset : generation.ending.text_end])

    @property
    def generated_text(self) -> str:
        """What this writer has written, without a stop string."""
        return to_text(self._data)

    @property
    def output(self) -> Output:
        """What it has written, with the logprobs. Its `finish_reason` is "stop" until it ends."""
        generation = self._generation
        reason, text_end, _ = generation.ending
        return output_of(self._branch, generation.start, reason or FinishReason.STOP, text_end)

    @property
    def last_token(self) -> int | None:
        """The token that it last drew or took, EOS too. None at first and after a rewind."""
        return self._last_token

    async def look(self, ahead: Tokens = ()) -> Odds:
        """The odds of the next token.

        The same pass also looks after each of the tokens `ahead`. If they are then taken, those
        looks need no pass and no round.
        """
        branch, guesses, generation = self._begin(), self.vocab.table.check(ahead), self._generation
        if guesses or generation.prediction is None:
            with branch.writing():
                await generation.look(guesses)
        known = self._look if self._look and self._look.node is branch.tip else None
        # A fork shares its parent's mask, but a random stage gives it odds of its own.
        if known is None or known.draw.key != branch.draw_key:
            draw = self._pending(generation.settings.sampler)
            if draw.cursor and not generation.limit_reached:
                draw.lazy_mask = (
                    known.draw.lazy_mask if known else LazyMask(draw.cursor, "optimistic")
                )
            self._look = known = _Look(branch.tip, draw, Odds(draw))
        return known.odds

    def draw(
        self, *, bias: Bias | None = None, proposal: torch.Tensor | None = None, masked: bool = True
    ) -> int | None:
        """Draw the next token, and return it. None is a dead end.

        The mask applies first. Then come `bias` and the stages; or in their place `proposal`,
        the logits to draw from. If it is not `masked`, an illegal token is a dead end too.
        """
        branch, look = self._begin(), self._looked()
        if bias is not None and proposal is not None:
            raise InputError("a draw takes a bias or a proposal, not both")
        if self._generation.end_if_over_budget():  # its forks have taken the last tokens
            return None
        stages = self._generation.settings.sampler if proposal is None else (_Proposal(proposal),)
        draw = self._pending(stages if bias is None else (bias_stage(bias, self.vocab), *stages))
        if not check_flag("masked", masked, or_none=True):
            draw.mask, draw.is_legal = None, look.odds.allows
        elif draw.cursor:
            with branch.run.stopwatch.phase("mask"):
                draw.lazy_mask = LazyMask(draw.cursor, "eager")
        if proposal is not None:
            draw.memory_chain = self._chain_for_memory(look)
        return self._write(draw)

    async def gen(
        self, *, max_tokens: int | None = None, stop: StopRule | Iterable[StopRule] | None = None
    ) -> str:
        """Look and draw for a stretch, and give its text. The writer can go on, unless `finished`.

        The stretch ends after `max_tokens`, or after the token at which `stop` matches its text.
        Nothing is cut off. A character that it leaves unfinished comes with the next stretch.
        """
        branch, rules = self._begin(), StopRules.of(stop).bind(self.vocab, ignore_eos=False)
        limit = (
            math.inf if max_tokens is None else check_integer("max_tokens", max_tokens, minimum=0)
        )
        start, decoder = branch.here(), StreamDecoder()
        decoder.push(before := self._data)
        while not self.finished and len(branch.tokens) - start.index < limit:
            searched = len(branch.data)
            await self.look()
            if (
                self.draw() in rules.tokens
                or rules.find(branch.data, start.offset, searched)
                or rules.any_holds(branch.data[start.offset :])
                or (
                    rules.with_controls
                    and rules.find_with_controls(self.vocab, branch.tokens[start.index :])
                )
            ):
                break
        return decoder.push(self._data[len(before) :]) + (decoder.flush() if self.finished else "")

    def take(self, token: int) -> int:
        """Go on with a token of the script's own choosing. It is recorded as forced.

        Returns the token that was really taken, which is another where `run.branch` changes it.
        """
        self._begin()
        look, (token,) = self._looked(), self.vocab.table.check([token])
        draw = self._pending(self._generation.settings.sampler)
        if not look.odds.allows(token):
            by_constraint = draw.cursor if draw.mask is None else None
            why = by_constraint.state.explain(token) if by_constraint else "there is no room"
            raise InputError(f"the writer cannot take token {token}: {why}")
        draw.taken, draw.lazy_mask = token, look.draw.lazy_mask
        draw.memory_chain = self._chain_for_memory(look)
        taken = self._write(draw)
        assert taken is not None
        return taken

    def spread(self, tokens: Iterable[int]) -> list[Self]:
        """Take each token in a writer of its own. The first is this one, and the rest are forks."""
        chosen = self.vocab.table.check(tokens)
        writers = [self, *self._forks(len(chosen) - 1)] if chosen else []
        for writer, token in zip(writers, chosen, strict=True):
            writer.take(token)
        return writers

    @overload
    def fork(self) -> Self: ...
    @overload
    def fork(self, count: int) -> list[Self]: ...
    def fork(self, count: int | None = None) -> Self | list[Self]:
        """A new writer with the same text and logits; or a list of `count` of them.

        One for which the run's `token_budget` has no token left is `finished` at once.
        """
        if self._look is None and self._last_token is None:  # it may never write itself
            self._branch.budget.release(self._branch)
        forks = self._forks(1 if count is None else check_integer("count", count, minimum=0))
        for fork in forks:
            fork._generation.end_if_over_budget()
        return forks[0] if count is None else forks

    def _forks(self, count: int) -> list[Self]:
        self._check_open()
        generations = map(self._generation.for_fork, self._branch.fork(count))
        forks = [type(self)(generation, self._memory_from) for generation in generations]
        for fork in forks:
            fork._look, fork._last_token = self._look, self._last_token
        return forks

    def rewind(self, length: int) -> None:
        """Go back to having written `length` tokens. A finished writer can then go on."""
        self._check_open()
        if check_integer("length", length, minimum=0) > len(self.generated):
            raise InputError(f"the writer has {len(self.generated)} tokens, not {length}")
        branch, generation = self._branch, self._generation
        branch.begin_action()
        if length == len(self.generated) and generation.ending.text_end is not None:
            return  # the stop string is still there
        branch.backtrack(generation.start.index + length)
        if branch.dropped_record:
            branch.dropped_record.backtracked = True
        branch.resume()
        generation.finish(None)
        self._last_token = None
        self._finish_if_stuck()

    def prune(self, reason: str, *, why: str = "") -> None:
        """Give this writer up. It stays in the tree, and goes to `run.pruned`."""
        self._branch.prune(check_reason(reason), why)
        self._generation.forget_predictions()
        self._look = None

    def _check_open(self) -> None:
        if len(self._branch.marks) <= self._depth:
            raise ControllerError("this writer was closed by seq.keep")

    def _begin(self) -> Branch:
        self._check_open()
        if self.finished:
            raise ControllerError(f"this writer has finished, by {self.finish_reason!r}")
        self._branch.begin_action()
        return self._branch

    def _looked(self) -> _Look:
        if self._look is None or self._look.node is not self._branch.tip:
            raise ControllerError("`await writer.look()` must come before each draw or take")
        return self._look

    def _pending(self, stages: Sequence[Stage]) -> PendingDraw:
        generation = self._generation
        mask = generation.decoder.thought.mask() if generation.decoder.thought else None
        mask = (_ONLY_EOS, self.vocab.eos.mask) if generation.limit_reached else mask
        draw = generation.pending(stages, mask=mask, cursor=generation.decoder.own_cursor())
        draw.model = generation.predictions[self._branch.tip]
        return draw

    def _chain_for_memory(self, look: _Look) -> SamplerChain | None:
        if not any(isinstance(stage, StatefulStage) for stage in look.draw.stages):
            return None
        # The look may be a parent's, whose branch has gone on since.
        draw = replace(look.draw, history=self._branch.tokens)
        if self._memory_from == "drawn":
            return draw.resolve().funnel()
        return unconstrained_chain(draw)

    def _write(self, draw: PendingDraw) -> int | None:
        self._last_token = token = self._generation.draw_now(draw)
        self._generation.check_end(token)
        self._finish_if_stuck()
        return token

    def _finish_if_stuck(self) -> None:
        """Finish at once if no token can follow, so that `finished` needs no further call."""
        generation, state, self._look = self._generation, self.constraint_state, None
        thought = generation.decoder.thought
        if thought and thought.answer_start() is None:
            state = None
        if generation.ended or (state and state.complete):
            generation.end_if_over_budget()
        elif state and not state.can_continue:
            generation.finish(FinishReason.DEAD_END)
        else:
            generation.end_if_full()


def open_writer(branch: Branch, settings: Settings, memory_from: MemorySource) -> Writer:
    check_choice("memory_from", memory_from, get_args(MemorySource))
    if settings.heal:
        raise InputError("a writer cannot heal its prompt, since that changes the distribution")
    if settings.constraint is not None:
        settings = replace(settings, ignore_eos=False)
    branch.ensure_context()
    writer = Writer(Generation(branch, settings, final=False), memory_from)
    writer._finish_if_stuck()
    return writer


def close_writer(writer: Writer) -> None:
    """Leave the branch as `gen` would, so that a script can go on with it."""
    writer._check_open()
    writer._generation.close()


class _Proposal:
    """A stage that puts a script's logits in the place of the model's."""

    def __init__(self, logits: torch.Tensor) -> None:
        self._logits = logits

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return self._logits

    def __repr__(self) -> str:
        return "proposal"
