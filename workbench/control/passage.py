"""A stretch of generated text, and the rules that end it. `generate` is one of these."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from workbench.constraints.constraint import Constraint
from workbench.constraints.state import tokens_after
from workbench.control.branch import Branch
from workbench.control.drawing import Drawing, Drawn
from workbench.control.guiding import Guiding
from workbench.control.links import Guide, Mark
from workbench.control.options import Settings
from workbench.errors import ControllerError, describe
from workbench.sampling.stage import Stage
from workbench.sampling.stopping import FinishReason
from workbench.text import healing
from workbench.text.decoder import to_label, to_text
from workbench.trace.recorder import NamedMask
from workbench.trace.records import MaskRecord, MaskSource, Output, TokenKind


class Passage:
    """Writes on a branch from the branch's last mark, until `finish` is set."""

    def __init__(self, branch: Branch, settings: Settings, final: bool) -> None:
        self.branch, self.settings, self._final = branch, settings, final
        self.finish: FinishReason | None = None
        self._depth = len(branch.marks) - 1
        self.stop_offset: int | None = None
        self.guiding = Guiding(branch, settings)

    @classmethod
    def open(cls, branch: Branch, settings: Settings, *, final: bool) -> "Passage":
        """A passage at the end of the branch. A `final` one is the whole of the branch's output."""
        branch.act()
        branch.vocab.table.check(settings.stop.tokens)
        branch.marks.append(branch.here())
        for mark in branch.marks if final else branch.marks[-1:]:
            mark.constraint = settings.constraint
        branch.finish = branch.ending = None
        return cls(branch, settings, final)

    def on(self, fork: Branch) -> "Passage":
        """The same passage, going on in a fork of its branch."""
        twin = copy.copy(self)
        twin.branch, twin.guiding = fork, self.guiding.on(fork)
        return twin

    @property
    def start(self) -> Mark:
        return self.branch.marks[self._depth]

    def out_of_room(self) -> bool:
        """End the passage if it can take no further token."""
        if len(self.branch.tokens) - self.start.index >= self.settings.max_tokens:
            self.finish = FinishReason.LENGTH
        elif self.branch.is_full:
            self.finish = FinishReason.CONTEXT_FULL
        return self.finish is not None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the branch. If the passage fails or is cancelled, the branch can still go on."""
        with self.branch.writing():
            try:
                yield
            except BaseException:
                del self.branch.marks[self._depth :]
                raise

    async def write(self) -> None:
        """Draw tokens until the passage ends."""
        with self.writing():
            if self.settings.heal and not self.out_of_room():
                await self._heal()
            while not self.finish:
                self.branch.act()
                await self.sample(None, self.settings.sampler, self.settings.constraint)

    async def _heal(self) -> None:
        branch, vocab = self.branch, self.branch.vocab
        tail = healing.open_tail(vocab, branch.tokens)
        branch.reopen(len(branch.tokens) - len(tail))
        try:
            while tail and not self.finish:
                with branch.shared.stopwatch.phase("mask"):
                    mask = self._healing_mask(tail)
                drawn = await Drawing(
                    branch,
                    mask,
                    self.settings.sampler,
                    ending=lambda token: token != tail[0] and self.ends_unseen(token),  # noqa: B023
                    kind=TokenKind.HEALED,
                ).call()
                if drawn and drawn.token == tail[0]:
                    tail = tail[1:]
                    continue
                tail = [] if drawn and drawn.kept else tail
                self.after_draw(drawn, self.start.offset)
        finally:  # however it ends, the text before the passage is whole again
            if len(branch.data) < self.start.offset:
                branch.force(tail, TokenKind.HEALED)

    def _healing_mask(self, tail: list[int]) -> NamedMask:
        vocab, constraint = self.branch.vocab, self.settings.constraint
        rule = f"the next tokens must write {to_label(vocab.table.join(tail))!r} again"
        if constraint is None:
            allowed = healing.rewrites(vocab, tail)
        else:
            longer = tokens_after(constraint.start(vocab), vocab.table.join(tail))
            allowed = vocab.only([tail[0], *longer])
            rule += ", and go on as the constraint allows"
        return MaskRecord(MaskSource.HEALING, rule), allowed.mask

    async def sample(
        self,
        mask: NamedMask | None,
        stages: Sequence[Stage],
        constraint: Constraint | None,
        *,
        may_force: bool = True,
    ) -> None:
        """Add one token, or end the passage. Under a constraint, it may instead go back."""
        if constraint is not None:
            await self._sample_guided(mask, stages, constraint, may_force)
        elif not self.out_of_room():
            searched = len(self.branch.data)
            drawn = await Drawing(self.branch, mask, stages, self.ends_unseen).call()
            self.after_draw(drawn, searched)

    async def _sample_guided(
        self,
        mask: NamedMask | None,
        stages: Sequence[Stage],
        constraint: Constraint,
        may_force: bool,
    ) -> None:
        branch, guiding, watch = self.branch, self.guiding, self.branch.shared.stopwatch
        with watch.phase("mask"):
            guide = guiding.guide(constraint, self.start)
            if not guide.queued and not guide.state.can_continue:
                self._end_or_retry(guide)
                return
            if self.out_of_room():
                return
            guide = guiding.forced(guide) if may_force else guide
            if may_force and guide.queued and guide.queued[0] not in self.settings.stop.tokens:
                branch.log("fast-forward: the constraint leaves no choice")
                self._force(guide.queued[0], guide)
                return
            gate = guiding.gate(guide, stages)
        searched = len(branch.data)

        def gives_up(token: int) -> bool:
            return gate.open and not guide.state.allows(token)

        drawn = await Drawing(
            branch, mask, stages, lambda t: gives_up(t) or self.ends_unseen(t), gate=gate
        ).call()
        with watch.phase("mask"):
            if drawn is None or gives_up(drawn.token):
                self._end_or_retry(guide)
                return
            if drawn.kept:
                branch.links[-1].guide = guiding.advanced(guide, drawn.token)
        self.after_draw(drawn, searched)

    def _end_or_retry(self, guide: Guide) -> None:
        """No token can follow."""
        if guide.state.complete:
            self.finish = FinishReason.COMPLETE
        elif not self.guiding.retry(guide):
            self.finish = FinishReason.DEAD_END

    def after_draw(self, drawn: Drawn | None, searched: int) -> None:
        if drawn is None:
            self.finish = FinishReason.DEAD_END
        elif drawn.token in self.settings.stop.tokens:
            self.finish = FinishReason.STOP
        elif not drawn.kept:
            self.finish = FinishReason.EOS
        else:
            self._check_text(searched)

    def ends_unseen(self, token: int) -> bool:
        if token in self.settings.stop.tokens:
            return not self.settings.keep_stop
        return token in self.branch.vocab.eos_ids and not self.settings.ignore_eos

    def force(self, tokens: Sequence[int]) -> None:
        """Add the tokens that fit. The passage's own constraint must allow them."""
        constraint = self.settings.constraint
        for token in tokens:
            if self.finish or self.out_of_room():
                return
            self._force(
                token, None if constraint is None else self.guiding.guide(constraint, self.start)
            )

    def _force(self, token: int, guide: Guide | None) -> None:
        searched = len(self.branch.data)
        following = guide and self.guiding.advanced(guide, token)
        self.branch.force([token])
        link = self.branch.links[-1]
        link.guide = following
        if guide and link.record:
            guide.describe(link.record, searched)
        self._check_text(searched)

    def _check_text(self, searched: int) -> None:
        """Apply the stop strings and predicates, after the text grew beyond `searched`."""
        rules, data = self.settings.stop, self.branch.data
        if span := rules.find(data, self.start.offset, searched):
            self.stop_offset = span[1] if self.settings.keep_stop else span[0]
            self.finish = FinishReason.STOP
        elif rules.predicates:
            text = to_text(data[self.start.offset :])
            try:
                if any(predicate(text) for predicate in rules.predicates):
                    self.finish = FinishReason.STOP
            except Exception as error:
                raise ControllerError(f"a stop predicate raised {describe(error)}") from error

    def close(self) -> Output:
        """End the passage, and give what it wrote.

        The output has the tokens that were drawn, and its text is cut at a stop string. Unless the
        passage is `final`, the branch goes on, so the string is cut out of its tokens too.
        """
        branch, offset = self.branch, self.stop_offset
        assert self.finish is not None
        output = branch.output(self.start, self.finish, offset)
        del branch.marks[self._depth :]
        if offset is not None:
            if self._final:
                del branch.data[offset:]
            else:
                branch.cut(offset)
        branch.finish = branch.finish or self.finish
        return output
