"""Drawing one token, or in a replay taking it from the tape."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from workbench.control import calls
from workbench.control.branch import Branch
from workbench.control.dictation import Dictation
from workbench.control.masking import Gate
from workbench.control.tape import Tape
from workbench.control.tasks import ModelCall
from workbench.errors import InputError
from workbench.sampling import noise
from workbench.sampling.chain import SamplerChain, StageStates
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import Stage, StatefulStage, stage_name
from workbench.text.decoder import to_label
from workbench.text.token_set import Mask
from workbench.trace.draw import Draw
from workbench.trace.recorder import NamedMask, copy_draw, describe_draw
from workbench.trace.records import MaskRecord, MaskSource, TokenKind, TokenRecord
from workbench.trace.verdict import named_token, one_token

_PADDING = MaskRecord(MaskSource.PADDING, "the ids that are tokens")
_IF_IT_WAS_RIGHT = "If it should be allowed, change what refuses it, and generate again."


class Drawn(NamedTuple):
    token: int
    kept: bool
    """False for a token that ends the text without joining it."""


@dataclass
class Drawing:
    """One draw. Its token is added to the branch, unless `ending` holds for it."""

    branch: Branch
    mask: NamedMask | None
    stages: Sequence[Stage]
    ending: Callable[[int], bool]
    kind: TokenKind = TokenKind.SAMPLED
    gate: Gate | None = None

    def call(self) -> ModelCall[Drawn | None]:
        """Await this. None is a dead end."""
        branch, tape = self.branch, self.branch.shared.tape
        calls.ensure_context(branch)
        if tape is None or (old := self._recorded(tape)) is None:
            call = calls.predict(branch, self._draw)
        elif old is tape.target or any(isinstance(s, StatefulStage) for s in self.stages):
            call = calls.predict(branch, lambda model: self._redraw(tape, old, model))
        else:
            return ModelCall(branch.engine, [], lambda: self._repeat(tape, old))
        call.before_pass = self.gate.before_pass if self.gate else None
        return call

    def now(self, model: Prediction) -> Drawn | None:
        """The draw, where the model's prediction is already at hand."""
        tape = self.branch.shared.tape
        with self.branch.shared.stopwatch.phase("sampling"):
            if tape is None or (old := self._recorded(tape)) is None:
                return self._draw(model)
            return self._redraw(tape, old, model)

    def _recorded(self, tape: Tape) -> TokenRecord | None:
        """The record of this very draw. One that came to a dead end has none."""
        old = tape.expected(self.branch.path)
        return old if old and old.draw == self.branch.draws else None

    def _masks(self, *, gated: bool = True) -> list[NamedMask]:
        with self.branch.shared.stopwatch.phase("mask"):
            masks = [self.mask] if self.mask else []
            if (drawable := self.branch.vocab.table.drawable) is not None:
                masks.append((_PADDING, drawable.mask))
            return masks + self.gate.masks() if self.gate and gated else masks

    def _funnel(self, model: Prediction, masks: Sequence[NamedMask], key: int) -> SamplerChain:
        branch = self.branch
        with branch.shared.stopwatch.phase("mask"):
            funnel = SamplerChain(model, _intersection(masks))
        funnel.run(
            self.stages,
            tokens=branch.tokens,
            start=branch.marks[0].index,
            vocab=branch.vocab,
            key=key,
            memory=branch.memory,
        )
        return funnel

    def _draw(self, model: Prediction) -> Drawn | None:
        key, tape = self.branch.next_draw_key(), self.branch.shared.tape
        if tape and (dictation := tape.dictating(self.branch.path)):
            masks = self._masks()
            chosen = self._dictated(tape, dictation, model, masks)
            return self._take(chosen, self._funnel(model, masks, key), masks, TokenKind.CHOSEN)
        # The winner among all tokens, if it is legal, is also the winner among the legal ones.
        if self.gate and self.gate.schedule == "optimistic":
            funnel = self._funnel(model, self._masks(gated=False), key)
            token = None if funnel.is_empty else noise.draw(funnel.final.logits, key)
            with self.branch.shared.stopwatch.phase("mask"):
                legal = token is not None and self.gate.allows(token)
            if token is not None and legal:
                return self._take(token, funnel, None, self.kind)
        masks = self._masks()
        funnel = self._funnel(model, masks, key)
        if funnel.is_empty:
            return None
        return self._take(noise.draw(funnel.final.logits, key), funnel, masks, self.kind)

    def _take(
        self, token: int, funnel: SamplerChain, masks: Sequence[NamedMask] | None, kind: TokenKind
    ) -> Drawn:
        branch = self.branch
        memory = funnel.remember(token, branch.memory)
        with branch.shared.stopwatch.phase("recording"):
            drawn, record = self._add(token, kind, funnel.model.logprob(token), memory)
            if record:
                describe_draw(record, funnel, masks, branch.vocab)
        return drawn

    def _add(
        self, token: int, kind: TokenKind, logprob: float, memory: StageStates
    ) -> tuple[Drawn, TokenRecord | None]:
        branch, usage = self.branch, self.branch.shared.usage
        kept = not self.ending(token)
        record = branch.put(token, kind, logprob, memory, kept=kept)
        if record:
            record.draw = branch.draws - 1
            if self.gate:
                self.gate.describe(record)
        usage.sampled_tokens += 1
        if usage.time_to_first_token is None:
            usage.time_to_first_token = branch.shared.stopwatch.total()
        return Drawn(token, kept), record

    def _check_same(self, tape: Tape, old: TokenRecord) -> None:
        """The recorded token came from this draw only if the masks and stages are the same."""
        masked = old.mask_size is not None
        mask = _intersection(self._masks(gated=masked))
        size = len(self.branch.vocab) if mask is None else np.count_nonzero(mask)
        allowed = old.token < len(self.branch.vocab) and (mask is None or mask[old.token])
        if not allowed or (self.gate and not masked and not self.gate.allows(old.token)):
            tape.diverge(old, "its mask refuses that token")
        if masked and size != old.mask_size:
            tape.diverge(old, f"its mask allows {size:,} tokens, not {old.mask_size:,}")
        names = [stage_name(stage) for stage in self.stages]
        if masked and names != [stage.name for stage in old.stages]:
            tape.diverge(old, f"its stages are {names}")

    def _repeat(self, tape: Tape, old: TokenRecord) -> Drawn:
        """Take the recorded token and its figures, without the model."""
        branch = self.branch
        branch.next_draw_key()
        self._check_same(tape, old)
        calls.recall_scores(branch, old, tape.run.records)
        drawn, record = self._add(old.token, old.kind, old.logprob, branch.memory)
        assert record is not None
        copy_draw(old, record)
        return drawn

    def _redraw(self, tape: Tape, old: TokenRecord, model: Prediction) -> Drawn:
        """Take the recorded token or its replacement, where the whole distribution is needed."""
        branch, key = self.branch, self.branch.next_draw_key()
        self._check_same(tape, old)
        masks, token, kind = self._masks(), old.token, old.kind
        funnel = self._funnel(model, masks, key)
        tape.check_draw(old, funnel)
        if old is tape.target:
            if tape.replacement is None:
                context = tuple(branch.tokens), branch.marks[0].index, branch.vocab
                mask, stages = _intersection(masks), tuple(self.stages)
                tape.draw = Draw(model, mask, stages, *context, key, branch.memory, tuple(masks))
            else:
                token, kind = self._replacement(tape, model, masks), TokenKind.CHOSEN
            tape.arrive(branch.path)
        return self._take(token, funnel, masks, kind)

    def _replacement(self, tape: Tape, model: Prediction, masks: Sequence[NamedMask]) -> int:
        assert tape.target is not None
        assert tape.replacement is not None
        vocab, wanted = self.branch.vocab, tape.replacement
        try:
            if wanted and isinstance(wanted, str) and named_token(vocab, wanted) is None:
                tape.dictation = Dictation(wanted, tape.target)
                return self._dictated(tape, tape.dictation, model, masks)
            token = one_token(vocab, wanted)
            if model.logprob(token) == -math.inf or not all(mask[token] for _, mask in masks):
                why = tape.run.why(tape.target, token)
                raise InputError(f"the run cannot go on with that token. {why} {_IF_IT_WAS_RIGHT}")
        except InputError as error:
            tape.fail(error)
        return token

    def _dictated(
        self, tape: Tape, dictation: Dictation, model: Prediction, masks: Sequence[NamedMask]
    ) -> int:
        vocab = self.branch.vocab
        if (token := dictation.choose(vocab, model, _intersection(masks))) is None:
            tape.fail(dictation.refusal(self._why_not(next(dictation.tokens(vocab)), masks)))
        return token

    def _why_not(self, token: int, masks: Sequence[NamedMask]) -> str:
        name = repr(to_label(self.branch.vocab[token]))
        refusing = next((record for record, mask in masks if not mask[token]), None)
        if refusing is None:
            return f"the model gives {name} no probability"
        if self.gate and refusing.source == MaskSource.CONSTRAINT:
            return f"the constraint refuses {name}: {self.gate.refusal(token)}"
        if refusing.source == MaskSource.CONTROLLER:
            return f"the controller's mask, {refusing.description}, leaves out {name}"
        return f"the {refusing.source} mask leaves out {name}: {refusing.description}"


def _intersection(masks: Sequence[NamedMask]) -> Mask | None:
    return reduce(operator.and_, (mask for _, mask in masks)) if masks else None
