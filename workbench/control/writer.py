"""Writing token by token, with the script in charge of each: what searches are made of."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self, overload

import torch

from workbench.checks import check_integer
from workbench.control import calls
from workbench.control.actions import check_reason
from workbench.control.branch import Branch
from workbench.control.controller import ControllerView
from workbench.control.drawing import Drawing, Drawn
from workbench.control.links import Guide
from workbench.control.masking import Gate
from workbench.control.odds import Odds
from workbench.control.options import Settings
from workbench.control.passage import Passage
from workbench.engine.tree import Node
from workbench.errors import ControllerError, InputError
from workbench.sampling.bias import Bias, bias_stage
from workbench.sampling.chain import SamplerChain
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import StageContext, StatefulStage
from workbench.sampling.stopping import FinishReason
from workbench.text.decoder import to_text
from workbench.text.vocabulary import Tokens
from workbench.trace.recorder import describe_draw
from workbench.trace.records import MaskRecord, MaskSource, TokenKind

_ONLY_EOS = MaskRecord(MaskSource.CONTROLLER, "eos, since max_tokens is reached")
_CONSTRAINT = MaskRecord(MaskSource.CONSTRAINT, "the writer's")


class Writer(ControllerView):
    """From `seq.writer()`. Call `await look()` and then `draw` or `take`, until it has `finished`.

    It keeps the constraint's state and applies the stop rules and `max_tokens`. So that every
    token has its true probability, it never fast-forwards or retries, and a constrained text
    ends by drawing EOS, for which there is room even at `max_tokens`.
    """

    def __init__(self, passage: Passage) -> None:
        super().__init__(passage)
        self._odds: Odds | None = None
        self._predictions: dict[Node, Prediction] = {}

    @classmethod
    def _open(cls, branch: Branch, settings: Settings) -> Self:
        if settings.heal:
            raise InputError("a writer cannot heal its prompt, since that changes the distribution")
        if settings.constraint is not None:
            settings = replace(settings, ignore_eos=False)
        calls.ensure_context(branch)
        writer = cls(Passage.open(branch, settings, final=False))
        writer._settle()
        return writer

    @property
    def finish_reason(self) -> FinishReason | None:
        """Why it has finished; None while it can go on."""
        return self._passage.finish

    @property
    def finished(self) -> bool:
        """Whether it can take no further token, unless it is rewound."""
        return self._passage.finish is not None

    @property
    def valid(self) -> bool:
        """Whether it has finished, at no dead end, with a text that its constraint accepts."""
        constraint, finish = self._passage.settings.constraint, self.finish_reason
        if constraint is None or finish == FinishReason.EOS:
            return finish not in (None, FinishReason.DEAD_END)
        return finish == FinishReason.STOP and constraint.matches(self._data)

    @property
    def max_tokens(self) -> int:
        """The most tokens that it may write, not counting EOS."""
        return self._passage.settings.max_tokens

    @property
    def _data(self) -> bytes:
        return bytes(self._branch.data[self._passage.start.offset : self._passage.stop_offset])

    @property
    def generated_text(self) -> str:
        """What this writer has written, without a stop string."""
        return to_text(self._data)

    async def look(self, ahead: Tokens = ()) -> Odds:
        """The odds of the next token.

        The same pass also looks after each of the tokens `ahead`. If they are then taken, those
        looks need no pass and no round.
        """
        branch, guesses = self._begin(), self.vocab.table.check(ahead)
        if guesses or branch.tip not in self._predictions:
            with branch.writing():
                self._predictions = await calls.predict_along(branch, guesses)
        if self._odds is None or self._odds._node is not branch.tip:
            stages, state = self._passage.settings.sampler, self.constraint_state
            prediction = self._predictions[branch.tip]
            self._odds = Odds(branch, prediction, stages, state, must_end=self._is_full)
        return self._odds

    def draw(
        self, *, bias: Bias | None = None, proposal: torch.Tensor | None = None, masked: bool = True
    ) -> int | None:
        """Draw the next token, and return it. None is a dead end.

        The mask applies first. Then come `bias` and the stages; or in their place `proposal`,
        the logits to draw from. If it is not `masked`, an illegal token is a dead end too.
        """
        branch, odds, passage = self._begin(), self._looked(), self._passage
        if bias is not None and proposal is not None:
            raise InputError("a draw takes a bias or a proposal, not both")
        stages = passage.settings.sampler if proposal is None else (_Proposal(proposal),)
        stages = stages if bias is None else (bias_stage(bias, self.vocab), *stages)
        guide, searched, gate = self._guide, len(branch.data), None
        if guide and masked:
            with branch.shared.stopwatch.phase("mask"):
                gate = Gate(branch.shared, guide, searched, (), "eager", (), may_give_up=False)
        mask = (_ONLY_EOS, self.vocab.eos.mask) if masked and self._is_full else None

        def illegal(token: int) -> bool:
            return not masked and not odds.allows(token)

        drawing = Drawing(
            branch, mask, stages, lambda t: illegal(t) or passage.ends_unseen(t), gate=gate
        )
        drawn = drawing.now(odds._prediction)
        drawn = None if drawn and illegal(drawn.token) else drawn
        self._advance(drawn, guide, searched, None if proposal is None else odds)
        return None if drawn is None else drawn.token

    def take(self, token: int) -> None:
        """Go on with a token of the script's own choosing. It is recorded as forced."""
        branch, odds = self._begin(), self._looked()
        (token,), guide, searched = self.vocab.table.check([token]), self._guide, len(branch.data)
        if not odds.allows(token):
            why = guide.state.explain(token) if guide and not self._is_full else "there is no room"
            raise InputError(f"the writer cannot take token {token}: {why}")
        kept, logprob = not self._passage.ends_unseen(token), odds._prediction.logprob(token)
        record = branch.put(token, TokenKind.FORCED, logprob, branch.memory, kept=kept)
        branch.shared.usage.forced_tokens += 1
        branch.next_draw_key()  # or a random stage would toss the same coin for the next token
        if record:
            with branch.shared.stopwatch.phase("recording"):
                masks = [(_CONSTRAINT, odds.mask)] if guide and "mask" in vars(odds) else None
                funnel = SamplerChain(odds._prediction, odds.mask if masks else None)
                describe_draw(record, funnel, masks, self.vocab)
            if guide:
                guide.describe(record, searched)
        self._advance(Drawn(token, kept), guide, searched, odds)

    def spread(self, tokens: Iterable[int]) -> list[Self]:
        """Take each token in a writer of its own. The first is this one, and the rest are forks."""
        chosen = self.vocab.table.check(tokens)
        writers = [self, *self.fork(len(chosen) - 1)] if chosen else []
        for writer, token in zip(writers, chosen, strict=True):
            writer.take(token)
        return writers

    @overload
    def fork(self) -> Self: ...
    @overload
    def fork(self, count: int) -> list[Self]: ...
    def fork(self, count: int | None = None) -> Self | list[Self]:
        """A new writer with the same text and odds; or a list of `count` of them."""
        number = 1 if count is None else check_integer("count", count, minimum=0)
        self._check_open()
        forks = [type(self)(self._passage.on(fork)) for fork in self._branch.forks(number)]
        for fork in forks:
            fork._predictions, fork._odds = self._predictions, self._odds
        return forks[0] if count is None else forks

    def rewind(self, length: int) -> None:
        """Go back to having written `length` tokens. A finished writer can then go on."""
        self._check_open()
        if check_integer("length", length, minimum=0) > len(self.generated):
            raise InputError(f"the writer has {len(self.generated)} tokens, not {length}")
        branch, passage = self._branch, self._passage
        branch.act()
        if length == len(self.generated) and passage.stop_offset is not None:
            return  # the stop string is still there
        branch.rewind(passage.start.index + length)
        if branch.ending:
            branch.ending.backtracked = True
        branch.ending = passage.finish = passage.stop_offset = None
        self._settle()

    def prune(self, reason: str) -> None:
        """Give this writer up. It stays in the tree, and goes to `run.pruned`."""
        self._branch.prune(check_reason(reason))
        self._predictions, self._odds = {}, None

    def _check_open(self) -> None:
        if len(self._branch.marks) <= self._depth:
            raise ControllerError("this writer was closed by seq.keep")

    def _begin(self) -> Branch:
        self._check_open()
        if self.finished:
            raise ControllerError(f"this writer has finished, by {self.finish_reason!r}")
        self._branch.act()
        return self._branch

    def _looked(self) -> Odds:
        if self._odds is None or self._odds._node is not self._branch.tip:
            raise ControllerError("`await writer.look()` must come before each draw or take")
        return self._odds

    @property
    def _guide(self) -> Guide | None:
        passage, constraint = self._passage, self._passage.settings.constraint
        return None if constraint is None else passage.guiding.guide(constraint, passage.start)

    @property
    def _is_full(self) -> bool:
        written = len(self._branch.tokens) - self._passage.start.index
        return written >= self.max_tokens or self._branch.is_full

    def _advance(
        self, drawn: Drawn | None, guide: Guide | None, searched: int, unstaged: Odds | None
    ) -> None:
        """`unstaged` are the odds of a token that did not come through the stages."""
        passage, link = self._passage, self._branch.links[-1]
        if drawn and drawn.kept:
            link.guide = guide and passage.guiding.advanced(guide, drawn.token)
            if unstaged and any(isinstance(s, StatefulStage) for s in passage.settings.sampler):
                link.memory = unstaged._looked_at.remember(drawn.token, link.memory)
        passage.after_draw(drawn, searched)
        self._settle()

    def _settle(self) -> None:
        """Finish if no token can follow."""
        passage, state, self._odds = self._passage, self.constraint_state, None
        if not passage.finish and not (state and state.complete):
            if state and not state.can_continue:
                passage.finish = FinishReason.DEAD_END
            else:
                passage.out_of_room()
        self._branch.finish, self._branch.text_end = passage.finish, passage.stop_offset

    def _close(self) -> None:
        """Leave the branch as `gen` would, so that a script can go on with it."""
        self._check_open()
        self._passage.finish = self._passage.finish or FinishReason.STOP
        self._branch.text_end = None
        self._passage.close()


class _Proposal:
    def __init__(self, logits: torch.Tensor) -> None:
        self._logits = logits

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return self._logits

    def __repr__(self) -> str:
        return "proposal"
