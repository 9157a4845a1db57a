"""A stretch of generated text, and the rules that end it. `generate` is one of these."""

from collections.abc import Sequence

from workbench.control import calls
from workbench.control.branch import Branch, Mark
from workbench.control.options import Settings
from workbench.errors import ControllerError, describe
from workbench.sampling.stage import Stage
from workbench.sampling.stopping import FinishReason
from workbench.text import healing
from workbench.text.decoder import to_text
from workbench.text.token_set import Mask
from workbench.trace.records import Output, TokenKind


class Passage:
    """Writes on a branch from the branch's last mark, until `finish` is set."""

    def __init__(self, branch: Branch, settings: Settings) -> None:
        self.branch, self.settings = branch, settings
        self.finish: FinishReason | None = None
        self._depth = len(branch.marks) - 1
        self._stop_offset: int | None = None
        branch.vocab.check(settings.stop.tokens)

    @classmethod
    def open(cls, branch: Branch, settings: Settings) -> "Passage":
        """A passage that starts at the end of the branch."""
        branch.marks.append(branch.here())
        branch.finish = branch.ending = None
        return cls(branch, settings)

    @property
    def start(self) -> Mark:
        return self.branch.marks[self._depth]

    def out_of_room(self) -> bool:
        """End the passage if it can take no further token."""
        if len(self.branch.tokens) - self.start.index >= self.settings.max_tokens:
            self.finish = FinishReason.LENGTH
        else:
            self.finish = self.branch.full()
        return self.finish is not None

    async def write(self) -> None:
        """Draw tokens until the passage ends."""
        if self.settings.heal and not self.out_of_room():
            await self._heal()
        while not self.finish:
            self.branch.act()
            await self.sample(None, self.settings.sampler)

    async def _heal(self) -> None:
        branch, vocab = self.branch, self.branch.vocab
        tail = healing.open_tail(vocab, branch.tokens)
        branch.reopen(len(branch.tokens) - len(tail))
        while tail:
            with branch.shared.stopwatch.phase("mask"):
                mask = healing.rewrites(vocab, tail).mask
            drawn = await calls.draw(
                branch, mask, self.settings.sampler, ending=lambda _: False, kind=TokenKind.HEALED
            )
            if drawn is None:
                branch.force(tail, TokenKind.HEALED)
                self.finish = FinishReason.DEAD_END
                return
            tail = tail[1:] if drawn.token == tail[0] else []
        if len(branch.data) > self.start.offset:
            self._check_text(self.start.offset)

    async def sample(self, mask: Mask | None, stages: Sequence[Stage]) -> None:
        if self.out_of_room():
            return
        searched = len(self.branch.data)
        drawn = await calls.draw(self.branch, mask, stages, ending=self._ends_unseen)
        if drawn is None:
            self.finish = FinishReason.DEAD_END
        elif drawn.token in self.settings.stop.tokens:
            self.finish = FinishReason.STOP
        elif not drawn.kept:
            self.finish = FinishReason.EOS
        else:
            self._check_text(searched)

    def _ends_unseen(self, token: int) -> bool:
        if token in self.settings.stop.tokens:
            return not self.settings.keep_stop
        return token in self.branch.vocab.eos_ids and not self.settings.ignore_eos

    def force(self, tokens: Sequence[int]) -> None:
        for token in tokens:
            if self.finish or self.out_of_room():
                return
            searched = len(self.branch.data)
            self.branch.force([token])
            self._check_text(searched)

    def _check_text(self, searched: int) -> None:
        """Apply the stop strings and predicates, after the text grew beyond `searched`."""
        rules, data = self.settings.stop, self.branch.data
        if span := rules.find(data, self.start.offset, searched):
            self._stop_offset = span[1] if self.settings.keep_stop else span[0]
            self.finish = FinishReason.STOP
        elif rules.predicates:
            text = to_text(data[self.start.offset :])
            try:
                if any(predicate(text) for predicate in rules.predicates):
                    self.finish = FinishReason.STOP
            except Exception as error:
                raise ControllerError(f"a stop predicate raised {describe(error)}") from error

    def close(self, *, final: bool) -> Output:
        """End the passage, and give what it wrote.

        Where the branch goes on, the stop string is cut out of its tokens. A `final` passage
        keeps the tokens that were drawn, and only its text is cut.
        """
        branch = self.branch
        assert self.finish is not None
        if final:
            branch.text_end = self._stop_offset
        elif self._stop_offset is not None:
            branch.cut(self._stop_offset)
        branch.finish = branch.finish or self.finish
        output = branch.output(self.start, branch.finish)
        del branch.marks[self._depth :]
        return output
