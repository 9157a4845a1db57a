"""Choosing a token: a draw as data, and the live chooser. `replay/` has the others."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

from workbench.engine.activations import Activations
from workbench.generation.masks import LazyMask
from workbench.generation.token_state import ConstraintCursor
from workbench.sampling import fused, noise
from workbench.sampling.chain import SamplerChain, StageStates
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import Stage
from workbench.sampling.stopping import FinishReason
from workbench.sampling.summary import Summary
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary
from workbench.trace.candidates import Score
from workbench.trace.draw import Draw
from workbench.trace.recorder import NamedMask, describe_draw
from workbench.trace.records import (
    BranchPath,
    Effect,
    MaskRecord,
    MaskSource,
    TokenKind,
    TokenRecord,
)
from workbench.trace.stopwatch import Stopwatch

_PADDING = MaskRecord(MaskSource.PADDING, "the ids that are tokens")
_WRITERS = MaskRecord(MaskSource.CONSTRAINT, "the writer's")


class Choice(NamedTuple):
    """What a chooser decided."""

    token: int
    kind: TokenKind
    logprob: float
    describe: Callable[[TokenRecord], None]
    """Fills in the token's record."""
    chain: SamplerChain | None = None
    """The distributions that it was drawn from, which stages with memory are told of."""
    earlier_scores: Iterable[Score | None] = ()
    """If no pass was made, the scores of the tokens before it, the latest first."""


@dataclass(eq=False, slots=True)
class PendingDraw:
    """A draw that is still to be made: its logits may not have come, nor its mask been made."""

    path: BranchPath
    index: int
    """How many choices its branch has made before."""
    key: int
    """The address of its noise."""
    history: Sequence[int]
    start: int
    vocab: Vocabulary
    memory: StageStates
    stopwatch: Stopwatch
    stages: Sequence[Stage]
    mask: NamedMask | None = None
    """A controller's mask, or healing's."""
    cursor: ConstraintCursor | None = None
    lazy_mask: LazyMask | None = None
    kind: TokenKind = TokenKind.SAMPLED
    is_legal: Callable[[int], bool] | None = None
    """Set if the masks let illegal tokens through. Drawing one is then a dead end."""
    taken: int | None = None
    """The token, if a search has picked it."""
    memory_chain: SamplerChain | None = None
    """What stages with memory are told of, if the token does not come through them."""
    model: Prediction | None = None
    activations: Activations | None = None
    """The hidden states that come with the logits, if the options name any `layers`."""
    batched: Choice | None = None
    """Its outcome, or that of its optimistic first try, if the round has worked that out."""

    @property
    def is_optimistic(self) -> bool:
        return self.lazy_mask is not None and self.lazy_mask.schedule == "optimistic"

    @property
    def is_compiled(self) -> bool:
        """Whether the compiled loops can make the draw, or its optimistic first try, unaided."""
        return (
            self.model is not None
            and fused.applies_to(self.model)
            and not fused.first_compiled(self.stages)
            and (self.lazy_mask is None or self.lazy_mask.is_made or self.is_optimistic)
        )

    def masks(self, *, constrained: bool = True) -> list[NamedMask]:
        with self.stopwatch.phase("mask"):
            masks = [self.mask] if self.mask else []
            if (drawable := self.vocab.table.drawable) is not None:
                masks.append((_PADDING, drawable.mask))
            if self.lazy_mask and constrained:
                masks += self.lazy_mask.masks(self.stopwatch)
            return masks

    def resolve(self, *, constrained: bool = True) -> Draw:
        """The draw in full, once its logits have come; with its constraint's mask, or without."""
        assert self.model is not None
        masks = self.masks(constrained=constrained)
        context = self.history, self.start, self.vocab, self.key, self.memory
        return Draw(self.model, intersection(masks), tuple(self.stages), *context, tuple(masks))

    def frozen(self) -> "PendingDraw":
        """A copy that stays valid when the branch goes on."""
        return replace(self, history=tuple(self.history))


def intersection(masks: Sequence[NamedMask]) -> Mask | None:
    """The tokens that all the masks allow; None if there is no mask."""
    return reduce(operator.and_, (mask for _, mask in masks)) if masks else None


def drawn(
    token: int,
    kind: TokenKind,
    draw: Draw,
    chain: SamplerChain,
    summary: Summary | None = None,
    *,
    masked: bool = True,
) -> Choice:
    """The choice of a token in a draw. Unless `masked`, the chain lacks the constraint's mask.

    With a `summary`, the chain need not have the compiled stages at its end.
    """

    def describe(record: TokenRecord) -> None:
        if masked:
            own = summary or fused.summarize(chain, token)
        else:  # the chain is not the one that the token is distributed by
            own = fused.summarize(SamplerChain(draw.model), token)
        describe_draw(record, own, draw.masks if masked else None, draw.stages, draw.vocab)

    logprob = summary.logprob if summary else draw.model.logprob(token)
    return Choice(token, kind, logprob, describe, chain)


