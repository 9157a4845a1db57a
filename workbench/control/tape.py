"""What a replay follows: the choices of an earlier run, perhaps with one changed.

A program is a function of its choices, so running a pristine copy with the recorded ones brings
back its state, whatever that is made of. A recorded draw needs no forward pass.

After the change, only what cannot depend on it stays on the tape. A controller's branches know of
each other only by reading `seq.variables`. A script sees all the sequences that it has made.
"""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from workbench.control.dictation import Dictation
from workbench.errors import InputError, ReplayError
from workbench.sampling.chain import SamplerChain
from workbench.sampling.stopping import FinishReason
from workbench.trace.draw import Draw
from workbench.trace.records import BranchPath, Effect, TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import branch_name

_SAME_MODEL_NATS = 0.3
"""Wide enough for another device or number type."""
_ROUNDING_NATS, _SAME_STAGES_NATS = 2e-3, 0.05
_NEGLIGIBLE = -20.0
"""Down here, a low temperature magnifies rounding without changing any draw."""


def _gap(one: float, other: float) -> float:
    return 0.0 if one == other or max(one, other) < _NEGLIGIBLE else abs(one - other)


class Tape:
    """An earlier run's records and effects, in a queue for each branch."""

    def __init__(
        self,
        run: Run,
        *,
        scripted: bool,
        target: TokenRecord | None = None,
        replacement: int | str | None = None,
        spare: Sequence[Effect] = (),
    ) -> None:
        """With a `target` and no `replacement`, the replay is to stop there and give its draw.

        `spare` effects come after the run's own: see `unused_effects`.
        """
        self.run, self.target, self.replacement = run, target, replacement
        self.arrived = False
        """Whether the target has been reached."""
        self.draw: Draw | None = None
        self.dictation: Dictation | None = None
        """Set at the target, if the replacement is a text of several tokens."""
        self.failure: Exception | None = None
        """Kept here as well as raised, since a script could catch it."""
        self._depth = 1 if scripted else None
        self._exposed: set[BranchPath] = set()
        self._records: dict[BranchPath, deque[TokenRecord]] = defaultdict(deque)
        self._effects: dict[BranchPath, deque[Effect]] = defaultdict(deque)
        for record in run.records:
            self._records[record.branch].append(record)
        for effect in run.effects:
            self._effects[effect.branch].append(effect)
        self._spare: dict[BranchPath, deque[Effect]] = defaultdict(deque)
        for effect in spare:
            self._spare[effect.branch].append(effect)

    def expose(self, path: BranchPath) -> None:
        """The change can reach this branch and its forks."""
        self._exposed.add(path[: self._depth])

    def arrive(self, path: BranchPath) -> None:
        self.arrived = True
        self.expose(path)

    @property
    def changed(self) -> bool:
        """Whether all of the replacement has been written."""
        return self.arrived and not (self.dictation and self.dictation.rest)

    def dictating(self, path: BranchPath) -> Dictation | None:
        own = self.dictation
        return own if own and own.rest and own.branch == path else None

    def check_ended(self, finishes: Mapping[BranchPath, FinishReason | None]) -> None:
        """The replay has ended, so it must have made its change."""
        if self.target and not self.arrived:
            self.diverge(self.target, "it ended before that")
        if self.dictation and self.dictation.rest:
            self.fail(self.dictation.unfinished(finishes))

    def _is_exposed(self, path: BranchPath) -> bool:
        return any(path[: length + 1] in self._exposed for length in range(len(path)))

    def follows(self, path: BranchPath) -> bool:
        return not self.arrived or not self._is_exposed(path)

    def repeats(self, path: BranchPath, step: int) -> bool:
        """Whether the branch did in the earlier run what it does in this step."""
        # A last round in which branches only ended has no record.
        rounds = len(self.run.step_records) + (not self.run.paused)
        return self.follows(path) and step < rounds

    def expected(self, path: BranchPath) -> TokenRecord | None:
        """The record that the branch is to write next, if it is still on the tape."""
        records = self._records.get(path)
        return records[0] if records and self.follows(path) else None

    def check(self, record: TokenRecord) -> None:
        """Take the record's twin off the tape."""
        if dictation := self.dictating(record.branch):
            try:
                dictation.hear(record)
            except InputError as error:
                self.fail(error)
        if (old := self.expected(record.branch)) is None:
            return
        if (old.position, old.token, old.data) != (record.position, record.token, record.data):
            self.diverge(old, f"it wrote {record.text!r} at position {record.position}")
        if old is self.target and not self.arrived:
            self.diverge(old, "it made no choice there")
        self._records[record.branch].popleft()

    def check_draw(self, old: TokenRecord, funnel: SamplerChain) -> None:
        """Names and sizes of masks cannot tell that the model, or a stage's code, has changed."""
        drift, candidates = 0.0, list(old.candidates or ())
        for one in candidates:
            known = one.token < len(funnel.model.logits)
            found = funnel.model.logprob(one.token) if known else -math.inf
            drift = max(drift, _gap(found, one.logprob))
            if drift > _SAME_MODEL_NATS:
                logprobs = f"a logprob of {found:.2f}, not {one.logprob:.2f}"
                self.diverge(old, f"the model gives {one.text!r} {logprobs}")
        if old.mask_size is None or drift > _ROUNDING_NATS:
            return
        for before, (_, after) in zip(old.stages, funnel.stages, strict=False):
            size = np.count_nonzero(after.logits > -np.inf)
            if abs(size - before.size) > before.size // 50:  # in a long tail, rounding moves a few
                self.diverge(old, f"{before.name} keeps {size:,} tokens, not {before.size:,}")
        for one in candidates:
            found = -math.inf if funnel.is_empty else funnel.final.logprob(one.token)
            if _gap(found, one.sampled_logprob) > _SAME_STAGES_NATS:
                logprobs = f"a logprob of {found:.2f}, not {one.sampled_logprob:.2f}"
                self.diverge(old, f"its stages give {one.text!r} {logprobs}")

    def effect(self, path: BranchPath) -> Effect | None:
        """The recorded outcome of the branch's next effect; None if it is to happen anew."""
        if self._effects.get(path) and self.follows(path):
            return self._effects[path].popleft()
        if old := self.expected(path):
            self.diverge(old, "it asked for an effect that the run did not have")
        if self._spare.get(path) and not self._is_exposed(path):
            return self._spare[path].popleft()
        return None

    def unused_effects(self) -> list[Effect]:
        """What still lies ahead of the branches that no change has reached."""
        queues = (*self._effects.items(), *self._spare.items())
        return [effect for path, queue in queues if not self._is_exposed(path) for effect in queue]

    def option(
        self, path: BranchPath, options: Sequence[str], scores: Sequence[float]
    ) -> tuple[int, bool] | None:
        """The index that a `select` is to take, and whether that is a user's choice."""
        if (old := self.expected(path)) is None:
            return None
        if old.option is None or [text for text, _ in old.options] != list(options):
            self.diverge(old, "it selects among other options")
        for (text, before), score in zip(old.options, scores, strict=True):
            if score != before and abs(score - before) > _SAME_MODEL_NATS * max(1, -before / 20):
                self.diverge(
                    old, f"the model gives {text!r} a score of {score:.2f}, not {before:.2f}"
                )
        if old is not self.target:
            return old.option, old.kind == TokenKind.CHOSEN
        if not isinstance(self.replacement, str) or self.replacement not in options:
            self.fail(InputError(f"{self.replacement!r:.80} is not one of the options {options}"))
        self.arrive(path)
        return options.index(self.replacement), True

    def diverge(self, old: TokenRecord, how: str) -> NoReturn:
        where = f"record {old.id}, {old.text!r} in branch {branch_name(old.branch)}"
        self.fail(
            ReplayError(
                f"the replay left the run at {where}: {how}. It needs the same model, program "
                "and options, with randomness from seq.rng and outside input through seq.effect"
            )
        )

    def fail(self, error: Exception) -> NoReturn:
        self.failure = self.failure or error
        raise error
