"""A stretch of generated text, and the rules that end it. `generate` is one of these."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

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

    @classmethod
    def open(cls, branch: Branch, settings: Settings) -> "Passage":
        """A passage that starts at the end of the branch."""
        branch.act()
        branch.vocab.check(settings.stop.tokens)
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
                await self.sample(None, self.settings.sampler)

    async def _heal(self) -> None:
        branch, vocab = self.branch, self.branch.vocab
        tail = healing.open_tail(vocab, branch.tokens)
        branch.reopen(len(branch.tokens) - len(tail))
        try:
            while tail and not self.finish:
                with branch.shared.stopwatch.phase("mask"):
                    mask = healing.rewrites(vocab, tail).mask
                drawn = await calls.draw(
                    branch,
                    mask,
                    self.settings.sampler,
                    ending=lambda token: token != tail[0] and self._ends_unseen(token),  # noqa: B023
                    kind=TokenKind.HEALED,
                )
                if drawn and drawn.token == tail[0]:
                    tail = tail[1:]
                    continue
                tail = [] if drawn and drawn.kept else tail
                self._after_draw(drawn, self.start.offset)
        finally:  # however it ends, the text before the passage is whole again
            if len(branch.data) < self.start.offset:
                branch.force(tail, TokenKind.HEALED)

    async def sample(self, mask: Mask | None, stages: Sequence[Stage]) -> None:
        if self.out_of_room():
            return
        searched = len(self.branch.data)
        drawn = await calls.draw(self.branch, mask, stages, ending=self._ends_unseen)
        self._after_draw(drawn, searched)

    def _after_draw(self, drawn: calls.Drawn | None, searched: int) -> None:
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

        The output has the tokens that were drawn, and its text is cut at a stop string. Unless the
        passage is `final`, the branch goes on, so the string is cut out of its tokens too.
        """
        branch, start, offset = self.branch, self.start, self._stop_offset
        assert self.finish is not None
        output = branch.output(start, self.finish)
        del branch.marks[self._depth :]
        if offset is not None:
            output = replace(output, text=to_text(branch.data[start.offset : offset]))
            if final:
                del branch.data[offset:]
            else:
                branch.cut(offset)
        branch.finish = branch.finish or self.finish
        return output