def taken(token: int, kind: TokenKind, pending: PendingDraw) -> Choice:
    """The choice of a token by a search. Its record has the mask only if that was made anyway."""
    model, lazy_mask = pending.model, pending.lazy_mask
    assert model is not None

    def describe(record: TokenRecord) -> None:
        known = pending.cursor is not None and (lazy_mask is None or lazy_mask.is_made)
        mask = intersection(pending.masks()) if known else None
        masks = None if mask is None else [(_WRITERS, mask)]
        summary = fused.summarize(SamplerChain(model, mask), token)
        describe_draw(record, summary, masks, (), pending.vocab)

    return Choice(token, kind, model.logprob(token), describe)


def _fused(draw: Draw, chain: SamplerChain) -> fused.FusedDraw:
    """What is left of a draw after the stages that its chain has."""
    stages = draw.stages[len(chain.stages) :]
    return fused.FusedDraw(chain, stages, draw.key, draw.history, draw.start)


def _draw(pending: PendingDraw, *, constrained: bool) -> Choice | None:
    """One draw. On a long row, only the stages up to the last that is not compiled get theirs."""
    draw = pending.resolve(constrained=constrained)
    first = fused.first_compiled(draw.stages) if fused.applies_to(draw.model) else None
    chain = draw.funnel(draw.stages[:first])
    if first is not None and len(chain.stages) == first:
        if summary := fused.draw_all([_fused(draw, chain)])[0]:
            return drawn(summary.token, pending.kind, draw, chain, summary, masked=constrained)
        draw.run(chain, draw.stages[first:])
    if chain.is_empty:
        return None
    token = noise.draw(chain.final.logits, draw.key)
    return drawn(token, pending.kind, draw, chain, masked=constrained)


class Chooser:
    """Makes a run's choices live: by the seed's noise, and as the program asks.

    A run depends on its chooser for all that a replay must do in another way.
    """

    failure: Exception | None = None
    """An error that ends the run even if the program catches it."""

    def needs_logits(self, pending: PendingDraw) -> bool:
        return True

    def choose_all(self, draws: Sequence[PendingDraw]) -> Iterator[Choice | None]:
        """The choices of a round, in order. If one raises, the next can still be had.

        The draws that run no code of the user's are first worked out together.
        """
        batch = {d: d.resolve(constrained=not d.is_optimistic) for d in draws if d.is_compiled}
        chains = [SamplerChain(draw.model, draw.mask) for draw in batch.values()]
        pairs = zip(batch.values(), chains, strict=True)
        summaries = fused.draw_all([_fused(draw, chain) for draw, chain in pairs])
        for (pending, draw), chain, summary in zip(batch.items(), chains, summaries, strict=True):
            if summary:
                masked = not pending.is_optimistic
                choice = drawn(summary.token, pending.kind, draw, chain, summary, masked=masked)
                pending.batched = choice
        return map(self.choose, draws)

    def choose(self, pending: PendingDraw) -> Choice | None:
        """Apply the masks and the stages, and draw. None is a dead end."""
        if pending.taken is not None:
            return taken(pending.taken, TokenKind.FORCED, pending)
        choice = pending.batched or _draw(pending, constrained=not pending.is_optimistic)
        if not (pending.is_optimistic and pending.lazy_mask):
            return choice
        # The winner among all tokens, if it is legal, is also the winner among the legal ones.
        with pending.stopwatch.phase("mask"):
            if choice and pending.lazy_mask.allows(choice.token):
                return choice
        return _draw(pending, constrained=True)

    def choose_option(
        self, path: BranchPath, options: Sequence[str], scores: Sequence[float], best: int
    ) -> tuple[int, bool]:
        """The index that a `select` takes, and whether the user put it in the place of `best`."""
        return best, False

    def observe(self, record: TokenRecord) -> None:
        """Called with every token that goes into the trace."""

    def known_effect(self, path: BranchPath) -> Effect | None:
        """The outcome of the branch's next effect, if it is not to happen."""
        return None

    def shows_prints(self, path: BranchPath, step: int) -> bool:
        return True

    def new_variables(self, acting: Callable[[], BranchPath]) -> dict[str, Any]:
        """The run's `variables`. `acting` gives the branch that is using them."""
        return {}

    def check_ended(self, reasons: Mapping[BranchPath, FinishReason | str | None]) -> None:
        """Called when the program has ended, with why each branch ended or was pruned."""
