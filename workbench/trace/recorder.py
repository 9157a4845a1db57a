"""Builds the token records while a run goes on."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from workbench.sampling.levels import LEVEL_OF
from workbench.sampling.stage import Stage, stage_name
from workbench.sampling.summary import Summary
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary
from workbench.trace.candidates import Candidates
from workbench.trace.records import (
    PHASES,
    BranchPath,
    Effect,
    Event,
    MaskRecord,
    PhaseSeconds,
    StageRecord,
    StepRecord,
    TokenKind,
    TokenRecord,
)

NamedMask = tuple[MaskRecord, Mask]


class Recorder:
    """The five lists of a trace, as they grow."""

    def __init__(self) -> None:
        self.tokens: list[TokenRecord] = []
        self.steps: list[StepRecord] = []
        self.printed: list[Event] = []
        self.actions: list[Event] = []
        self.effects: list[Effect] = []

    def add_token(
        self,
        parent: TokenRecord | None,
        branch: BranchPath,
        token: int,
        data: bytes,
        kind: TokenKind,
    ) -> TokenRecord:
        record = TokenRecord(
            id=len(self.tokens),
            parent=parent.id if parent else None,
            branch=branch,
            step=len(self.steps),
            position=parent.position + 1 if parent else 0,
            token=token,
            data=data,
            kind=kind,
        )
        self.tokens.append(record)
        return record

    def event(self, branch: BranchPath, text: str) -> Event:
        return Event(len(self.steps), branch, text, len(self.tokens))

    def add_last_step(self, step: StepRecord) -> None:
        """A last round in which branches only ended is no step: its cost joins the one before."""
        index = len(self.steps)
        acted = any(
            records and records[-1].step == index for records in (self.tokens, self.printed)
        )
        if acted or step.batch_size or not self.steps:
            self.steps.append(step)
            return
        last = self.steps[-1]
        self.steps[-1] = replace(
            last,
            seconds=PhaseSeconds({one: last.seconds[one] + step.seconds[one] for one in PHASES}),
            forward_passes=last.forward_passes + step.forward_passes,
            computed_tokens=last.computed_tokens + step.computed_tokens,
        )

    def settle_backtracking(self, tips: Iterable[int]) -> None:
        """A token that one branch dropped is not backtracked if another branch kept it."""
        kept = set(tips)
        for record in reversed(self.tokens):
            if record.id in kept:
                record.backtracked = False
                if record.parent is not None:
                    kept.add(record.parent)
        for record in self.tokens:  # a drawn EOS hangs off its branch, and goes with its parent
            if record.parent is not None and self.tokens[record.parent].backtracked:
                record.backtracked = True


@lru_cache(256)
def _interned(masks: tuple[MaskRecord, ...]) -> tuple[MaskRecord, ...]:
    return masks


def _name_of(stage: Stage) -> str:
    if type(stage) in LEVEL_OF:  # these cannot change, but 0, 0.0 and -0.0 are equal
        return _fixed_name(stage, repr(vars(stage)))
    return sys.intern(stage_name(stage))


@lru_cache(256)
def _fixed_name(stage: Stage, values: str) -> str:
    return stage_name(stage)


def describe_draw(
    record: TokenRecord,
    summary: Summary,
    masks: Sequence[NamedMask] | None,
    stages: Sequence[Stage],
    vocab: Vocabulary,
) -> None:
    """Fill in what the masks and each stage did on the way to the summary's token.

    An optimistic draw has no `masks`, and its summary must be of the model alone.
    """
    record.entropy = summary.entropy
    record.vocab_size = vocab.table.drawable_count
    parts = None if masks is None else [mask for _, mask in masks]
    record.candidates = Candidates.of_draw(summary, parts, vocab)
    if masks is not None:
        record.sampled_logprob = summary.sampled_logprob
        record.mask_size, record.mask_kept = summary.mask_size, summary.mask_kept
        record.masks = _interned(tuple(name for name, _ in masks))
        record.stages = tuple(
            StageRecord(_name_of(stage), *figures)
            for stage, figures in zip(stages, summary.stages, strict=False)
        )


def copy_draw(old: TokenRecord, record: TokenRecord) -> None:
    """`describe_draw` for a draw that a replay repeats."""
    record.sampled_logprob = old.sampled_logprob
    record.entropy, record.vocab_size = old.entropy, old.vocab_size
    record.mask_size, record.mask_kept, record.masks = old.mask_size, old.mask_kept, old.masks
    record.stages, record.candidates = old.stages, old.candidates
