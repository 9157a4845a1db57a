"""The decode loop. `generate`, `Sample`, `gen` and `Writer` are all uses of a `Generation`."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

from workbench.constraints.constraint import Constraint
from workbench.constraints.state import takes
from workbench.engine.activations import Activations
from workbench.engine.tree import Node
from workbench.errors import warn
from workbench.generation import calls
from workbench.generation.branch import GOES_ON, Branch, Ending
from workbench.generation.calls import DrawCall, ModelCall
from workbench.generation.chooser import Choice, PendingDraw
from workbench.generation.constrained import ConstrainedDecoder
from workbench.generation.masks import both, healing_mask
from workbench.generation.options import Settings
from workbench.generation.output import output_of
from workbench.generation.replies import edit_start, reply_rules
from workbench.generation.token_state import ConstraintCursor, Mark
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import Stage
from workbench.sampling.stopping import FinishReason, StopChecker
from workbench.text import healing
from workbench.trace.candidates import Score
from workbench.trace.recorder import NamedMask
from workbench.trace.records import Output, TokenKind

_NO_STOP = StopChecker((), (), (), (), ())


def edit_reply(branch: Branch, settings: Settings) -> None:
    """Open or close the thought at the start of a reply, if the settings call for that."""
    if edit := edit_start(branch.turns, branch.turn, branch.tokens, len(branch.data), settings):
        branch.edit_prompt(*edit)


class Generation:
    """One stretch of generated text at the end of a branch, and the rules that end it."""

    def __init__(self, branch: Branch, settings: Settings, *, final: bool) -> None:
        """Start at the branch's end. If it is `final`, nothing will be written after it."""
        branch.begin_action()
        self.layers = branch.layers_with(settings.layers)
        branch.engine.fit_steering(settings.steering)  # a bad one must not change the branch
        if settings.speculate and not (runner := branch.engine.runner).rewinds:
            warn(f"speculate=True makes no guesses: the {runner.kind} runner cannot rewind")
        self._stop_rules = settings.stop.bind(branch.vocab, ignore_eos=settings.ignore_eos)
        edit_reply(branch, settings)
        rules = reply_rules(branch.turns, branch.turn, branch.tokens, len(branch.data), settings)
        branch.marks.append(branch.here())
        for mark in branch.marks if final else branch.marks[-1:]:
            mark.constraint, mark.rules = settings.constraint, rules
        branch.resume()
        self.branch, self.settings, self._final = branch, settings, final
        self.depth = len(branch.marks) - 1
        self.decoder = ConstrainedDecoder(branch, settings, rules)
        self.ending = GOES_ON
        """What `finish` gave the branch. It stays here when the branch goes on."""
        self.predictions: dict[Node, Prediction] = {}
        """The logits that `look` has fetched ahead of their draws."""
        self._activations: dict[Node, Activations] = {}
        self._tail: list[int] = []
        """The prompt's tokens that healing has taken back, and not yet written again."""
        self._kept = True
        """Whether the last token that was chosen joined the text."""
        self._outer = branch.steering.override(settings.steering)

    async def run(self) -> None:
        """Write tokens until the generation ends."""
        with self.writing():
            with self._healing():
                while not self.ended:
                    self.branch.begin_action()
                    await self.step(self.settings.sampler)
            if self.settings.score_forced:
                await calls.score_forced([self.branch], self.layers)

    async def step(
        self,
        stages: Sequence[Stage],
        constraint: Constraint | None = None,
        mask: NamedMask | None = None,
        *,
        may_force: bool = True,
    ) -> None:
        """Write one token: prepare, request, choose, append, and check the end.

        `constraint` takes the place of the generation's own.
        """
        if (draw := self.prepare(stages, constraint, mask, may_force)) is None:
            return
        if draw.model is None:
            # The round makes the request, chooses for all its draws together, and then appends.
            token = await DrawCall(self.request(draw), draw, self.append)
        else:  # `look` has made the request
            token = self.draw_now(draw)
        if token is None and draw.cursor:
            self._complete_or_retry(draw.cursor)
        else:
            self.check_end(token)

    def prepare(
        self,
        stages: Sequence[Stage],
        constraint: Constraint | None,
        mask: NamedMask | None,
        may_force: bool,
    ) -> PendingDraw | None:
        """The next draw, with its masks. None if a token was forced instead, or none can come."""
        with self.branch.run.stopwatch.phase("mask"):
            constraint = self.decoder.constraint(constraint)
            if self._tail:
                if self.end_if_over_budget():
                    return None
                mask = healing_mask(self.branch.vocab, self._tail, constraint)
                return self.pending(stages, mask=mask, kind=TokenKind.HEALED)
            if thought := self.decoder.thought:
                if (token := thought.due()) is not None:
                    self.branch.log("the thought ends")
                    self.force([token])
                    return None
                mask = both(mask, thought.mask())
            if constraint is None:
                return None if self.end_if_full() else self.pending(stages, mask=mask)
            cursor = self.decoder.cursor(constraint)
            if not cursor.queued and not cursor.state.can_continue:
                self._complete_or_retry(cursor)
                return None
            if self.end_if_full():
                return None
            cursor = self.decoder.with_forced(cursor) if may_force else cursor
            if may_force and cursor.queued and cursor.queued[0] not in self._stop.tokens:
                self.branch.log("fast-forward: the constraint leaves no choice")
                self._force(cursor.queued[0], cursor)
                return None
            lazy = self.decoder.lazy_mask(cursor, stages)
            is_legal = cursor.state.allows if lazy.allows_all else None
            return self.pending(stages, mask=mask, cursor=cursor, lazy_mask=lazy, is_legal=is_legal)

    def answer_at_once(self, constraint: Constraint) -> None:
        """Before the first token, close the template's thought as the run's constraint would."""
        length = len(self.branch.tokens)
        edit_reply(self.branch, replace(self.settings, constraint=constraint, tool_choice="none"))
        if len(self.branch.tokens) != length:
            self.decoder.thought = None

    def pending(self, stages: Sequence[Stage], **parts: Any) -> PendingDraw:
        """The branch's next draw. `parts` are the optional fields of a `PendingDraw`."""
        branch = self.branch
        branch.ensure_context()
        return PendingDraw(
            path=branch.path,
            index=branch.draws,
            key=branch.draw_key,
            history=branch.tokens,
            start=branch.marks[0].index,
            vocab=branch.vocab,
            memory=branch.memory,
            stopwatch=branch.run.stopwatch,
            stages=stages,
            model=self.prediction,
            activations=self._activations.get(branch.tip),
            **parts,
        )

    def request(self, draw: PendingDraw) -> ModelCall[Prediction | None]:
        """The call for a draw's logits. It asks for nothing if the chooser has no use for them."""
        branch = self.branch
        call = calls.predict(branch, self.layers, guesses=self._max_guesses)
        needed = branch.run.chooser.needs_logits(draw) or branch.run.top_logprobs > 0
        draw.activations = dict(call.activations).get(branch.tip) if needed else None

        def finish() -> Prediction | None:
            branch.draws += 1
            return call.finish()[branch.tip] if needed else None

        if not needed:
            return ModelCall(branch.engine, [], finish)
        return ModelCall(branch.engine, call.requests, finish, call.activations)

    @property
    def _max_guesses(self) -> int:
        """The last token that fits needs no logits, so it is never guessed."""
        if not (self.settings.speculate and self.branch.engine.runner.rewinds):
            return 0
        return self.settings.max_tokens - (len(self.branch.tokens) - self.start.index) - 1

    def draw_now(self, draw: PendingDraw) -> int | None:
        """Choose and append at once, for a draw that has its logits."""
        self.branch.draws += 1
        with self.branch.run.stopwatch.phase("sampling"):
            return self.append(draw, self.branch.run.chooser.choose(draw))

    def append(self, draw: PendingDraw, choice: Choice | None) -> int | None:
        """Append a chosen token, and return it. None is a dead end: no token, or an illegal one."""
        if choice is None:
            return None
        branch, run, token = self.branch, self.branch.run, choice.token
        legal = draw.is_legal is None or draw.is_legal(token)
        kept = legal and (self._tail[:1] == [token] or not self._is_dropped(token, draw.cursor))
        self._kept = kept
        chain = draw.memory_chain or choice.chain
        memory = chain.remember(token, branch.memory) if chain and kept else None
        with run.stopwatch.phase("recording"):
            for state, score in zip(branch.unscored()[::-1], choice.earlier_scores, strict=False):
                if score:
                    state.set_score(score)
            record = branch.append(
                token,
                choice.kind,
                logprob=choice.logprob,
                memory=memory,
                cursor=draw.cursor,
                kept=kept,
            )
            if kept and run.top_logprobs and draw.model:
                branch.states[-1].top_logprobs = draw.model.top_logprobs(run.top_logprobs)
            if record:
                record.logprob = choice.logprob
                choice.describe(record)
                record.lens = draw.activations.top if draw.activations else record.lens
                if draw.taken is None:
                    record.draw = draw.index
                    record.mask_schedule = draw.lazy_mask.schedule if draw.lazy_mask else None
        if draw.taken is not None:
            run.usage.forced_tokens += 1
        else:
            run.usage.sampled_tokens += 1
            if run.usage.time_to_first_token is None:
                run.usage.time_to_first_token = run.stopwatch.total()
        return token if legal else None

    def check_end(self, token: int | None) -> None:
        """Apply the stop rules to the token that was just chosen."""
        if token is None:
            self.finish(FinishReason.DEAD_END)
        elif self._tail[:1] == [token]:
            self._tail = self._tail[1:]
        elif token in self._stop.tokens:
            self.finish(FinishReason.STOP)
        elif not self._kept:
            self.finish(FinishReason.EOS)
        else:
            self._tail = []
            self._check_text()

    def _stop_start(self) -> Mark | None:
        """Where the text starts that stop rules read. A thought that was asked for is not in it."""
        thought = self.decoder.thought
        return thought.answer_start() if thought and self.settings.think else self.start

    @property
    def _stop(self) -> StopChecker:
        return self._stop_rules if self._stop_start() else _NO_STOP

    def _is_dropped(self, token: int, cursor: ConstraintCursor | None) -> bool:
        """Whether a token ends the text without joining it."""
        if token in self._stop.tokens:
            return not self.settings.keep_stop
        ends = token in self.branch.vocab.eos_ids and not self.settings.ignore_eos
        return ends and not (cursor and takes(cursor.state, token))

    def _check_text(self) -> None:
        """Apply the stop rules that read the text, after it has grown by a token."""
        if (mark := self._stop_start()) is None:
            return
        rules, branch, start = self._stop_rules, self.branch, mark.offset
        searched = len(branch.data) - len(branch.vocab.text_bytes[branch.tokens[-1]])
        span = rules.find(branch.data, start, searched)
        if rules.with_controls:
            named = rules.find_with_controls(branch.vocab, branch.tokens[mark.index :])
            if named and (span is None or len(branch.data) - named[0] <= span[0]):
                span = max(start, len(branch.data) - named[0]), len(branch.data) - named[1]
        if span:
            self.finish(FinishReason.STOP, span[1] if self.settings.keep_stop else span[0])
        elif rules.predicates and rules.any_holds(branch.data[start:]):
            self.finish(FinishReason.STOP)

    def _complete_or_retry(self, cursor: ConstraintCursor) -> None:
        """End a constrained text that no token can follow, unless it can be tried again."""
        with self.branch.run.stopwatch.phase("mask"):
            if cursor.state.complete:
                self.finish(FinishReason.COMPLETE)
            elif not self.decoder.retry(cursor):
                self.finish(FinishReason.DEAD_END)

    def finish(self, reason: FinishReason | None, text_end: int | None = None) -> None:
        """Say why the generation, and so for now its branch, has ended; or that it goes on."""
        self.branch.ending = self.ending = Ending(reason, text_end)
        self.branch.budget.release(self.branch)

    @property
    def ended(self) -> bool:
        return self.ending.reason is not None

    @property
    def start(self) -> Mark:
        return self.branch.marks[self.depth]

    @property
    def limit_reached(self) -> FinishReason | None:
        """Why there is no room for another token, if there is none."""
        if len(self.branch.tokens) - self.start.index >= self.settings.max_tokens:
            return FinishReason.LENGTH
        return FinishReason.CONTEXT_FULL if self.branch.is_full else None

    def end_if_full(self) -> bool:
        if reason := self.limit_reached:
            self.finish(reason)
        return self.end_if_over_budget()

    def end_if_over_budget(self) -> bool:
        """Reserve the next token in the run's budget, or end. Gives whether it has ended."""
        if not self.ended and not self.branch.budget.reserve(self.branch):
            self.finish(FinishReason.BUDGET)
        return self.ended

    def force(self, tokens: Sequence[int]) -> None:
        """Append the tokens that fit. The generation's own constraint must allow them."""
        for token in tokens:
            if self.ended or self.end_if_full():
                return
            self._force(token, self.decoder.own_cursor())

    def _force(self, token: int, cursor: ConstraintCursor | None) -> None:
        branch, model = self.branch, self.prediction
        before = self._activations.get(branch.tip)
        branch.force([token], cursor=cursor)
        if model is not None:
            score = Score.of(model, token, branch.vocab, branch.run.top_logprobs)
            branch.states[-1].set_score(score, before)
        self._check_text()

    @property
    def prediction(self) -> Prediction | None:
        """The logits at the tip, if `look` has them and no forced token still needs a pass."""
        known = self.predictions.get(self.branch.tip) if self.predictions else None
        return None if known is None or self.branch.states[-1].unscored else known

    async def look(self, ahead: Sequence[int] = ()) -> None:
        """Request the logits before the draw is prepared; also after each token `ahead`."""
        self.branch.ensure_context()
        call = calls.predict(self.branch, self.layers, ahead, guesses=self._max_guesses)
        self.predictions, self._activations = await call, dict(call.activations)

    def forget_predictions(self) -> None:
        self.predictions, self._activations = {}, {}

    def for_fork(self, fork: Branch) -> Self:
        """The same generation, going on in a fork of its branch."""
        twin = copy.copy(self)
        twin.branch, twin.decoder = fork, self.decoder.for_fork(fork)
        return twin

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the branch. If the generation fails or is cancelled, the branch can still go on."""
        with self.branch.writing():
            try:
                yield
            except BaseException:
                self._leave_branch()
                raise

    def _leave_branch(self) -> None:
        del self.branch.marks[self.depth :]
        self.branch.budget.release(self.branch)
        self.branch.steering.end_override(self._outer)

    @contextmanager
    def _healing(self) -> Iterator[None]:
        """Take back the prompt's open tail, for the first draws to write again."""
        branch = self.branch
        if self.settings.heal and not self.decoder.thought and not self.end_if_full():
            self._tail = healing.open_tail(branch.vocab, branch.tokens)
            branch.truncate(len(branch.tokens) - len(self._tail))
        try:
            yield
        finally:  # however it ends, the text before the generation is whole again
            if self._tail and len(branch.data) < self.start.offset:
                branch.force(self._tail, TokenKind.HEALED)

    def close(self) -> Output:
        """End the generation, and give what it wrote.

        The output has the tokens that were drawn, and its text is cut at a stop string. Unless the
        generation is `final`, the branch goes on, so the string is cut out of its tokens too.
        """
        branch, (reason, text_end, _) = self.branch, self.ending
        reason = reason or FinishReason.STOP
        self.ending = Ending(reason, text_end)
        output, first = output_of(branch, self.start, reason, text_end), self.start.index
        self._leave_branch()
        if text_end is not None and self._final:
            del branch.data[text_end:]
        elif text_end is not None:
            branch.cut(text_end)
            if self._stop_rules.with_controls and not self.settings.keep_stop:
                begun = self._stop_rules.controls_begun(branch.vocab, branch.tokens[first:])
                branch.truncate(len(branch.tokens) - begun)
        branch.ending = Ending(branch.ending.reason or reason, None, branch.ending.pruned)
        return output
